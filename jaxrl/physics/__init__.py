"""MuJoCo physics: one interface (`base`) with three back ends, picked by `backends.load`."""
