"""Reads the app out of a command like `gunicorn shop:app`, if gunicorn is not installed."""

import contextlib
import os
import re
import shlex
import tomllib
from pathlib import Path

from hotplate.documents.text import read_text
from hotplate.model.errors import SetupError

_PACKAGES = {name: name for name in ("gunicorn", "uvicorn", "hypercorn", "daphne")}
_PACKAGES["waitress-serve"] = "waitress"
_TARGET = re.compile(r"(\w+(?:\.\w+)*)(?::(\w+(?:\(\))?))?")
_LISTS = ("requirements*.txt", "requirements/*.txt", "Pipfile", "poetry.lock", "pylock.toml")


def targets_of_missing_server(folder: Path, argv: tuple[str, ...]) -> list[tuple[str, str]]:
    """What may be the app's module and name, if all that `argv` runs is a server nobody lists."""
    words = list(argv)
    if argv[:2] == ("sh", "-c") and not re.search(r"[;&|`]", argv[2]):
        with contextlib.suppress(ValueError):
            words = shlex.split(argv[2].removeprefix("exec "))
    if not words or words[0] not in _PACKAGES or _is_listed(folder, _PACKAGES[words[0]]):
        return []
    call = "()" if {"--factory", "--call"} & set(words) else ""
    targets = filter(None, map(_TARGET.fullmatch, words[1:]))
    return [(each[1], f"{each[2] or 'application'}{call}") for each in targets]


def _is_listed(folder: Path, package: str) -> bool:
    """Extras and groups do not count, since they are not installed."""
    try:
        files = (file for pattern in _LISTS for file in folder.glob(pattern) if file.is_file())
        texts = [re.sub("#.*", "", read_text(file)) for file in files]
        if os.path.isfile(manifest := folder / "pyproject.toml"):
            document = tomllib.loads(read_text(manifest))
            project, poetry = (
                document.get("project", {}),
                document.get("tool", {}).get("poetry", {}),
            )
            if "dependencies" in project.get("dynamic", ()):
                return True  # only its build backend knows
            texts += (str(each.get("dependencies")) for each in (project, poetry))
    except (SetupError, ValueError, AttributeError, TypeError, RecursionError):
        return True  # finding the packages reports it
    wanted = r"uvicorn|fastapi\[" if package == "uvicorn" else package
    return any(re.search(wanted, text, re.IGNORECASE) for text in texts)
