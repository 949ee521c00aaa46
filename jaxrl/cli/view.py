"""`jaxrl view` shows a run's policy live in a browser."""

import contextlib
import dataclasses
import functools
import socket
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxrl.cli import devices, parsing
from jaxrl.config import extras
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.storage.folder import RunFolder

if TYPE_CHECKING:
    from jaxrl.storage.stored import StoredRun
    from jaxrl.tools.view.following import Following

HELP = f"""\
usage: jaxrl view DIR [key=value ...]

Shows a run's policy on its MuJoCo task, live in a browser, until Ctrl-C. It needs no display.
You can steer, push, pause and reset the robot. While the run is training, it shows the newest policy.

  host=127.0.0.1    the address to listen on; with another, anyone who can reach it can watch and steer
  port=8080         or the next one that is free
{parsing.ABOUT_A_PLAYER}"""
_FRAME_SECONDS, _FIGURE_SECONDS, _STEERED_STEPS = 1 / 30, 0.2, 100_000


@dataclasses.dataclass(frozen=True)
class _Settings:
    host: str = "127.0.0.1"
    port: int = setting(8080, "", minimum=1024, maximum=65_000)


def main(arguments: Sequence[str]) -> int:
    folder, given = parsing.folder_and_settings(arguments, "jaxrl view DIR [port=8080]")
    own, settings, trust = parsing.of_a_player(given, _Settings)
    extras.require("view", "jaxrl view")
    RunFolder(folder).request()
    try:
        socket.create_server((own.host, 0), family=socket.AF_INET6 if ":" in own.host else socket.AF_INET).close()
    except (OSError, TypeError) as error:
        raise ConfigError(f"cannot listen on host={own.host} ({error}): give an address of this machine") from None

    from jaxrl.storage.stored import StoredRun
    from jaxrl.tools.view.following import Following

    devices.prepare()
    path, checkpoint = RunFolder(folder).path, settings.pop("checkpoint", "last")
    following = Following(path, functools.partial(StoredRun, path, checkpoint, trust))
    with following.tidied():
        if not (run := following.newer()):
            print("Waiting for the run's first policy")
        while not run:
            time.sleep(0.2)
            run = following.newer()
        _show(run, following, settings, own)
    return 0


def _show(run: "StoredRun", following: "Following", settings: dict[str, Any], own: _Settings) -> None:
    from jaxrl.envs.wrappers import jax_wrapper, steering
    from jaxrl.loop.programs import on
    from jaxrl.tools.evaluate import Scorer
    from jaxrl.tools.view.page import Page
    from jaxrl.tools.view.playing import Playing

    member = run.members.choose(settings.pop("member", None))
    player = Scorer(settings.pop("env", None), settings).member_player(run, member)
    with on(player.device):
        has_limit = (
            hasattr(jax_wrapper.bare(player.env), "max_episode_steps") and "env.max_episode_steps" not in settings
        )
        if has_limit and steering.command_ranges(player.env) is not None:  # A time limit would interrupt the steering.
            longer = jax_wrapper.with_bare(player.env, lambda task: task.replace(max_episode_steps=_STEERED_STEPS))
            player = dataclasses.replace(player, env=longer)
        playing = Playing(player)
        playing.step()
        with contextlib.closing(Page(playing, own.host, own.port)) as page:
            host = f"[{own.host}]" if ":" in own.host else own.host
            print(f"Open http://{host}:{page.server.get_port()} in a browser. Ctrl-C ends it")
            due = frame = figures = time.monotonic()
            while True:
                if (newer := following.newer()) and member in newer.members.records and newer.has_policy(member):
                    run, playing.policy = newer, newer.policy(member)
                if page.take_input():
                    playing.step()
                if (now := time.monotonic()) >= frame:
                    frame = now + _FRAME_SECONDS - playing.dt / 2
                    page.show_scene()
                if now >= figures:
                    figures = now + _FIGURE_SECONDS
                    page.show_figures(f"after {run.steps(member):,} steps")
                due = max(due + playing.dt, now - _FIGURE_SECONDS)  # After a delay it does not rush to catch up.
                time.sleep(max(due - time.monotonic(), 0))
