"""The base of the algorithms that take a recurrent network."""

from jaxrl.algorithms.base import Spec
from jaxrl.algorithms.parts.gradient_algorithm import GradientAlgorithm
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.networks import own
from jaxrl.networks.memory import is_recurrent


class WithMemory(GradientAlgorithm):
    """Adds the settings of a memory, and their checks. It is a base of `OnPolicy` and of PQN.

    >>> algo = jaxrl.PQN(memory_size=8, sequence_steps=4)
    >>> isinstance(algo, parts.WithMemory), algo.steps_in_sequence
    (True, 4)
    """

    memory_size: int = setting(0, "units of a GRU that remembers the episode so far; 0 for none", minimum=0)
    sequence_steps: int = setting(16, "steps that a recurrent network's gradient reaches back over", minimum=1)

    _takes_memory = True

    @property
    def steps_in_sequence(self) -> int:
        """Returns how many consecutive steps a minibatch must keep together: 1 unless the network is recurrent."""
        return min(self.sequence_steps, self.rollout_steps) if self._is_recurrent else 1

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.network and self.memory_size:
            raise ConfigError("algo.memory_size is for the built-in network: give your own a memory_size instead")
        sizes = {"rollout_steps": self.rollout_steps, "batch_size": self.sizes_of_update().batch_size}
        for name, size in sizes.items():
            if size % (steps := self.steps_in_sequence):
                raise ConfigError(f"algo.{name}={size} must be a multiple of algo.sequence_steps={steps}")

    def idle_settings_on(self, spec: Spec) -> dict[str, str]:
        idle = super().idle_settings_on(spec)
        if not self._is_recurrent:
            idle["sequence_steps"] = "without a recurrent network: add algo.memory_size, or remove it"
        return idle

    @property
    def _is_recurrent(self) -> bool:
        return is_recurrent(own.resolve(self.network)) if self.network else bool(self.memory_size)
