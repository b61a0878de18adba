"""Reads YAML into a tree that knows its lines and leaves every scalar as it was typed.

YAML would read `no` as false and `0644` as 420. Here the key decides what its text means.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from hotplate.artifacts.source import decode_text
from hotplate.model.errors import SetupError
from hotplate.model.units import MIB, format_size

LARGEST_FILE = 16 * MIB

_DEEPEST = 32
_NULLS = {"", "~", "null", "Null", "NULL"}
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, slots=True)
class Node:
    file: Path
    line: int
    value: "str | list[Node] | dict[str, Field]"
    is_null: bool = False

    def error(self, message: str) -> SetupError:
        return SetupError(f"{self.file}:{self.line}: {message}")


@dataclass(frozen=True, slots=True)
class Field:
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
        here = Node(self._file, line, "")
        if depth > _DEEPEST:
            raise here.error("this is nested too deeply")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(f"there is no anchor for *{event.anchor}; quote it if it is text")
            return self._anchors[event.anchor]
        if (tag := getattr(event, "tag", None)) and not tag.startswith("tag:yaml.org,2002:"):
            raise here.error(f"YAML reads {tag} as a tag; quote it if it is text")
        if isinstance(event, yaml.ScalarEvent):
            node = Node(self._file, line, event.value, not event.style and event.value in _NULLS)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(self._file, line, list(self._children(depth)))
        else:
            node = Node(self._file, line, self._fields(depth))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _fields(self, depth: int) -> dict[str, Field]:
        own: dict[str, Field] = {}
        merged: dict[str, Field] = {}
        children = self._children(depth)
        for key, node in zip(children, children, strict=True):
            if not isinstance(key.value, str):
                raise key.error("a key must be plain text")
            if key.value == "<<":
                for part in node.value if isinstance(node.value, list) else [node]:
                    if not isinstance(part.value, dict):
                        raise key.error("<< takes a mapping, or a list of them")
                    merged = part.value | merged
            elif first := own.get(key.value):
                raise key.error(f"{key.value!r} is set already, on line {first.key.line}")
            else:
                own[key.value] = Field(key, node)
        return merged | own
