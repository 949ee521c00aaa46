"""Turns what a user types into checked settings, and writes settings back as text. Importing it imports no JAX.

What can be set:
    `fields` declares a setting and parses its value, and `settings` has those of the run itself. `registry` has the
    names of envs and algorithms, and imports users' own. `options` has the settings of an env that declares them only
    in its signature.
From text to a checked `Request`, in order:
    `sources` reads the command line and config files (through `yaml_text`, within `limits`), `sweeps` reads settings
    that have several values, and `ranges` those that are searched. `merging` lays them over one another, and `parsing`
    gives them their types. `origins` records which came from a stored run. `request` takes these steps, holds the
    result and lays it over a `preset`, which `robots` sizes for a robot. Start with `request`.
Python values as text, so that a run can store them:
    `spelling` writes a value as plain YAML, as `py(...)` or as `module:name(...)`, `expressions` reads the last two,
    and `equality` checks that the value came back the same.
Refusing bad input:
    `errors` has `ConfigError`. `paths` checks paths, `extras` checks for optional packages, and
    `sb3_names` gives our name for one of Stable-Baselines3's.
"""
