"""What is done with a run or an env once it exists: evaluate, check, report, play, export and bench."""
