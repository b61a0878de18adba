"""Makes YAML text say something new by changing only what differs.

Comments, order, quoting and layout are kept because they are never written again.
"""

import json
import re
from difflib import SequenceMatcher
from typing import Any

import yaml

from .document import Document, Node, read
from .values import Raw, plain, readable, same, spell, typed

_BARE = re.compile(r"[\w/$(][\w./@+=$() :,-]*(?<![ :])")
_TYPED_IN_YAML_1_1 = re.compile(r"y|n|yes|no|on|off|[0-9][0-9_:.T Z+-]*", re.IGNORECASE)
_UNPRINTABLE = re.compile(
    "[^\t\n -~\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010ffff]"
)

Edit = tuple[int, int, str]


def rewrite(document: Document, new: Any) -> Document:
    """The document, edited to say `new`, or else written afresh. Raises `Declined`."""
    editor = _Editor(document.text)
    if editor.patch(document.root, new):
        try:
            if same((edited := Document(editor.result())).value, new):
                return edited
        except (yaml.YAMLError, ValueError):
            pass
    return Document(_flow(new) + "\n" if document.root.is_flow else _block(new, 0))


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._edits: list[Edit] = []

    def result(self) -> str:
        parts, position = [], 0
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2]):
            parts += [self._text[position:start], new]
            position = max(position, end)
        return "".join([*parts, self._text[position:]])

    def patch(self, node: Node, new: Any, *, in_flow: bool = False) -> bool:
        """Edits a node in place. False means that its parent has to write the whole entry."""
        old = read(node)
        if same(old, new):
            return True
        if in_flow or node.is_flow:
            return self._patch_flow(node, old, new, may_refuse=not in_flow)
        if isinstance(old, dict) and isinstance(new, dict) and old.keys() & new.keys():
            self._patch_mapping(node, new)
        elif isinstance(old, list) and isinstance(new, list) and new:
            self._patch_sequence(node, old, new)
        elif node.kind is str and node.style not in ("|", ">") and _is_short(new):
            if node.start == node.end:
                return False
            self._replace(node, _scalar(new, node.style))
        else:
            return False
        return True

    def _patch_flow(self, node: Node, old: Any, new: Any, *, may_refuse: bool) -> bool:
        if isinstance(old, dict) and isinstance(new, dict) and old and old.keys() <= new.keys():
            added = "".join(f", {_flow(key)}: {_flow(new[key])}" for key in new if key not in old)
            pairs = [(value, new[key.value]) for key, value in node.entries()]
            end = node.children[-1].end
            self._patch_keys(node, new)
        elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            added, pairs, end = "", list(zip(node.children, new, strict=True)), 0
        elif may_refuse and not old and new:
            return False  # `{}` and `[]` say nothing of the style that is wanted
        else:
            self._replace(node, _flow(new))
            return True
        for child, value in pairs:
            self.patch(child, value, in_flow=True)
        self._edits.append((end, end, added))
        return True

    def _patch_keys(self, node: Node, new: dict[str, Any]) -> None:
        """Quotes a key such as `on` that has become a string, or the reverse."""
        keys = {key: key for key in new}
        for key in node.children[::2]:
            if not same(key.value, wanted := keys.get(key.value, key.value)):
                self._replace(key, _flow(wanted))

    def _patch_mapping(self, node: Node, new: dict[str, Any]) -> None:
        column, entries = node.children[0].column, node.entries()
        first_kept = next(key for key, _ in entries if key.value in new)
        # The first key may share its line with a dash, which has to stay.
        self._edits.append((entries[0][0].start, first_kept.start, ""))
        self._patch_keys(node, new)
        for key, value in entries:
            if key.start < first_kept.start:
                continue
            if key.value not in new:
                self._edits.append((key.start - column, self._end_of_line(value), ""))
            elif not self.patch(value, new[key.value]):
                rest = _after_key(new[key.value], column)
                self._edits.append((key.end, self._end_of_line(value), rest))
        known, end = {key.value for key, _ in entries}, self._end_of_line(node)
        if added := {key: value for key, value in new.items() if key not in known}:
            self._edits.append((end, end, _block(added, column)))

    def _patch_sequence(self, node: Node, old: list[Any], new: list[Any]) -> None:
        dashes = [self._dash(each) for each in node.children]
        column = dashes[0] - self._text.rfind("\n", 0, dashes[0]) - 1
        ends = [self._end_of_line(each) for each in node.children]
        for first, last, new_first, new_last in _runs(old, new):
            paired = min(last - first, new_last - new_first)
            for index in range(first, last):
                value = new[new_first + index - first] if index < first + paired else None
                if index >= first + paired:
                    self._edits.append((dashes[index] - column, ends[index], ""))
                elif not self.patch(node.children[index], value):
                    item = _block([value], column)
                    self._edits.append((dashes[index], ends[index], item[column:]))
            if added := new[new_first + paired : new_last]:
                place = ends[last - 1] if last else dashes[0] - column
                self._edits.append((place, place, _block(added, column)))

    def _replace(self, node: Node, text: str) -> None:
        self._edits.append((node.start, node.end, text))

    def _dash(self, item: Node) -> int:
        """Where the dash of a list's item is. Comments may lie between the two."""
        position = item.start
        while True:
            start = self._text.rfind("\n", 0, position) + 1
            line = self._text[start:position].partition("#")[0]
            if "-" in line or not start:
                return start + line.rfind("-")
            position = start - 1

    def _end_of_line(self, node: Node) -> int:
        return self._text.find("\n", node.end - 1) + 1


