"""Puts a function's files, and links to its code, where it expects to find them."""

from __future__ import annotations

import os
from typing import Any


def write_files(settings: dict[str, Any]) -> None:
    if folder := settings["link_code_in"]:
        _make(folder)
        for name in os.listdir(settings["code"]):
            os.symlink(f"{settings['code']}/{name}", f"{folder}/{name}")
    for path, content in settings["files"].items():
        _make(os.path.dirname(path))
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o750), "wb") as file:
            file.write(content.encode("latin-1"))


def _make(folder: str) -> None:
    # A process's writable folders are links into its /tmp, which lead nowhere at first.
    os.makedirs(os.path.realpath(folder), exist_ok=True)
