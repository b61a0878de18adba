"""Reads a dialect's environment variables, and keeps track of those that nothing reads."""

import itertools
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from hotplate.fronts.openwhisk.dialects import Dialect
from hotplate.model.errors import SetupError
from hotplate.model.units import parse_duration

T = TypeVar("T")

_WHISK = "CONFIG_whisk_"
_WHOLE_CONFIGS = ("OPENWHISK_CONFIG", "OPENWHISK_ENCODED_CONFIG", "INVOKER_OPTS")
"""Apache's invoker takes any of its settings through these too."""


class Variables:
    """A dialect's environment variables, by our names for them. `overrides` are from flags."""

    def __init__(
        self, dialect: Dialect, given: Mapping[str, str], overrides: Mapping[str, str]
    ) -> None:
        self.dialect, self._given, self._overrides = dialect, given, overrides
        self._read = set(dialect.variables.values())

    def text(self, name: str, default: str = "") -> str:
        given = self._value(self.dialect.variables.get(name, "")).strip()
        return self._overrides.get(name) or given or self.dialect.defaults.get(name, default)

    def parsed(self, name: str, parse: Callable[[str], T], default: str = "") -> T:
        """Raises `SetupError`."""
        try:
            return parse(self.text(name, default))
        except ValueError as error:
            raise SetupError(f"{self.dialect.variables.get(name, name)}: {error}") from None

    def listed(self, name: str) -> list[str]:
        """The values of NAME_0, NAME_1 and so on."""
        stem = self.dialect.variables.get(name, "")
        numbered = (self._value(f"{stem}_{number}") for number in itertools.count())
        return list(itertools.takewhile(bool, numbered))

    def whisk(self, name: str, parse: Callable[[str], T]) -> T | None:
        """Apache's CONFIG_whisk_NAME, if it is set. Raises `SetupError`."""
        text = self._value(_WHISK + name).strip() if self.dialect.is_hocon else ""
        try:
            return parse(text) if text else None
        except ValueError as error:
            raise SetupError(f"{_WHISK}{name}: {error}") from None

    def whisk_names(self, stem: str) -> list[str]:
        """The endings of the variables that begin with CONFIG_whisk_STEM."""
        stem = _WHISK + stem
        return [name.removeprefix(stem) for name in self._given if name.startswith(stem)]

    def seconds(self, name: str, default: str = "") -> float:
        """Raises `SetupError`."""
        unit = "ms" if self.dialect.is_hocon and self.text(name, default).isdecimal() else ""
        return self.parsed(name, lambda text: parse_duration(text + unit), default)

    def unread(self) -> list[str]:
        """The invoker's variables that nothing has read. Ask after the settings have been read."""
        stems = (self.dialect.prefix, *(_WHOLE_CONFIGS if self.dialect.is_hocon else ()))
        meant = (name for name in self._given if name.startswith(stems))
        return sorted(name for name in meant if self._given[name] and name not in self._read)

    def _value(self, variable: str) -> str:
        self._read.add(variable)
        value = self._given.get(variable, "")
        refers = self.dialect.is_hocon and variable.startswith("CONFIG_") and value.startswith("$")
        return (self._given.get(value[1:]) or value) if refers else value


def whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)
