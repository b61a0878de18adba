"""Says in one line what to install, when a command needs an extra."""

import importlib.util

from hotplate.model.errors import SetupError


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise SetupError(f"this needs an extra; {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    return f"in hotplate's folder, run: pip install '.[{extra}]'"
