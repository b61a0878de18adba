"""Reads YAML text, and remembers where each value and each comment stands."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from .values import Declined, Opaque, Quoted, Raw, plain

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DEEPEST = 100
_STRING_TAG = "tag:yaml.org,2002:str"
_MOST_FROM_ALIASES = 10_000
_GETS_QUOTES = re.compile(r"[\n\U00010000-\U0010ffff]"), re.compile(r"[:?\n\U00010000-\U0010ffff]")
"""What makes Go quote a string as it writes a resource, in block style and in flow style."""
_COMMENT = re.compile(r"#.*")
_LINE_COMMENT = re.compile(r"[ \t]+#.*")


@dataclass(slots=True, eq=False)
class Node:
    kind: type
    """`dict`, `list`, or `str` for a scalar or an alias."""
    start: int
    end: int
    column: int
    anchor: str | None = None
    style: str | None = None
    """A scalar's quote, `|` or `>`."""
    is_flow: bool = False
    children: list["Node"] = field(default_factory=list)
    """A list's elements, or a map's keys and values in turn."""
    value: Any = None
    """A scalar's value, or an `Opaque` for a node of any kind."""

    def entries(self) -> list[tuple["Node", "Node"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Document:
    def __init__(self, text: str) -> None:
        """Raises `yaml.YAMLError`, `ValueError` unless there is one document, and `Declined`."""
        self.text = text
        self.anchors: list[Node] = []
        self.aliases: list[Node] = []
        self._named: dict[str, Node] = {}
        self._leaves: list[tuple[int, int]] = []
        # With each collection itself, so that its id is not used again.
        self._nodes: dict[int, tuple[Node, Any]] = {}
        kinds = (yaml.NodeEvent, yaml.CollectionEndEvent)
        events = (each for each in yaml.parse(text, _LOADER) if isinstance(each, kinds))
        roots = [self._compose(first, events, 0) for first in events]
        if len(roots) != 1:
            raise ValueError(f"it has {len(roots)} documents")
        self.root = roots[0]
        self.value = read(self.root, self._nodes)

    def node_at(self, holder: Any, key: Any) -> Node | None:
        """The node under a key or an index of a collection in `value`, unless it is new."""
        node, _ = self._nodes.get(id(holder), (None, None))
        if node and node.kind is dict:
            return next((value for name, value in node.entries() if name.value == key), None)
        return node.children[key] if node and key < len(node.children) else None

    def line_comment(self, node: Node | None) -> str:
        """The comment after a node on its line, with the space before it."""
        found = node and _LINE_COMMENT.match(self.text, node.end)
        return found[0] if found else ""

    def comments(self, node: Node | None) -> list[str]:
        """The comments within a node, and those between it and the scalars on either side."""
        if node is None or "#" not in self.text:
            return []
        leaves = self._leaves
        first, last = (bisect_left(leaves, (each,)) for each in (node.start, node.end))
        ends = [leaves[first - 1][1] if first else 0, *(end for _, end in leaves[first:last])]
        starts = [*(start for start, _ in leaves[first : last + 1]), len(self.text)]
        gaps = zip(ends, starts, strict=False)
        return [each for gap in gaps for each in _COMMENT.findall(self.text, *gap)]

    def _compose(self, event: Any, events: Iterator[Any], depth: int) -> Node:
        mark = event.start_mark
        node = Node(str, mark.index, event.end_mark.index, mark.column)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._named:
                raise ValueError(f"the alias *{event.anchor} has no anchor")
            node.value = Opaque(f"the alias *{event.anchor}", self._named[str(event.anchor)])
            self.aliases.append(node)
            return node
        if event.anchor:
            node.anchor, self._named[event.anchor] = event.anchor, node
            self.anchors.append(node)
        if isinstance(event, yaml.ScalarEvent):
            node.style = event.style
            node.value = Quoted(event.value) if event.style or event.tag else plain(event.value)
            # The first line of a block scalar may have a comment.
            is_block = event.style in ("|", ">")
            start = self.text.find("\n", node.start) if is_block else node.start
            self._leaves.append((start, node.end))
        else:
            self._fill(node, event, events, depth)
        if event.tag and (event.tag != _STRING_TAG or node.kind is not str):
            node.value = Opaque(f"a value with the tag {event.tag}")
        return node

    def _fill(self, node: Node, first: Any, events: Iterator[Any], depth: int) -> None:
        if depth > _DEEPEST:
            raise Declined(f"the YAML is over {_DEEPEST} levels deep")
        node.kind = dict if isinstance(first, yaml.MappingStartEvent) else list
        node.is_flow = bool(first.flow_style)
        for event in events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            node.children.append(child := self._compose(event, events, depth + 1))
            if type(child.value) in (str, Raw):
                if node.is_flow and not child.value:
                    raise Declined("the real function makes a missing value in braces a string")
                if _GETS_QUOTES[node.is_flow].search(child.value):
                    child.value = Quoted(child.value)
        last: Any = event
        node.end = last.end_mark.index if node.is_flow else node.children[-1].end
        if node.kind is dict:
            keys = [each.value for each in node.children[::2]]
            if not all(isinstance(each, str) for each in keys):
                node.value = Opaque("a map with a key that is not a simple scalar")
            elif len(set(keys)) < len(keys):
                node.value = Opaque("a map that has a key twice")


def read(node: Node, seen: dict[int, tuple[Node, Any]] | None = None) -> Any:
    """A new copy of a node's value, in which `<<` is a key like any other."""
    if node.value is not None:
        return node.value
    value: Any
    if node.kind is dict:
        value = {key.value: read(each, seen) for key, each in node.entries()}
    else:
        value = [read(each, seen) for each in node.children]
    if seen is not None:
        seen[id(value)] = node, value
    return value


def expand(value: Any) -> Any:
    """A copy with its aliases and merge keys resolved, as Go decodes it. Raises `Declined`."""
    left = _MOST_FROM_ALIASES

    def visit(value: Any, within: tuple[Node, ...]) -> Any:
        nonlocal left
        left -= bool(within)
        if left < 0:
            raise Declined(f"aliases stand for over {_MOST_FROM_ALIASES} values")
        if isinstance(value, Opaque):
            if value.anchor is None or value.anchor in within:
                raise Declined(f"it would have to read {value.what}")
            return visit(read(value.anchor), (*within, value.anchor))
        if isinstance(value, dict):
            return _merge({key: visit(each, within) for key, each in value.items()})
        return [visit(each, within) for each in value] if isinstance(value, list) else value

    return visit(value, ())


def _merge(mapping: dict[str, Any]) -> dict[str, Any]:
    if "<<" not in mapping:
        return mapping
    is_merge = any(isinstance(key, Raw) and key == "<<" for key in mapping)
    is_first = next(iter(mapping)) == "<<"
    given = mapping.pop("<<")
    sources = given if isinstance(given, list) else [given]
    if not is_merge or not all(isinstance(each, dict) for each in sources):
        raise Declined("a key `<<` is not a merge of maps")
    merged = {key: value for each in reversed(sources) for key, value in each.items()}
    if not is_first and merged.keys() & mapping.keys():
        # Older versions of Go's YAML let the merge override the keys before it.
        raise Declined("a merge key that is not first in its map brings a key that the map has")
    return merged | mapping
