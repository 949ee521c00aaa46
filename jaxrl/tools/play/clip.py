"""Renders an episode in real time."""

import dataclasses
from collections.abc import Iterator

from jaxrl.loop.evaluation import step_limit, warn_of_cut
from jaxrl.loop.programs import on
from jaxrl.tools.evaluate import Player
from jaxrl.tools.play import encoding
from jaxrl.tools.play.episodes import Moment
from jaxrl.tools.play.pictures import Size, renderable

_FRAMES_PER_SECOND = 30


@dataclasses.dataclass
class Clip:
    """An encoded video. Its steps and its return are the whole episode's, even if it is `cut` short of the end."""

    interval: float  # Frames are this many seconds apart.
    frames: int = 0
    cut: bool = False
    steps: int = 0
    total_reward: float = 0.0
    ended: bool = False  # An episode that has not ended stopped at an evaluation's limit on steps.
    nonfinite: bool = False
    data: bytes = b""


def record_clip(player: Player, suffix: str, size: Size, seconds: float) -> Clip:
    """Renders an episode. It skips steps so as to come near 30 frames a second, but never skips the episode's end."""
    with on(player.device), renderable(player, size) as (moments, dt, frames):
        stride = max(1, round(1 / (_FRAMES_PER_SECOND * dt)))
        clip = Clip(stride * dt)
        most, limit = max(1, round(seconds / clip.interval)), step_limit(player.env)

        def chosen() -> Iterator[Moment]:
            for clip.steps, moment in enumerate(moments):
                clip.total_reward += moment.reward
                clip.ended, clip.nonfinite = moment.last, moment.nonfinite
                if clip.steps % stride == 0 or moment.last:
                    clip.cut = clip.frames == most
                    if not clip.cut:
                        clip.frames += 1
                        yield moment
                if moment.last or clip.steps == limit:
                    return

        clip.data = (encoding.mp4 if suffix == ".mp4" else encoding.gif)(frames(chosen()), clip.interval)
    if not clip.ended:
        warn_of_cut(clip.steps)
    return clip
