"""The envs that have short names."""
