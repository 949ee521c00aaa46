"""Writes results as tidy CSV, with one observation in each row and one variable in each column."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxrl.config import sweeps

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def as_csv(rows: Sequence[Mapping[str, Any]], first: Iterable[str] = ()) -> bytes:
    """Returns the rows as UTF-8, under a heading that has each of their keys. A missing value is an empty cell."""
    columns = list(dict.fromkeys([*first, *(key for row in rows for key in row)]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(key)) for key in columns] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")  # A folder's name need not be UTF-8.


def of_members(members: Sequence[Mapping[str, Any]]) -> bytes:
    """Returns the `members` of a sweep's summary. With PBT, `final.KEY` is the value that a setting ended with."""
    rows = [
        {
            "member": number,
            **member["overrides"],
            **{f"final.{key}": value for key, value in member.get("settings", {}).items()},
            **{key: value for key, value in member.items() if key not in ("overrides", "settings", "schedule")},
        }
        for number, member in enumerate(members)
    ]
    return as_csv(rows, first=["member", "seed", *(key for member in members for key in member["overrides"])])


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a `'` before it. Quotes alone would not stop that."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = sweeps.typed(value)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) or text.startswith(("\t", "\r")) else text
