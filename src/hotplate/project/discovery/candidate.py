"""A web app that a project seems to hold, and the hotplate.yaml that would serve it."""

from dataclasses import dataclass
from pathlib import PurePosixPath

import yaml

from hotplate.model.function import Handler
from hotplate.project.sections import Settings

TOP = PurePosixPath()


@dataclass(frozen=True, slots=True)
class Candidate:
    label: str
    """What a message calls it."""
    settings: Settings
    folder: PurePosixPath = TOP
    """The part of the project that it stands for."""
    is_declared: bool = False
    """Whether the project itself says that this is its app."""

    def covers(self, other: "Candidate") -> bool:
        return other.folder.is_relative_to(self.folder)


def as_config(functions: dict[str, Settings]) -> str:
    """A hotplate.yaml to copy, set off from the message around it."""
    lines = ["functions:"]
    for name, settings in functions.items():
        lines += [f"  {name}:", *(f"    {as_line(key, value)}" for key, value in settings.items())]
    return "\n\n" + "\n".join(lines) + "\n"


def as_line(key: str, value: object) -> str:
    """One setting, as one line of YAML."""
    plain = str(value) if isinstance(value, Handler) else value
    if isinstance(plain, tuple | dict):
        return f"{key}: {_dump(plain, default_flow_style=True)}"
    return _dump({key: plain})


def _dump(value: object, default_flow_style: bool = False) -> str:
    text: str = yaml.safe_dump(
        value, default_flow_style=default_flow_style, width=2**30, allow_unicode=True
    )
    return text.strip()
