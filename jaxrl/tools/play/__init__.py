"""Renders one episode of a policy, for `jaxrl play`.

`clip` takes frames of one of the `episodes` and hands them to `encoding`. `pictures` chooses how an env is shown: drawn
by `classic`, or rendered by MuJoCo in the script `renderer`, which `opengl` runs with the views from `camera`.
"""
