"""`env=walk` and `env=track`: any legged robot, from its file to a task.

From the file to what is known of the robot, with C MuJoCo and NumPy:
    `scene` reads the file, and `skeleton` poses the robot and finds its legs.
    `facing` finds which way is up and which is forward.
    `stance` finds the pose to stand in, `symmetry` the mirror, and `servos` the gains, with which it must stand.
    `anatomy` puts those together with the user's settings, and `table` prints them.
    `contacts` finds what touches, and `models` makes the simpler model to train on.
From a motion's files to what is tracked:
    `motion_files` reads each format, `motion_checks` names what is wrong with a clip, and `reference` resamples it.
The tasks:
    `robot` has what both share: the servos, the sensors and their faults. `walk` has `Walk`, and `track` has `Track`.
"""
