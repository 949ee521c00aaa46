"""What this machine has, and what on it would slow training down."""
