"""Makes YAML text say something new by changing only what differs.

Comments, order, quoting and layout are kept because they are never written again.
"""

import json
import re
import sys
from difflib import SequenceMatcher
from typing import Any

import yaml

from .values import Raw, dig, parse, plain, read, same, spell, typed

_BARE = re.compile(r"[\w/$(][\w./@+=$() :,-]*(?<![ :])")
_TYPED_IN_YAML_1_1 = re.compile(r"y|n|yes|no|on|off|[0-9][0-9_:.T Z+-]*", re.IGNORECASE)
_UNPRINTABLE = re.compile(
    "[^\t\n -~\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010ffff]"
)
_ITEM_DEPTH = 2

Edit = tuple[int, int, str]


def rewrite(text: str, root: yaml.Node, new: Any) -> str:
    """`text`, edited to say `new`. `root` was composed from `text`."""
    # An edit to an anchor changes its aliases too. So check, and then write out more of it.
    for deepest in (sys.maxsize, _ITEM_DEPTH):
        editor = _Editor(text, deepest)
        if editor.patch(root, new, 0):
            try:
                if same(parse(edited := editor.result()), new):
                    return edited
            except yaml.YAMLError:
                continue
    return _flow(new) + "\n" if getattr(root, "flow_style", False) else _block(new, 0)


class _Editor:
    def __init__(self, text: str, deepest: int) -> None:
        self._text, self._deepest = text, deepest
        self._edits: list[Edit] = []

    def result(self) -> str:
        parts, position = [], 0
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2]):
            parts += [self._text[position:start], new]
            position = max(position, end)
        return "".join([*parts, self._text[position:]])

    def patch(self, node: Any, new: Any, depth: int, *, in_flow: bool = False) -> bool:
        """Edits a node in place. False means that its parent has to write the whole entry."""
        old = read(node)
        if same(old, new):
            return True
        if depth >= self._deepest:
            return False
        if in_flow or getattr(node, "flow_style", False):
            return self._patch_flow(node, old, new, depth, may_refuse=not in_flow and depth > 0)
        if isinstance(old, dict) and isinstance(new, dict) and old.keys() & new.keys():
            self._patch_mapping(node, new, depth)
        elif isinstance(old, list) and isinstance(new, list) and new:
            self._patch_sequence(node, old, new, depth)
        elif isinstance(node, yaml.ScalarNode) and node.style not in ("|", ">") and _is_short(new):
            if node.start_mark.index == node.end_mark.index:
                return False
            self._replace(node, _scalar(new, node.style))
        else:
            return False
        return True

    def _patch_flow(self, node: Any, old: Any, new: Any, depth: int, *, may_refuse: bool) -> bool:
        if isinstance(old, dict) and isinstance(new, dict) and old and old.keys() <= new.keys():
            added = "".join(f", {_flow(key)}: {_flow(new[key])}" for key in new if key not in old)
            pairs = [(value, new[key.value]) for key, value in node.value]
            end = node.value[-1][1].end_mark.index
        elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            added, pairs, end = "", list(zip(node.value, new, strict=True)), 0
        elif may_refuse and not old and new:
            return False  # `{}` and `[]` say nothing of the style that is wanted
        else:
            self._replace(node, _flow(new))
            return True
        for child, value in pairs:
            if not self.patch(child, value, depth + 1, in_flow=True):
                self._replace(child, _flow(value))
        self._edits.append((end, end, added))
        return True

    def _patch_mapping(self, node: Any, new: dict[Any, Any], depth: int) -> None:
        column, entries = node.value[0][0].start_mark.column, node.value
        first_kept = next(key for key, _ in entries if key.value in new)
        # The first key may share its line with a dash, which has to stay.
        self._edits.append((entries[0][0].start_mark.index, first_kept.start_mark.index, ""))
        for key, value in entries:
            start, end = key.start_mark.index, self._end_of_line(value)
            if start < first_kept.start_mark.index:
                continue
            if key.value not in new:
                self._edits.append((start - column, end, ""))
            elif not self.patch(value, new[key.value], depth + 1):
                entry = _block({key.value: new[key.value]}, column)
                self._edits.append((start, end, entry[column:]))
        known, end = {key.value for key, _ in entries}, self._end_of_line(node)
        if added := {key: value for key, value in new.items() if key not in known}:
            self._edits.append((end, end, _block(added, column)))

    def _patch_sequence(self, node: Any, old: list[Any], new: list[Any], depth: int) -> None:
        dashes = [self._dash(each) for each in node.value]
        column = dashes[0] - self._text.rfind("\n", 0, dashes[0]) - 1
        ends = [self._end_of_line(each) for each in node.value]
        matcher = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), False)
        for _, first, last, new_first, new_last in matcher.get_opcodes():
            paired = min(last - first, new_last - new_first)
            for index in range(first, last):
                value = new[new_first + index - first] if index < first + paired else None
                if index >= first + paired:
                    self._edits.append((dashes[index] - column, ends[index], ""))
                elif not self.patch(node.value[index], value, depth + 1):
                    item = _block([value], column)
                    self._edits.append((dashes[index], ends[index], item[column:]))
            if added := new[new_first + paired : new_last]:
                place = ends[last - 1] if last else dashes[0] - column
                self._edits.append((place, place, _block(added, column)))

    def _replace(self, node: Any, text: str) -> None:
        self._edits.append((node.start_mark.index, node.end_mark.index, text))

    def _dash(self, item: Any) -> int:
        """Where the dash of a list's item is. Comments may lie between the two."""
        position = item.start_mark.index
        while True:
            start = self._text.rfind("\n", 0, position) + 1
            line = self._text[start:position].partition("#")[0]
            if "-" in line or not start:
                return start + line.rfind("-")
            position = start - 1

    def _end_of_line(self, node: Any) -> int:
        """Where the node's last line ends. A collection's own mark lies past any comments."""
        while not isinstance(node, yaml.ScalarNode) and not node.flow_style:
            last = node.value[-1]
            # An alias has the marks of its anchor, which came earlier.
            is_entry = isinstance(node, yaml.MappingNode)
            node = max(last, key=lambda each: each.end_mark.index) if is_entry else last
        end: int = node.end_mark.index
        return end if self._text[end - 1] == "\n" else self._text.find("\n", end) + 1


