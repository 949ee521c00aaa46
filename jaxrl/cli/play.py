"""`jaxrl play` renders one episode of a saved policy."""

import dataclasses
from collections.abc import Sequence

from jaxrl.cli import devices, parsing
from jaxrl.config import extras
from jaxrl.config.errors import ConfigError, counted
from jaxrl.config.fields import setting
from jaxrl.storage import outputs
from jaxrl.storage.files import replace
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.play import opengl

HELP = f"""\
usage: jaxrl play DIR [key=value ...]

Renders one deterministic episode of a run's policy, in real time. It needs no display.

  out=clip.mp4      an .mp4, which needs the extra `video`, or a .gif
  seconds=300       the longest that the clip may be
  width=640         in pixels
  height=480
  command=[0.5,0,0] a fixed command for a robot that follows them: m/s forward and left, and rad/s of turning
{parsing.ABOUT_A_PLAYER}"""


@dataclasses.dataclass(frozen=True)
class _Settings:
    out: str = "clip.mp4"
    seconds: float = setting(300.0, "", above=0)
    width: int = setting(640, "", minimum=16, maximum=4096)
    height: int = setting(480, "", minimum=16, maximum=4096)
    command: tuple[float, ...] = ()


def main(arguments: Sequence[str]) -> int:
    folder, given = parsing.folder_and_settings(arguments, "jaxrl play DIR [out=clip.mp4]")
    own, settings, trust = parsing.of_a_player(given, _Settings)
    if "command" in given and len(own.command) != 3:
        raise ConfigError(f"command takes three numbers, such as [0.5,0,0], not {list(own.command)}")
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
    if own.command:
        player = player.steered(own.command)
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
