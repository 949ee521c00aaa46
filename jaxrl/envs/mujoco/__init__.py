"""`MujocoTask`, and the parts that a task is built from. `jaxrl.tasks` exports them to users."""