def _identity(value: Any) -> str:
    """What stays the same when an item is edited."""
    names = [dig(value, "kind"), dig(value, "metadata", "name"), dig(value, "name")]
    if any(names):
        return repr(names)
    return type(value).__name__ if isinstance(value, dict | list) else repr(typed(value))


def _is_short(value: Any) -> bool:
    return not isinstance(value, dict | list) and "\n" not in str(value)


def _scalar(value: Any, style: str | None = None) -> str:
    if isinstance(value, Raw) or not isinstance(value, str):
        return spell(value)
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
        entries = (f"{_quoted(str(key))}: {_flow(each)}" for key, each in value.items())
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
    for key, each in value.items():
        if isinstance(each, dict | list) and each:
            rest = "\n" + _block(each, column + 2 * isinstance(each, dict))
        else:
            rest = " " + _leaf(each, column)
        lines.append(f"{margin}{_scalar(str(key))}:{rest}")
    return "".join(lines)


def _leaf(value: Any, column: int) -> str:
    if isinstance(value, dict | list):
        return _flow(value) + "\n"
    is_literal = not _is_short(value) and value[0] not in " \t\n" and not value.endswith("\n\n")
    if not is_literal or _UNPRINTABLE.search(value):
        return _scalar(value) + "\n"
    margin = " " * (column + 2)
    lines = (line and margin + line for line in value.removesuffix("\n").split("\n"))
    return ("|\n" if value.endswith("\n") else "|-\n") + "\n".join(lines) + "\n"
