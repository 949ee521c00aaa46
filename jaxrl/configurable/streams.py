"""The table of named random streams. A stream is a key derived from one that is also split, or folded with a count.

Splitting a key gives the same keys as folding 0, 1, 2, ... into it, so streams take their numbers from the other end.
Two streams may share a number only if they are never derived from the same key. To change a number changes what every
seed learns.
"""

from typing import Literal

import jax

_LAST = 2**31 - 1

Stream = Literal["evaluation", "restart", "episode", "action_delay", "gradient_steps", "networks", "minibatch"]
STREAMS: dict[Stream, int] = {
    # From the key of a run's seed:
    "evaluation": _LAST,
    # From the training loop's key, into which the iterations fold their numbers:
    "restart": _LAST,  # The new episodes of a host env after a resume.
    # From the key of a task's reset, which its `start` gets as it is:
    "episode": _LAST,  # The model's variation, the task's first state and the first observation's noise.
    "action_delay": _LAST - 1,
    # From the key of an algorithm's update, or of one of its steps:
    "gradient_steps": _LAST,  # The keys that an algorithm gives to `gradient_step`.
    "networks": _LAST - 1,  # Dropout and other noise of the networks in one gradient step.
    "minibatch": _LAST - 2,  # `batch.key`.
}


def stream_key(key: jax.Array, stream: Stream) -> jax.Array:
    """Returns a key that differs from `key`, and from all that is split from it, so the caller may go on using those.

    An algorithm takes the keys of its gradient steps from the stream "gradient_steps".

    >>> step_keys = jax.random.split(parts.stream_key(key, "gradient_steps"), 4)
    """
    return jax.random.fold_in(key, STREAMS[stream])
