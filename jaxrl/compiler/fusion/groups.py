"""Collects the steps whose rows are independent into groups, each of which becomes one kernel.

The program is cut into stages. In each, XLA first runs what it can, and then one kernel for each length of batch does.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.lax import GatherScatterMode

from jaxrl.compiler import expansions
from jaxrl.compiler.fusion import axes
from jaxrl.compiler.fusion.steps import Step, Value
from jaxrl.compiler.graph import BOOL, FLOAT, INT, UINT

MOST_NUMBERS = 512
"""The most numbers that an array may have for one row. A kernel has code for each, so XLA's loops suit wider ones."""
MOST_OPERATIONS, MOST_KERNELS = 40_000, 12
"""The largest kernel, and the most kernels for the body of one loop. They bound the time that compiling takes."""

_MOST_OF_A_STEP, _LEAST_STEPS = 4096, 3
_TYPES = (FLOAT, INT, UINT, BOOL, "key<fry>")
_WEIGHTS = {
    **dict.fromkeys(["threefry2x32", "random_bits", "random_split", "random_fold_in"], 100),
    **dict.fromkeys(["erf_inv", "exp", "expm1", "log", "log1p", "logistic", "tanh"], 30),
}
"""The operations that one element takes, where it is far more than one."""
_LANE_BY_LANE = ("pow", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "rem")
_INDICES = {"dynamic_slice": slice(1, None), "dynamic_update_slice": slice(2, None)}
"""The operands that are indices. For a gather or a scatter it is the second."""

Place = tuple[int, int] | None
"""How a kernel sees an array: by the number of its rows and their axis, or as None if all rows share it."""
Use = tuple[Value, Place]


class Form(NamedTuple):
    """A step as a kernel runs it, for one row."""

    place: Place
    uses: list[Use]
    params: dict[str, Any]
    operations: int


@dataclasses.dataclass(eq=False)
class Group:
    rows: int
    stage: int
    inputs: list[Use] = dataclasses.field(default_factory=list)
    steps: list[tuple[Step, Form]] = dataclasses.field(default_factory=list)
    outputs: dict[Value, Place] = dataclasses.field(default_factory=dict)
    picked: dict[Use, tuple[Value, Use]] = dataclasses.field(default_factory=dict)
    """The inputs that are rows of a table, with that and the input that has their numbers. The kernel fetches them."""

    @property
    def operands(self) -> list[Value]:
        """Returns the array that the kernel reads for each input."""
        return [self.picked.get(use, use)[0] for use in self.inputs]

    @property
    def computing_steps(self) -> int:
        return sum(step.name not in axes.LAYOUT for step, _ in self.steps)

    @property
    def is_too_large(self) -> bool:
        return sum(form.operations for _, form in self.steps) > MOST_OPERATIONS


