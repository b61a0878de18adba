"""Decides which of a snapshot's files answers a request, and whether the caller has it already.

A snapshot never changes, so a folder is listed once. A request's path is then only looked up in
that listing: it never reaches the file system, and a miss waits for no disk.
"""

import contextlib
import hashlib
import mimetypes
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from hotplate.model.web import StaticFolder


class _File(NamedTuple):
    path: str
    etag: str


Node = _File | dict[str, "Node"]
"""A file, or a folder's entries by name."""
Listing = list[tuple[list[str], Node]]
"""What is served at each prefix, which is given as its segments."""

_INDEX = "index.html"
_ENCODINGS = {"br": ".br", "gzip": ".gz"}
_TYPES = {
    # Python's own table, so that no machine's /etc/mime.types changes an answer.
    **mimetypes.MimeTypes().types_map[True],
    **dict.fromkeys((".js", ".mjs", ".cjs"), "text/javascript"),
    **{f".{kind}": f"font/{kind}" for kind in ("otf", "ttf", "woff", "woff2")},
    ".gz": "application/gzip",
    ".map": "application/json",
    ".md": "text/markdown",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".webp": "image/webp",
}


@dataclass(frozen=True, slots=True)
class StaticFile:
    path: str
    etag: str
    content_type: str
    encoding: str
    is_index: bool
    """Whether a folder was asked for."""


def list_folders(
    snapshot: str, folders: Iterable[StaticFolder], mounted: Iterable[str] = ()
) -> Listing:
    """Reads the disk. A folder that is missing, or is a link out of the snapshot, is left out.

    So are the `mounted` paths, where the function sees other files than the snapshot's.
    """
    listing: Listing = []
    hidden = {os.path.realpath(os.path.join(snapshot, each)) for each in mounted}
    for folder in folders:
        root = os.path.realpath(os.path.join(snapshot, folder.path))
        if Path(root).is_relative_to(os.path.realpath(snapshot)) and (node := _list(root, hidden)):
            listing.append((folder.prefix.split("/"), node))
    return listing


def _list(root: str, hidden: set[str]) -> Node | None:
    if os.path.isfile(root):
        return _hash(root)
    nodes: dict[str, Node] = {}
    links: list[tuple[dict[str, Node], os.DirEntry[str]]] = []
    unread = [root] if os.path.isdir(root) else []
    while unread:
        entries = nodes.setdefault(folder := unread.pop(), {})
        assert isinstance(entries, dict)
        for entry in _visible_entries(folder):
            if entry.path in hidden:
                continue
            if entry.is_symlink():
                links.append((entries, entry))
            elif entry.is_dir():
                entries[entry.name] = nodes[entry.path] = {}
                unread.append(entry.path)
            elif entry.is_file() and (file := _hash(entry.path)):
                entries[entry.name] = nodes[entry.path] = file
    for entries, link in links:
        if target := nodes.get(os.path.realpath(link.path)):
            entries[link.name] = target
    return nodes.get(root)


def _hash(path: str) -> _File | None:
    """Tags a file by its content, since the time of a copy or a hard link says nothing of that."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return _File(path, f'"{hashlib.file_digest(file, "sha256").hexdigest()[:32]}"')
    return None


def _visible_entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return [e for e in os.scandir(folder) if e.name[0] != "." or e.name == ".well-known"]
    except FileNotFoundError:  # its snapshot has just been replaced
        return []


def find_file(listing: Listing, raw_path: str, accept_encoding: str) -> StaticFile | None:
    segments = [unquote(each, errors="surrogateescape") for each in raw_path.split("/")]
    for prefix, node in listing:
        is_below = segments[: len(prefix)] == prefix
        if is_below and (file := _descend(node, segments[len(prefix) :], accept_encoding)):
            return file
    return None


def _descend(node: Node | None, names: list[str], accept_encoding: str) -> StaticFile | None:
    siblings: dict[str, Node] = {}
    name = node.path if isinstance(node, _File) else ""
    is_index = names[-1:] == [""]
    for name in [*names[:-1], _INDEX] if is_index else names:
        if not isinstance(node, dict):
            return None
        siblings, node = node, node.get(name)
    if isinstance(node, dict) and not is_index:
        return _descend(node, [""], accept_encoding)
    if not isinstance(node, _File):
        return None
    kind = _TYPES.get(os.path.splitext(name)[1].lower(), "application/octet-stream")
    kind += "; charset=utf-8" if kind.startswith("text/") else ""
    for encoding, suffix in _ENCODINGS.items():
        copy = siblings.get(name + suffix)
        if isinstance(copy, _File) and _accepts(accept_encoding, encoding):
            return StaticFile(*copy, kind, encoding, is_index)
    return StaticFile(*node, kind, "", is_index)


def _accepts(accept_encoding: str, encoding: str) -> bool:
    offers = accept_encoding.lower().replace(" ", "").split(",")
    return any(re.fullmatch(rf"{encoding}(;q=(1|0\.0*[1-9]).*)?", offer) for offer in offers)


def conditional_status(etag: str, headers: Mapping[str, str]) -> int | None:
    """The status for a request whose condition says not to send the file."""
    if "If-Match" in headers and not {etag, "*"} & _tags(headers["If-Match"]):
        return 412
    return 304 if {etag, f"W/{etag}", "*"} & _tags(headers.get("If-None-Match", "")) else None


def wanted_range(etag: str, headers: Mapping[str, str]) -> str | None:
    """The Range header, if it is one range of this very file. Any other gets the whole file."""
    wanted = headers.get("Range", "")
    is_single = re.fullmatch(r"bytes=[0-9]{0,19}-[0-9]{0,19}", wanted)
    return wanted if is_single and headers.get("If-Range", etag) == etag else None


def _tags(header: str) -> set[str]:
    return {each.strip() for each in header.split(",")}
