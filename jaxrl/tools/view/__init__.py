"""Shows a policy live in a browser, for `jaxrl view`.

`playing` steps the env, `following` finds a run's newest policy, and `page` shows both with viser and takes the input.
"""
