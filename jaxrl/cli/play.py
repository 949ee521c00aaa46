"""`jaxrl play` renders one episode of a saved policy."""

import dataclasses
from collections.abc import Sequence

from jaxrl.cli import devices, parsing
from jaxrl.config import extras
from jaxrl.config.errors import ConfigError, counted
from jaxrl.config.fields import parse_all, setting, settings_of
from jaxrl.config.registry import ENVS
from jaxrl.config.settings import OriginSettings, RunSettings, trusted_packages
from jaxrl.storage import outputs
from jaxrl.storage.files import replace
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.play import opengl

HELP = """\
usage: jaxrl play DIR [key=value ...]

Renders one deterministic episode of a run's policy, in real time. It needs no display.

  out=clip.mp4      an .mp4, which needs the extra `video`, or a .gif
  seconds=300       the longest that the clip may be
  width=640         in pixels
  height=480
  env=NAME          another env with the same spaces, such as gymnasium/Hopper-v5; by default the run's own
  env.KEY=VALUE     a setting of the env
  member=N          of a sweep; by default the first seed of the best setting
  checkpoint=last   the `last` policy, or the `best` of those evaluated during training
  seed=N            decides the episode; by default the member's, which gives the first of its own evaluation
  device=NAME       auto, cpu, gpu, tpu; by default the run's
  physics=NAME      auto, simd, mujoco, mjx, warp; by default the run's
  trust=PACKAGE     installed packages whose functions the run may call, with commas between them"""
_SHARED = ("member", "checkpoint", "seed", "device", "physics")


@dataclasses.dataclass(frozen=True)
class _Settings:
    out: str = "clip.mp4"
    seconds: float = setting(300.0, "", above=0)
    width: int = setting(640, "", minimum=16, maximum=4096)
    height: int = setting(480, "", minimum=16, maximum=4096)


def main(arguments: Sequence[str]) -> int:
    folder, given = parsing.folder_and_settings(arguments, "jaxrl play DIR [out=clip.mp4]")
    settings = {key: given.pop(key) for key in list(given) if key.partition(".")[0] == "env"}
    known = {**settings_of(RunSettings), **settings_of(OriginSettings)}
    settings |= {key: known[key].parse(key, given.pop(key)) for key in _SHARED if key in given}
    trust = trusted_packages(given.pop("trust", None))
    own = _Settings(**parse_all("", _Settings, given, also=["env", "trust", *_SHARED]))
    if "env" in settings:
        ENVS.canonical(settings["env"])
    out = outputs.checked(own.out, (".mp4", ".gif"))
    if (suffix := out.suffix.lower()) == ".mp4":
        extras.require("video", "an .mp4, unlike a .gif,")
        if own.width % 2 or own.height % 2:
            raise ConfigError(f"an .mp4 needs an even width and height, not {own.width} and {own.height}")
    RunFolder(folder).request()
    opengl.check_choice()

    from jaxrl.storage.stored import StoredRun
    from jaxrl.tools.evaluate import Scorer
    from jaxrl.tools.play.clip import record_clip

    devices.prepare()
    run = StoredRun(folder, settings.pop("checkpoint", "last"), trust)
    record = run.members.records[run.members.choose(settings.pop("member", None))]
    player = Scorer(settings.pop("env", None), settings).member_player(run, record.member)
    if len(run.members.records) > 1:
        print(f"Member {record.member}: {record.label}")
    clip = record_clip(player, suffix, (own.width, own.height), own.seconds)
    replace(out, clip.data)
    length = counted(clip.steps, "step")
    if not clip.ended:
        length += ", the most that an episode is played for"
    elif clip.nonfinite:
        length += ", when the episode blew up: that is the return of the steps before"
    print(f"{player.request.env}: return {clip.total_reward:,.1f} in {length}")
    part, size = "the first " if clip.cut else "", f"{own.width}x{own.height}, {1 / clip.interval:.3g} frames/s"
    print(f"Wrote {out}: {part}{clip.frames * clip.interval:,.1f} s, {size}, {len(clip.data) / 1000:,.0f} kB")
    return 0
