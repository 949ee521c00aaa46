"""Population-based training (Jaderberg et al. 2017): the worst members become copies of the best, with new settings."""

import math
from typing import Any

import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import Rule, settings_of
from jaxrl.loop import dependence
from jaxrl.storage.metrics import Window
from jaxrl.storage.records import GroupRecord
from jaxrl.trainer.plan import Population

_REDRAWN = 0.25
"""How often a setting that a factor cannot move, such as 0, takes one of its swept values instead."""


class Evolution:
    """Decides the replacements in one population. They follow from the seed, the step and the scores alone."""

    def __init__(self, population: Population) -> None:
        """Raises ConfigError if the population has nothing to evolve."""
        self._population, members = population, population.members
        swept = {key: list(dict.fromkeys(repr(one.overrides[key]) for one in members)) for key in members[0].overrides}
        varied = [key for key, values in swept.items() if len(values) > 1]
        for key in [key for key in varied if key.startswith("env.")]:
            raise ConfigError(f"pbt.every compares returns, and {key} changes the task: give that one value")
        if not varied:
            raise ConfigError(
                "pbt.every needs a sweep of the algorithm's float settings among members that share a program: add one,"
                " such as algo.lr=1e-4,3e-4,1e-3,3e-3"
            )
        if population.pbt.every >= population.total_steps:
            raise ConfigError(
                f"pbt.every={population.pbt.every} would replace no member within {population.total_steps:,} steps:"
                " lower it, such as to a tenth of total_steps"
            )
        unread = dependence.unread_in_training(population.shapes, population.device)
        self._swept = {key: sorted(map(float, swept[key])) for key in varied if key not in unread}
        if not self._swept:
            raise ConfigError(
                f"pbt.every changes settings in mid-run, and {varied[0]} has no effect after the start: sweep another"
            )

    def begin(self, record: GroupRecord) -> None:
        """Starts the schedule of each member that has none, with its swept values."""
        for member in record.members:
            if not member.schedule:
                settings = {key: member.overrides[key] for key in self._swept}
                member.schedule = [{"step": 0, "member": member.member, "settings": settings}]

    def replace_worst(self, record: GroupRecord, scores: np.ndarray) -> list[int]:
        """Updates the records, and returns for each member the index of the one whose weights it goes on with.

        Every member that has diverged is replaced. One that scores as much as the member it drew is left alone.
        """
        members, steps, pbt = record.members, record.steps, self._population.pbt
        generator = np.random.default_rng([members[0].seed, members[0].member, steps])
        scores = np.where([member.diverged for member in members] | ~np.isfinite(scores), -np.inf, scores)
        ranked = np.argsort(-scores, kind="stable").tolist()
        count = max(math.floor(pbt.fraction * len(members)), 1)
        best = [index for index in ranked[:count] if scores[index] > -np.inf]
        worst = [index for index in ranked if index in ranked[-count:] or scores[index] == -np.inf]
        sources = list(range(len(members)))
        for index in worst if best else ():
            source = int(generator.choice(best))
            if scores[source] > scores[index]:
                sources[index], member, parent = source, members[index], members[source]
                settings = {key: self._moved(key, value, generator) for key, value in parent.settings.items()}
                member.schedule = [*parent.schedule, {"step": steps, "member": member.member, "settings": settings}]
                member.diverged, member.steps, member.logged_steps, member.window = False, steps, steps, Window()
        return sources

    def _moved(self, key: str, value: float, generator: np.random.Generator) -> float:
        factor = self._population.pbt.factor ** generator.choice([-1, 1])
        rule = settings_of(type(self._population.algo))[key.removeprefix("algo.")].rule
        moved = perturbed(value, float(factor), rule)
        if moved == value and generator.random() < _REDRAWN:
            return float(generator.choice(self._swept[key]))
        return moved


def perturbed(value: float, factor: float, rule: Rule) -> Any:
    """Returns the value times the factor, or the value itself if that would leave the setting's limits.

    For a setting between 0 and 1 the odds are multiplied instead, so a discount of 0.99 becomes 0.992 and not 1.24.
    """
    is_share = rule.maximum == 1 and 0 in (rule.minimum, rule.above)
    moved = value * factor / (value * factor + 1 - value) if is_share else value * factor
    too_low = (rule.minimum is not None and moved < rule.minimum) or (rule.above is not None and moved <= rule.above)
    too_high = rule.maximum is not None and moved > rule.maximum
    return value if too_low or too_high else moved
