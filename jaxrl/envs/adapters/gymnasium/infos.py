"""Turns the numbers in a Gymnasium env's `info` into metrics. Workers import this, so it needs no JAX.

A key may first appear at any step, such as an episode's last, when the program has long been compiled. So the program
carries a table of a fixed size, and only the host knows which column has which name.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.envs.nonfinite import LARGEST

TABLE = "<info>"
"""The name of the one metric of a Gymnasium env, which is [2, WIDTH]: the values, and 1 for each that was given."""
WIDTH = 64
_SUCCESS = ("is_success", "success")
_ARRAYS, _NUMBERS = (np.generic, np.ndarray), (float, int)

Numbers = dict[str, bool | float]


def numbers(info: Any) -> Numbers:
    """Returns the entries that are one finite number or a flag."""
    found: Numbers = {}
    for key, value in info.items() if isinstance(info, dict) else ():
        if not isinstance(value, float) and isinstance(value, _ARRAYS) and value.size == 1:
            value = value.item()
        if isinstance(value, _NUMBERS) and -LARGEST < value < LARGEST and isinstance(key, str):
            found[key] = value
    return found


class Columns:
    """Gives each key a column when it is first seen. With `fixed`, only the keys for success have one."""

    def __init__(self, fixed: bool = False) -> None:
        self._fixed = fixed
        self._columns = {name: column for column, name in enumerate(_SUCCESS)}
        self._is_flag: dict[str, bool] = {}
        """It has each key that was seen. A step that leaves a flag out counts as false."""

    def table(self, infos: Sequence[Numbers]) -> np.ndarray:
        """Returns the metric TABLE for each env."""
        table, places, values = np.zeros((len(infos), 2, WIDTH), np.float32), [], []
        for index, info in enumerate(infos):
            for key, value in info.items():
                if key in self._is_flag or self._add(key, value):
                    places.append(index * 2 * WIDTH + self._columns[key])
                    values.append(value)
        if places:
            table.put(places, values)
            table.put(np.add(places, WIDTH), 1)
        return table

    def table_of_batch(self, info: Mapping[str, Any], stepped: np.ndarray) -> np.ndarray:
        """Does the same for a vector env's info, in which `_KEY` may say which of the envs have `KEY`."""
        table = np.zeros((len(stepped), 2, WIDTH), np.float32)
        for key, values in info.items():
            is_numbers = (
                isinstance(values, np.ndarray) and values.shape == stepped.shape and values.dtype.kind in "biuf"
            )
            if is_numbers and not str(key).startswith("_") and key != "env_id":
                given = stepped & info.get(f"_{key}", True) & (np.abs(values, dtype=np.float64) < LARGEST)
                if key in self._is_flag or (given.any() and self._add(key, values[0].item())):
                    table[:, 0, self._columns[key]], table[:, 1, self._columns[key]] = np.where(given, values, 0), given
        return table

    def named(self, table: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray | None]]:
        """Splits tables, or sums of them, into each key, its values, and how often it was given unless it is a flag."""
        for key, is_flag in self._is_flag.items():
            column = self._columns[key]
            yield key, table[..., 0, column], None if is_flag else table[..., 1, column]

    def _add(self, key: str, value: bool | float) -> bool:
        if key not in self._columns:
            if self._fixed:
                return False
            if len(self._columns) == WIDTH:
                warnings.warn(f"the env's info has more numbers than the {WIDTH} that are logged", stacklevel=1)
                self._fixed = True
                return False
            self._columns[key] = len(self._columns)
        self._is_flag[key] = isinstance(value, bool) or key in _SUCCESS
        return True
