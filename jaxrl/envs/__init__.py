"""Environments. Workers import this file, so it imports nothing.

The protocol:
    `base` has `Env` and `TimeStep`, and `interface` checks a user's env against them.
    `observations` and `actions` read the spaces. `mirror` reads a left-right symmetry.

From a name to a batch:
    `loading` makes an env from its name and settings, and `kwargs` has the rule for those that `**kwargs` takes.
    `placing` gives the run's physics to each env that is `simulated`, also inside a user's wrapper.
    `batched` steps many instances, and `resets` restarts those whose episode has ended.
    `nonfinite` has the rule for a step that is not finite, and `out_of_space` finds values outside their space.

The folders:
    `mujoco` is `MujocoTask`, and `tasks` has the built-in envs.
    `adapters` has Gymnasium's, gymnax's, brax's and Playground's envs.
    `wrappers` has `env.frame_stack` and `env.action_repeat`.
"""
