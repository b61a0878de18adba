"""Reads YAML into a tree that knows its lines and leaves every scalar as it was typed.

YAML would read `no` as false and `0644` as 420. Here the key decides what its text means.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import yaml
from msgspec import Struct

from hotplate.documents.text import decode_text
from hotplate.model.errors import SetupError
from hotplate.model.units import MIB, format_size

LARGEST_FILE = 16 * MIB

MOST_EXPANDED = 2_000_000
"""Keys and values, with each counted again wherever an alias or `defaults` repeats it."""
MOST_EXPANDED_TEXT = 256 * MIB

_MOST_WRITTEN = 500_000
_LONGEST_LIST = 100_000
_DEEPEST = 32
_NULLS = {"", "~", "null", "Null", "NULL"}
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Node(Struct, frozen=True, gc=False):
    file: Path
    line: int
    value: "str | list[Node] | dict[str, Field]"
    is_null: bool = False
    count: int = 1
    """Of the keys and values in it, with aliases expanded."""
    size: int = 0
    """Of their text."""

    def error(self, message: str) -> SetupError:
        return SetupError(f"{self.file}:{self.line}: {message}")


def check_expansion(node: Node, count: int, size: int, by: str) -> None:
    if count > MOST_EXPANDED or size > MOST_EXPANDED_TEXT:
        raise node.error(
            f"with what {by}, the file has over {MOST_EXPANDED:,} keys and values or "
            f"{format_size(MOST_EXPANDED_TEXT)} of text; keep large shared data in a file "
            "beside the code"
        )


class Field(Struct, frozen=True, gc=False):
    key: Node
    node: Node


def read_document(file: Path, warnings: list[str]) -> Node:
    with file.open("rb") as stream:
        data = stream.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise SetupError(f"{file} is over the limit of {format_size(LARGEST_FILE)}")
    text = _decode(file, data, warnings)
    try:
        return _Builder(file, yaml.parse(text, _Loader)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"{file}:{line}: this is not valid YAML: {error.problem}"
        if error.context and error.context_mark and error.context_mark.line + 1 != line:
            message += f" ({error.context} from line {error.context_mark.line + 1})"
        if "\t" in (content := "".join(text.split("\n")[line - 1 : line])):
            message += "; indent with spaces, not tabs"
        elif ": *" in content or ": @" in content:
            message += "; quote a value that begins with * or @"
        elif "nesting depth" in message:  # the parser looks ahead, and has a limit of its own
            message += f"; the limit is {_DEEPEST} levels"
        raise SetupError(message) from None
    except yaml.YAMLError as error:
        raise SetupError(f"{file}: this is not valid YAML: {str(error).splitlines()[0]}") from None


def _decode(file: Path, data: bytes, warnings: list[str]) -> str:
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        warnings.append(f"{file}:{line}: this is not UTF-8, so it was read as Windows-1252")
        return data.decode("cp1252", "replace")


class _Builder:
    def __init__(self, file: Path, events: Iterator[yaml.Event]) -> None:
        self._file = file
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._written = self._count = self._size = 0

    def document(self) -> Node:
        documents = [
            self._node(next(self._events), 0)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        documents = [each for each in documents if not each.is_null]
        if len(documents) > 1:
            raise documents[1].error("a second YAML document begins here; there can be only one")
        return documents[0] if documents else Node(self._file, 1, "", is_null=True)

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        line = event.start_mark.line + 1 if event.start_mark else 1
        if depth > _DEEPEST:
            raise self._error(line, f"this is nested too deeply: the limit is {_DEEPEST} levels")
        self._written += 1
        if self._written > _MOST_WRITTEN:
            message = f"the file has over {_MOST_WRITTEN:,} keys and values"
            raise self._error(line, f"{message}; keep large data in a file beside the code")
        if isinstance(event, yaml.AliasEvent):
            return self._repeat(event.anchor or "", line)
        if (tag := getattr(event, "tag", None)) and not tag.startswith("tag:yaml.org,2002:"):
            raise self._error(line, f"YAML reads {tag} as a tag; quote it if it is text")
        count, size = self._count, self._size
        self._count += 1
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            is_null = not event.style and event.value in _NULLS
            node = Node(self._file, line, event.value, is_null, 1, len(event.value))
        else:
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._items(depth, line) if is_list else self._fields(depth)
            node = Node(self._file, line, value, False, self._count - count, self._size - size)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _error(self, line: int, message: str) -> SetupError:
        return Node(self._file, line, "").error(message)

    def _repeat(self, anchor: str, line: int) -> Node:
        if (node := self._anchors.get(anchor)) is None:
            raise self._error(line, f"there is no anchor for *{anchor}; quote it if it is text")
        self._count += node.count
        self._size += node.size
        check_expansion(Node(self._file, line, ""), self._count, self._size, "its aliases repeat")
        return node

    def _items(self, depth: int, line: int) -> list[Node]:
        items = list(itertools.islice(self._children(depth), _LONGEST_LIST + 1))
        if len(items) > _LONGEST_LIST:
            message = f"this list has over {_LONGEST_LIST:,} items"
            raise self._error(line, f"{message}; keep large data in a file beside the code")
        return items

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _fields(self, depth: int) -> dict[str, Field]:
        own: dict[str, Field] = {}
        inherited: list[dict[str, Field]] = []
        children = self._children(depth)
        for key, node in zip(children, children, strict=True):
            if not isinstance(key.value, str):
                raise key.error("a key must be plain text")
            if key.value == "<<":
                for part in node.value if isinstance(node.value, list) else [node]:
                    if not isinstance(part.value, dict):
                        raise key.error("<< takes a mapping, or a list of them")
                    inherited.append(part.value)
            elif first := own.get(key.value):
                raise key.error(f"{key.value!r} is set already, on line {first.key.line}")
            else:
                own[key.value] = Field(key, node)
        merged: dict[str, Field] = {}
        for fields in reversed(inherited):  # so that the first wins
            merged |= fields
        return merged | own
