"""The tasks of Isaac Lab's benchmark, on MuJoCo. Their reward terms are logged as `env/reward_NAME`."""