class Plan:
    """`order` has what to run, in turn, to get the `results`: groups, and the steps that are left to JAX."""

    def __init__(self, steps: Sequence[Step], results: Sequence[Value]) -> None:
        self._numbers = {step: number for number, step in enumerate(steps)}
        self.forms: dict[Step, Form] = {}
        """The steps whose rows are independent."""
        self._shared: dict[Step, Form] = {}
        """Small steps without rows, which a kernel can repeat for itself."""
        self._in_memory = set(results)
        """The values that something reads as whole arrays."""
        self._stages: dict[Step, int] = {}
        self._computed: set[Step] = set()
        """The steps in `forms` that do more than rearrange what XLA has anyway."""
        self._homes: dict[Step, Group] = {}
        """For each of those, the first group that has it."""
        self._find_forms(steps)
        self._find_stages(steps)
        self.groups = self._grouped(steps)
        worthy = [one for one in self.groups if one.computing_steps >= _LEAST_STEPS and not one.is_too_large]
        self.order = self._ordered(steps, sorted(worthy, key=lambda one: -one.computing_steps)[:MOST_KERNELS], results)

    def _find_forms(self, steps: Sequence[Step]) -> None:
        """Goes backwards, since the axis of a result's rows settles those of the operands."""
        asked: dict[Value, dict[Place, None]] = collections.defaultdict(dict)
        for step in reversed(steps):
            places = [place for value in step.outputs for place in asked.get(value, ())]
            is_whole = bool(step.equation.effects) or not self._in_memory.isdisjoint(step.outputs)
            shape = step.outputs[0].aval.shape if step.name in axes.RULES else ()
            wishes = places or ([(shape[0], 0)] if is_whole and shape and shape[0] in step.rows else [])
            form = next(filter(None, (_form(step, place) for place in wishes)), None)
            if form:
                (self.forms if form.place else self._shared)[step] = form
                for value, place in form.uses:
                    asked[value][place] = None
            others = [value for value in step.outputs if any(not form or p != form.place for p in asked.get(value, ()))]
            self._in_memory.update(others)
            if (is_whole or others) and step not in self.forms:
                self._in_memory.update(step.inputs)

    def _makes(self, use: Use) -> Form | None:
        """Returns the form of the step that makes a value, if a kernel that uses it so can make it too."""
        value, place = use
        form = (self.forms if place else self._shared).get(value.step) if value.step else None
        return form if form and form.place == place else None

    def _find_stages(self, steps: Sequence[Step]) -> None:
        of_effects = 0
        for step in steps:
            form = self.forms.get(step)
            uses = form.uses if form else [(value, None) for value in step.inputs]
            stages, continues = [0], False
            for value, place in uses:
                if value.step:
                    from_kernel = value.step in self._computed
                    in_same_kernel = from_kernel and self._makes((value, place)) is not None
                    stages.append(self._stages[value.step] + (from_kernel and not in_same_kernel))
                    continues |= in_same_kernel
            if form and (continues or step.name not in axes.LAYOUT):
                self._computed.add(step)
            self._stages[step] = max(stages)
            if step.equation.effects:  # They keep their order.
                self._stages[step] = of_effects = max(self._stages[step], of_effects)

    def _grouped(self, steps: Sequence[Step]) -> list[Group]:
        """Gives each value that is read as an array to the first kernel that can make it, with all that it needs."""
        groups: dict[tuple[int, int], Group] = {}
        for step in steps:
            if step in self._computed and (place := self.forms[step].place):
                for value in filter(self._in_memory.__contains__, step.outputs):
                    key = self._stages[step], place[0]
                    groups.setdefault(key, Group(place[0], key[0])).outputs[value] = place
        for _, group in sorted(groups.items()):
            self._fill(group)
        return list(groups.values())

    def _fill(self, group: Group) -> None:
        pending, seen, inside = list(group.outputs.items()), set(), {}
        while pending:
            if (use := pending.pop()) in seen:
                continue
            seen.add(use)
            (value, place), form = use, self._makes(use)
            home = self._homes.get(value.step, group) if value.step else group
            if not (form and value.step):
                if value.step or not value.is_constant or place:
                    group.inputs.append(use)
                if value.step and place == (group.rows, 0) and _picks_rows(value.step):
                    group.picked[use] = value.step.inputs[0], (value.step.inputs[1], place)
            elif home is not group and (value in home.outputs or value.step.name not in axes.LAYOUT):
                home.outputs[value] = place
                group.inputs.append(use)
            else:
                inside[value.step] = form
                pending += form.uses
        all_picks = dict.fromkeys(picks for _, picks in group.picked.values())
        group.picked = {use: source for use, source in group.picked.items() if use not in all_picks}
        group.inputs = list(dict.fromkeys([*group.inputs, *all_picks]))
        for step in inside.keys() & self._computed:
            self._homes.setdefault(step, group)
        group.steps = sorted(inside.items(), key=lambda item: self._numbers[item[0]])

    def _ordered(self, steps: Sequence[Step], groups: list[Group], results: Sequence[Value]) -> list[Step | Group]:
        def position(item: Step | Group) -> tuple[int, int, int]:
            if isinstance(item, Group):
                return item.stage, 1, 0
            if item in self._homes:  # JAX runs it only if that group gets no kernel.
                return self._homes[item].stage, 2, self._numbers[item]
            return self._stages[item], 0, self._numbers[item]

        by_kernels = {value for group in groups for value in group.outputs}
        items: list[Step | Group] = [*steps, *groups]
        needed, order = set(results), []
        for item in sorted(items, key=position, reverse=True):
            if isinstance(item, Group):
                item.outputs = {value: place for value, place in item.outputs.items() if value in needed}
                is_needed, inputs = bool(item.outputs), item.operands
            else:
                is_needed = any(value in needed and value not in by_kernels for value in item.outputs)
                is_needed, inputs = is_needed or bool(item.equation.effects), item.inputs
            if is_needed:
                needed.update(inputs)
                order.append(item)
        return order[::-1]


