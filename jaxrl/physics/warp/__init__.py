"""The `warp` back end: MuJoCo Warp, for NVIDIA GPUs. Start with `backend`."""
