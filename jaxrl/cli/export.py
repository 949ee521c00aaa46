"""`jaxrl export` writes a saved policy as ONNX, and prints its inputs and outputs."""

from collections.abc import Sequence

from jaxrl.cli import parsing
from jaxrl.config.errors import unknown
from jaxrl.tools.export import export

_KEYS = ("out", "form", "member", "checkpoint", "trust")
HELP = """\
usage: jaxrl export DIR [key=value ...]

Writes a run's deterministic policy as ONNX, from raw observations to the env's actions. It runs without JAX.

  out=policy.onnx   the file to write
  form=policy       or `controller`, for env=walk: from the robot's sensors and a command to its joints' targets
  member=N          one member of a sweep, by its number; by default the first seed of the best setting
  checkpoint=last   the `last` policy, or the `best` of those evaluated during training
  trust=PACKAGE     installed packages whose functions the run may call, with commas between them"""


def main(arguments: Sequence[str]) -> int:
    folder, settings = parsing.folder_and_settings(arguments, "jaxrl export DIR [out=policy.onnx]")
    for key in settings:
        if key not in _KEYS:
            raise unknown("setting", key, _KEYS)

    from jaxrl.cli import quiet

    quiet.orbax()
    made = export(folder, settings.pop("out", "policy.onnx"), **settings)
    about = made.metadata
    what = f"{about['checkpoint']} {settings.get('form', 'policy')} of {about['algo']} on {about['env']}"
    print(f"Wrote {made.path}: the {what}, at step {int(about['step']):,}")
    if "member" in about:
        why = "" if "member" in settings else ", the first seed of the best setting"
        print(f"Member {about['member']}{why}: {about['setting']}")
    width = max(map(len, made.inputs | made.outputs))
    for role, types in (("input", made.inputs), ("output", made.outputs)):
        for name, type_ in types.items():
            print(f"  {role:6}  {name:{width}}  {type_}")
    return 0