def _form(step: Step, place: Place) -> Form | None:
    """Returns the step for one row, if its results have their rows at `place` and a kernel can run it."""
    avals = [value.aval for value in (*step.inputs, *step.outputs)]
    if step.name not in axes.RULES or not step.rows or any(str(aval.dtype) not in _TYPES for aval in avals):
        return None
    shapes, params = [value.aval.shape for value in step.inputs], step.equation.params
    if place:
        if not (found := axes.RULES[step.name](shapes, params, place[1], place[0])):
            return None
        places: list[Place] = [None if axis is None else (place[0], axis) for axis in found[0]]
        params = params | found[1]
    elif any(set(value.aval.shape) & set(step.rows) and not value.is_constant for value in step.inputs):
        return None  # Every block would go through the whole batch.
    elif step.name in _LANE_BY_LANE and not step.outputs[0].is_constant:
        return None  # Every lane would make the same call.
    else:
        places = [None] * len(shapes)
    uses = list(zip(step.inputs, places, strict=True))
    given, made = [_size(*use) for use in uses], [_size(value, place) for value in step.outputs]
    operations = _operations(step, given, made)
    if max(given + made) > MOST_NUMBERS or not min(given + made) or operations > _MOST_OF_A_STEP:
        return None
    return Form(place, uses, params, operations * _WEIGHTS.get(step.name, 1))


def _picks_rows(step: Step) -> bool:
    """Returns whether a step is `table[numbers]`, for a vector of numbers that are clamped to its range."""
    if step.name != "gather":
        return False
    (table, numbers), params, (result,) = (value.aval for value in step.inputs), step.equation.params, step.outputs
    along = params["dimension_numbers"]
    return (
        (along.collapsed_slice_dims, along.start_index_map, along.operand_batching_dims) == ((0,), (0,), ())
        and along.offset_dims == tuple(range(1, table.ndim))
        and result.aval.shape == (numbers.size, *table.shape[1:])
        and params["mode"] in (GatherScatterMode.CLIP, GatherScatterMode.PROMISE_IN_BOUNDS)
        and str(numbers.dtype) == INT
        and str(table.dtype) in (FLOAT, INT, UINT)
    )


def _size(value: Value, place: Place) -> int:
    return value.aval.size // (place[0] if place else 1)


def _operations(step: Step, given: list[int], made: list[int]) -> int:
    if step.name in axes.LAYOUT:
        return 0
    if step.name == "dot_general":
        summed = step.equation.params["dimension_numbers"][0][0]
        return made[0] * math.prod(step.inputs[0].aval.shape[axis] for axis in summed)
    if step.name.startswith(("gather", "scatter", "dynamic_")):
        indices = step.inputs[_INDICES.get(step.name, slice(1, 2))]
        if not all(value.is_constant for value in indices):  # Each index selects among all the places.
            return given[0] * max(given[1], 2)
    return max(given + made)


def in_words(value: Value, place: Place) -> tuple[int, ...]:
    """Returns the shape that a kernel's step sees, with one row, and with a key as its words."""
    shape = expansions.in_words(value.aval).shape
    return axes.with_one_row(shape, place[1]) if place else shape
