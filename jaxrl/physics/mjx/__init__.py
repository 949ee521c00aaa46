"""The `mjx` back end, for accelerators: a step composed from the stages of MJX. Start with `backend`."""