def _runs(old: list[Any], new: list[Any]) -> list[tuple[int, int, int, int]]:
    """Ranges of the old list, each with the range of the new one that takes its place."""
    if len(old) == len(new):
        return [(0, len(old), 0, len(new))]
    matcher = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), False)
    return [each[1:] for each in matcher.get_opcodes()]


def _identity(value: Any) -> str:
    """What stays the same when an item is edited."""
    if isinstance(value, dict):
        metadata = value.get("metadata")
        return repr(
            [value.get("kind"), (metadata if type(metadata) is dict else value).get("name")]
        )
    return "list" if isinstance(value, list) else repr(typed(value))


def _is_short(value: Any) -> bool:
    return not isinstance(value, dict | list) and "\n" not in str(value)


def _scalar(value: Any, style: str | None = None) -> str:
    if isinstance(value, Raw) or not isinstance(value, str):
        return spell(readable(value))
    if style == "'" and "\n" not in value and not _UNPRINTABLE.search(value):
        return "'" + value.replace("'", "''") + "'"
    is_bare = _BARE.fullmatch(value) and ": " not in value and not isinstance(plain(value), Raw)
    if is_bare and not style and not _TYPED_IN_YAML_1_1.fullmatch(value):
        return value
    return _quoted(value)


def _quoted(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def _flow(value: Any) -> str:
    """A value in flow style, which is JSON too."""
    if isinstance(value, dict):
        entries = (f"{_flow(key)}: {_flow(each)}" for key, each in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return _scalar(value, '"')


def _block(value: Any, column: int) -> str:
    """A collection that is not empty, as whole lines in block style."""
    margin, lines = " " * column, []
    if isinstance(value, list):
        for each in value:
            is_nested = isinstance(each, dict | list) and each
            rest = _block(each, column + 2)[column + 2 :] if is_nested else _leaf(each, column)
            lines.append(f"{margin}- {rest}")
        return "".join(lines)
    return "".join(margin + _scalar(key) + _after_key(each, column) for key, each in value.items())


def _after_key(value: Any, column: int) -> str:
    if isinstance(value, dict | list) and value:
        return ":\n" + _block(value, column + 2 * isinstance(value, dict))
    return ": " + _leaf(value, column)


def _leaf(value: Any, column: int) -> str:
    if isinstance(value, dict | list):
        return _flow(value) + "\n"
    is_literal = not _is_short(value) and value[0] not in " \t\n" and not value.endswith("\n\n")
    if not is_literal or _UNPRINTABLE.search(value):
        return _scalar(value) + "\n"
    margin = " " * (column + 2)
    lines = (line and margin + line for line in value.removesuffix("\n").split("\n"))
    return ("|\n" if value.endswith("\n") else "|-\n") + "\n".join(lines) + "\n"
