"""Decodes the text of users' files, however an editor has saved them.

A byte order mark decides between UTF-8 and UTF-16, and text without one is UTF-8. Nothing is
guessed from the content: on a short file, a statistical guess often picks the wrong script.
"""

import logging
from collections.abc import Callable
from pathlib import Path

import webencodings

from hotplate.model.errors import SetupError
from hotplate.model.units import MIB, format_size

log = logging.getLogger(__name__)

MAX_FILE_SIZE = 16 * MIB

Warn = Callable[[str], object]


def decode_text(data: bytes, errors: str = "strict", unmarked: str = "utf-8") -> str:
    """Decodes `data` as its byte order mark says, or as `unmarked` if it has none.

    Raises `UnicodeDecodeError`, unless `errors` names another of Python's error handlers.
    """
    text: str = webencodings.decode(data, unmarked, errors)[0]
    return text


def read_text(file: Path, warn: Warn = log.warning, max_size: int | None = MAX_FILE_SIZE) -> str:
    """Reads a document. One that is not Unicode is read as Windows-1252, with a warning.

    Raises `SetupError` if the file cannot be read, or is over `max_size` bytes.
    """
    try:
        with file.open("rb") as stream:
            data = stream.read(max_size and max_size + 1)
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    if max_size and len(data) > max_size:
        raise SetupError(f"{file} is over the limit of {format_size(max_size)}")
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        content = error.object  # which is without the mark
        line = content.count(b"\n", 0, error.start) + 1
        warn(f"{file}:{line}: this is not UTF-8, so it was read as Windows-1252")
        return decode_text(content, "replace", "windows-1252")
