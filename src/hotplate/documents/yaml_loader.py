"""Loads YAML files as plain values, with their line numbers, and within limits.

The values are built from the parser's events, so a file that is too deep or too large, or whose
aliases multiply it, is refused before it takes the memory.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from hotplate.documents.text import Warn, log, read_text
from hotplate.documents.typed import KeyPath, Scalar
from hotplate.model.errors import SetupError
from hotplate.model.units import MIB, format_size

MAX_EXPANDED = 2_000_000
"""The most keys and values in a file, with each counted again wherever it is repeated."""
MAX_EXPANDED_TEXT = 256 * MIB

_STANDARD_TAG = "tag:yaml.org,2002:"
_JSON_TAGS = {f"{_STANDARD_TAG}{name}" for name in ("null", "bool", "int", "float")}
_SCHEMA: Any = yaml.SafeLoader("")
_FASTEST_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_LARGE = "keep large data in a file beside the code"


def json_scalar(event: yaml.ScalarEvent) -> object:
    """The null, boolean or number that YAML sees in a scalar. All else, even a date, is text."""
    if (tag := event.tag) in (None, "!"):
        tag = _SCHEMA.resolve(yaml.ScalarNode, event.value, event.implicit)
    if tag in _JSON_TAGS:
        with contextlib.suppress(ValueError, LookupError, OverflowError):
            value = _SCHEMA.yaml_constructors[tag](_SCHEMA, yaml.ScalarNode(tag, event.value))
            is_canonical = value is None or str(value).lower() == event.value
            return value if is_canonical else Scalar(event.value, value)
    return event.value


@dataclass(frozen=True, slots=True)
class YamlOptions:
    """How one kind of file is loaded. The defaults suit Kubernetes' resources."""

    scalar: Callable[[yaml.ScalarEvent], object] = json_scalar
    parser: Any = _FASTEST_PARSER
    strict: bool = False
    """Whether to refuse two slips that drop text: a repeated key, and `!` before a value."""
    max_depth: int = 64
    max_written: int = MAX_EXPANDED
    """The most keys and values in a file, with an alias counted as one."""
    max_list: int = MAX_EXPANDED


class Node(Struct, frozen=True, gc=False):
    """A value in a YAML file, with its place and its size."""

    file: Path
    line: int
    value: Any = None
    """The plain value, which is shared with its aliases and must not be changed."""
    content: "str | list[Node] | dict[str, tuple[Node, Node]]" = ""
    """A scalar's text, a list's items, or a mapping's keys and values."""
    count: int = 1
    """The number of keys and values in it, with aliases expanded."""
    size: int = 0
    """The length of their text."""

    def error(self, message: str) -> SetupError:
        return SetupError(f"{self.file}:{self.line}: {message}")

    def find(self, path: KeyPath) -> "tuple[Node, Node]":
        """The key and the value that `path` leads to, or the last ones on the way that exist."""
        key = node = self
        for step in path:
            if not isinstance(node.content, dict) or step not in node.content:
                break
            key, node = node.content[step]
        return key, node


def read_yaml(file: Path, options: YamlOptions, warn: Warn = log.warning) -> list[Node]:
    """Loads each document of a file. Raises `SetupError`."""
    text = read_text(file, warn)
    try:
        return list(_Builder(file, yaml.parse(text, options.parser), options).documents())
    except yaml.MarkedYAMLError as error:
        mark, began = error.problem_mark, error.context_mark
        line, column = (mark.line + 1, mark.column + 1) if mark else (1, 1)
        message = f"this is not valid YAML: {error.problem} at line {line}, column {column}"
        if error.context and began and began.line + 1 != line:
            message += f" ({error.context} from line {began.line + 1})"
        if "\t" in (content := "".join(text.split("\n")[line - 1 : line])):
            message += "; indent with spaces, not tabs"
        elif re.search(r"([:-] |[\[,]) *[*@]", content):
            message += "; quote a value that begins with * or @"
        elif "nesting depth" in message:  # the parser looks ahead, and has a limit of its own
            message += f"; the limit is {options.max_depth} levels"
        raise Node(file, line).error(message) from None
    except (yaml.YAMLError, ValueError) as error:
        raise SetupError(f"{file}: this is not valid YAML: {str(error).splitlines()[0]}") from None


