"""`jaxrl eval`."""

from collections.abc import Sequence
from pathlib import Path

from jaxrl.config import sources
from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ENVS

_HELP = """\
usage: jaxrl eval DIR [key=value ...]

Scores a run's policy over deterministic episodes.

  env=NAME          another env with the same spaces, such as gymnasium/Hopper-v5; by default the run's own
  env.KEY=VALUE     a setting of the env
  checkpoint=last   the `last` policy, or the `best` of those evaluated during training
  eval_episodes=30  how many episodes
  seed=N            decides the episodes; by default the run's, which repeats those of its own evaluation
  device=auto       auto, cpu, gpu, tpu
  physics=auto      auto, simd, mujoco, mjx"""


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(_HELP)
        return 0
    folders = [word for word in arguments if Path(word).is_dir() or not ("=" in word or word.startswith("-"))]
    settings = sources.from_arguments(word for word in arguments if word not in folders)
    if len(folders) != 1:
        raise ConfigError(f"`jaxrl eval` takes one run folder and was given {len(folders)}: jaxrl eval DIR [env=OTHER]")
    if "run" in settings:
        raise ConfigError("the run folder takes no key: jaxrl eval DIR [env=OTHER]")
    if "env" in settings:
        ENVS.canonical(settings["env"])  # Refused before JAX is imported.

    from jaxrl.cli import xla_cache
    from jaxrl.scoring import evaluate

    xla_cache.enable()
    score = evaluate(folders[0], **settings)
    episodes = f"{len(score.returns):,} deterministic episode{'s' * (len(score.returns) > 1)}"
    print(f"{score.env}: device {score.device}, physics {score.physics or 'built into the env'}, {episodes}")
    print(f"Mean return: {score.mean:,.1f} (lowest {score.returns.min():,.1f}, highest {score.returns.max():,.1f})")
    if score.ci:
        print(f"IQM: {score.iqm:,.1f}, 95% interval over episodes [{score.ci[0]:,.1f}, {score.ci[1]:,.1f}]")
    return 0
