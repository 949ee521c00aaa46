"""Reads YAML into dictionaries, lists and text, within the limits of size and nesting.

Scalars stay text and tags are ignored. Aliases and merge keys work as in any YAML. What an alias stands for counts
towards the limits each time that it is used, so a small file cannot expand into a large one.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from jaxrl.config import limits
from jaxrl.config.errors import ConfigError

_SLIPS = {
    r"^\s*```": "it is a Markdown fence: remove it",
    r"^ *\t|:\t": "it has a tab: use spaces",
    r"^[^#]*\xa0": "it has a non-breaking space, as text from a web page may: type a plain space",
    r"^\s*[\w.]+:[^\s:]+\s*$": "put a space after the colon",
    r"^\s*[\w.]+ ?=": "write `key: value`, not `key=value`",
}
"""Patterns of lines that people often type or paste, each with its cause."""


class Document(NamedTuple):
    contents: Any
    templates: set[str]  # These top-level keys define an anchor which is used elsewhere.


def load(data: bytes | str, aliases: bool = True) -> Document:
    """Reads one document. It raises ConfigError, or one of PyYAML's errors if the text is not YAML."""
    return _Reader(data, aliases).document()


@contextlib.contextmanager
def errors_of(where: str) -> Iterator[None]:
    """Turns whatever goes wrong in reading a user's file into a ConfigError that names it."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot read {where}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{where}, {_explain(error)}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{where} is not UTF-8 text: save it as UTF-8") from None
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def _explain(error: yaml.MarkedYAMLError) -> str:
    """Returns the line and the cause of a slip in plain words. PyYAML often notices one only in the line after it."""
    mark = error.problem_mark or error.context_mark
    assert mark
    lines = (mark.buffer or "").split("\n")
    for number in (mark.line, mark.line - 1):
        for pattern, cause in _SLIPS.items():
            if 0 <= number < len(lines) and re.search(pattern, lines[number][:200]):
                return f"line {number + 1} is not valid YAML: {cause}"
    return f"line {mark.line + 1} is not valid YAML: {error.problem}"


class _Reader:
    def __init__(self, data: bytes | str, aliases: bool) -> None:
        self._events, self._aliases = yaml.parse(data, yaml.BaseLoader), aliases
        self._anchors: dict[str, tuple[Any, str]] = {}  # Each has its value, and the top-level key above it.
        self._templates: set[str] = set()
        self._top_key = ""
        self._values = self._characters = 0

    def document(self) -> Document:
        contents: Any = ""
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent) and (found := self._node(next(self._events), 0)) != "":
                if contents != "":
                    raise ConfigError(f"{_line(event)} starts a second document with ---: keep one")
                contents = found
        return Document(contents, self._templates)

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        self._count(event, getattr(event, "value", ""), depth)
        if isinstance(event, yaml.ScalarEvent):
            value: Any = event.value
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth + 1)
        else:
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._node(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self._top_key
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if not self._aliases:
            raise ConfigError(f"*{event.anchor} is a YAML alias: put it in quotes, or write its value out")
        if event.anchor not in self._anchors:
            raise ConfigError(f"{_line(event)} uses *{event.anchor}: define &{event.anchor} above it, and outside it")
        value, top_key = self._anchors[event.anchor]
        self._count(event, value, depth)
        if top_key != self._top_key:
            self._templates.add(top_key)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        """Reads a section, whose own keys win over merged ones. It refuses a repeated key, which PyYAML would drop."""
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._node(event, depth)
            if not isinstance(key, str):
                raise ConfigError(f"{_line(event)} has a list or a section as a key: write `key: value`")
            if key in own:
                raise ConfigError(f"{_line(event)} sets {key!r} again: remove one")
            if depth == 1:
                self._top_key = key
            value = self._node(next(self._events), depth)
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise ConfigError(f"{_line(event)} merges what is no section: write `<<: *name`")
                merged.update({name: item for name, item in source.items() if name not in merged})
        return merged | own

    def _count(self, event: Any, value: Any, depth: int) -> None:
        """Counts a value, and all that it holds, towards the limits."""
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if depth > limits.MAX_DEPTH:
            raise limits.too_deep(_line(event))
        if self._values > limits.MAX_VALUES or self._characters > limits.MAX_BYTES:
            raise ConfigError(
                f"by {_line(event)}, with any aliases expanded, it passes the limit of {limits.MAX_VALUES:,} keys and"
                f" values or of {limits.MAX_BYTES:,} characters: make it smaller"
            )
        if not isinstance(value, str):
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                self._count(event, item, depth + 1)


def _line(event: Any) -> str:
    return f"line {event.start_mark.line + 1}"
