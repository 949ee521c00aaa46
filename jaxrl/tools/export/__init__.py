"""Defines `export`, which writes a policy as an ONNX model.

`model` traces the policy and turns each equation of its jaxpr into nodes of a `graph`, by the conversions in
`elementwise`, `layout` and `layers`. `controller` puts the task's own code around it.
Importing this package imports neither JAX nor ONNX.
"""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.config import extras
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.settings import Trust
from jaxrl.storage import outputs
from jaxrl.storage.files import replace
from jaxrl.storage.folder import RunFolder

if TYPE_CHECKING:
    from jaxrl.algorithms.policy import Policy

_FORMS = ("policy", "controller")


@dataclasses.dataclass(frozen=True)
class Exported:
    """Describes the model that was written. Each input and output has its type, such as `float32 [batch, 11]`."""

    path: Path
    inputs: dict[str, str]
    outputs: dict[str, str]
    metadata: dict[str, str]


def export(
    run_or_policy: "str | os.PathLike[str] | Policy",
    out: str | os.PathLike[str],
    *,
    form: str = "policy",
    checkpoint: str = "last",
    member: int | None = None,
    trust: Trust = None,
) -> Exported:
    """Writes the deterministic policy, from a batch of raw observations to the env's actions, as an ONNX model.

    Args:
        run_or_policy: A run folder, or a policy.
        out: A file that ends in `.onnx`. One that exists is replaced.
        form: With `controller`, the model also has the task's own code, from a robot's sensors to its joints' targets.
        checkpoint: The folder's `last` or `best` policy.
        member: The number of a sweep's member. By default it is the first seed of the best combination of settings.
        trust: Installed packages whose functions the run may use, as one name or several.
    """
    extras.require("export", "exporting to ONNX")
    path = outputs.checked(out, [".onnx"])
    if form not in _FORMS:
        raise unknown("form", form, _FORMS)
    if isinstance(run_or_policy, str | os.PathLike):
        policy, origin, make_env = _open(RunFolder(run_or_policy), checkpoint, member, trust)
    elif form == "controller":
        raise ConfigError("a controller has the task's code too: give the run folder in place of the policy")
    elif checkpoint != "last" or member is not None or trust:
        raise ConfigError("checkpoint, member and trust are for a run folder: remove them, or give the folder")
    else:
        policy, origin = run_or_policy, {}

    from jaxrl.tools.export import model

    if form == "controller":
        from jaxrl.tools.export import controller

        made = controller.of(policy, make_env(), origin["env"], origin)
    else:
        made = model.of(policy, origin)
    replace(path, made.SerializeToString())
    metadata = {entry.key: entry.value for entry in made.metadata_props}
    return Exported(path, model.types(made.graph.input), model.types(made.graph.output), metadata)


def _open(
    folder: RunFolder, checkpoint: str, member: int | None, trust: Trust
) -> tuple["Policy", dict[str, str], Callable[[], Any]]:
    """Returns a run's policy, metadata that says where it comes from, and a function that makes its env."""
    request = folder.request()

    from jaxrl.storage.stored import StoredRun

    run = StoredRun(folder.path, checkpoint, trust)
    record = run.members.records[run.members.choose(member)]
    policy, chosen = run.policy(record.member), request.choose(record.overrides)
    step = run.steps(record.member)
    origin = {"env": chosen.env, "algo": chosen.algo, "seed": record.seed, "checkpoint": checkpoint, "step": step}
    origin |= {key.removeprefix("env."): value for key, value in run.wrappers(record.member).items()}
    if len(run.members.records) > 1 or record.overrides:
        origin |= {"member": record.member, "setting": record.label}

    def make_env() -> Any:
        from jaxrl.tools.evaluate import Scorer

        return Scorer(None, {}).member_player(run, record.member).env

    return policy, {key: str(value) for key, value in origin.items()}, make_env