def check_expansion(node: Node, count: int, size: int, cause: str) -> None:
    """Raises `SetupError` at `node` if repetition has taken its file over a limit."""
    if count > MAX_EXPANDED or size > MAX_EXPANDED_TEXT:
        raise node.error(
            f"too many values: with what {cause}, the file has over {MAX_EXPANDED:,} keys and "
            f"values or {format_size(MAX_EXPANDED_TEXT)} of text; {_TOO_LARGE}"
        )


class _Builder:
    def __init__(self, file: Path, events: Iterator[yaml.Event], options: YamlOptions) -> None:
        self._file, self._events, self._options = file, events, options
        self._anchors: dict[str | None, Node | None] = {}
        """Each anchor's node, or None while that is being built."""
        self._written = self._count = self._size = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(next(self._events), 0)

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        here = Node(self._file, event.start_mark.line + 1 if event.start_mark else 1)
        self._written += 1
        if depth > (limit := self._options.max_depth):
            raise here.error(f"this is nested too deeply: the limit is {limit} levels")
        if self._written > (limit := self._options.max_written):
            raise here.error(f"the file has over {limit:,} keys and values; {_TOO_LARGE}")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor, here)
        tag = getattr(event, "tag", None) or _STANDARD_TAG
        if not tag.startswith(_STANDARD_TAG) and (tag != "!" or self._options.strict):
            raise here.error(f"YAML reads {tag} as a tag; quote it if it is text")
        if event.anchor:
            self._anchors.setdefault(event.anchor, None)
        count, size = self._count, self._size
        self._count += 1
        content: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            content, value = event.value, self._options.scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            content = self._list(depth, here)
            value = [item.value for item in content]
        else:
            content = self._mapping(depth)
            value = {name: node.value for name, (_, node) in content.items()}
        node = Node(self._file, here.line, value, content, self._count - count, self._size - size)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str | None, here: Node) -> Node:
        if anchor not in self._anchors:
            raise here.error(f"there is no anchor for *{anchor}; quote it if it is text")
        if (node := self._anchors[anchor]) is None:
            raise here.error(f"too many values: *{anchor} is inside its own anchor, so has no end")
        self._count += node.count
        self._size += node.size
        check_expansion(here, self._count, self._size, "its aliases repeat")
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _list(self, depth: int, here: Node) -> list[Node]:
        limit = self._options.max_list
        if len(items := list(itertools.islice(self._children(depth), limit + 1))) > limit:
            raise here.error(f"this list has over {limit:,} items; {_TOO_LARGE}")
        return items

    def _mapping(self, depth: int) -> dict[str, tuple[Node, Node]]:
        own: dict[str, tuple[Node, Node]] = {}
        merges: list[dict[str, tuple[Node, Node]]] = []
        children = self._children(depth)
        for key, node in zip(children, children, strict=True):
            if not isinstance(name := key.content, str):
                raise key.error("a key must be plain text")
            if name == "<<":
                merges.append(_merged(key, node))
            elif name in own and self._options.strict:
                raise key.error(f"{name!r} is set already, on line {own[name][0].line}")
            else:
                own[name] = key, node
        if self._options.strict:
            merges.reverse()  # so that a later `<<` replaces no key
        return {name: pair for each in (*merges, own) for name, pair in each.items()}


def _merged(key: Node, node: Node) -> dict[str, tuple[Node, Node]]:
    """The keys and values that `<<` brings in. Of a list of mappings, the first wins."""
    merged: dict[str, tuple[Node, Node]] = {}
    for part in reversed(node.content) if isinstance(node.content, list) else [node]:
        if not isinstance(part.content, dict):
            raise key.error("<< takes a mapping, or a list of them")
        merged |= part.content
    return merged
