"""Builds the page as a tree of elements, so that users' text can never become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement


def add(parent: Element, tag: str, text: str = "", kind: str = "", **attributes: object) -> Element:
    """Appends an element to `parent` and returns it. `kind` is its CSS class."""
    attributes |= {"class": kind} if kind else {}
    child = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    child.text = text
    return child


def table(parent: Element, heads: Sequence[str], rows: Iterable[Sequence[str]], numeric: range = range(0)) -> Element:
    """Appends a table to `parent` and returns the table's body. The `numeric` columns are set flush right."""
    whole = add(add(parent, "div", kind="scroll"), "table")
    head, body = add(whole, "thead"), add(whole, "tbody")
    for part, tag, lines in ((head, "th", [heads]), (body, "td", rows)):
        for line in lines:
            row = add(part, "tr")
            for index, text in enumerate(line):
                add(row, tag, text, "number" if index in numeric else "")
    return body
