"""Splits a population into groups that fit in memory, and makes their programs."""

import math
from collections.abc import Sequence

import jax

from jaxrl.envs import placing
from jaxrl.loop import hosts, memory
from jaxrl.loop.debugging import Uncompiled
from jaxrl.loop.programs import Programs
from jaxrl.trainer import placement
from jaxrl.trainer.plan import Member, Population


def programs_for(population: Population, members: Sequence[Member], group_size: int) -> Programs:
    spread = population.spread(group_size)
    width = math.ceil(group_size / len(spread.devices)) * len(spread.devices) if spread.stacked else 1
    kind = Uncompiled if population.settings.debug else Programs
    return kind(spread, [population.start(member) for member in members], width, population.settings.eval_episodes)


def check(population: Population, programs: Programs | None = None) -> None:
    """Refuses a run that cannot fit in memory, or whose physics is wrong with as many envs as its `programs` step.

    Without compiled `programs`, it judges by one member's state alone.
    """
    width, working = (programs.width, programs.working_bytes) if programs else (1, 0)
    memories = _memories(population, width) if programs or len(population.members) == 1 else 1
    memory.check(population.device, population.shapes, working, width / memories, _outside_jax(population))
    if programs:
        envs = width * population.settings.num_envs // programs.num_devices
        placement.check_batch(population.env, population.device, envs, population.keeps_physics)


def members_that_fit(population: Population, working_bytes: int = 0) -> int:
    """Returns how many members one device has room for. `working_bytes` is what the compiled step needs for each."""
    return memory.members_that_fit(population.device, population.shapes, working_bytes, _outside_jax(population))


def group_size(population: Population) -> int:
    """Returns the size that gives the fewest groups that fit, all about equally large.

    What a step needs is known only once it is compiled, so this compiles for a size, and again if that is too large.
    """
    total, size, working = len(population.members), None, 0
    while size != 1:
        most = _memories(population, total) * members_that_fit(population, working)
        most = int(hosts.gather(min(most, total)).min())
        if most < total:
            most -= most % min(most, len(population.spread(most).devices))
        fitting = math.ceil(total / math.ceil(total / most))
        if size and fitting >= size:
            break
        size = fitting
        working = programs_for(population, population.members[:size], size).compile().working_bytes
    return size or 1


def first_group(population: Population) -> tuple[Programs, int]:
    """Returns the compiled programs of the population's first group, and how many members that has."""
    check(population)
    size = group_size(population)
    programs = programs_for(population, population.members[:size], size).compile()
    check(population, programs)
    return programs, size


def _outside_jax(population: Population) -> int:
    return placing.bytes_outside_jax(population.env, population.settings.num_envs)


def _memories(population: Population, members: int) -> int:
    """Returns how many separate memories the devices have. The devices of one CPU share theirs."""
    return jax.process_count() if population.device.platform == "cpu" else len(population.spread(members).devices)
