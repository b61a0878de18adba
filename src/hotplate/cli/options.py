"""Options and value types that several commands share."""

import os
import re
import stat
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import click

from hotplate.model.units import GIB, MIB, above_zero, parse_duration, parse_go_duration, parse_size

F = TypeVar("F", bound=Callable[..., Any])

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_LEFT_IN_URLS = "/%:@!$&'()*+,;=?"


class Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(
        self, name: str, parse: Callable[[str], object], units: Mapping[str, int] | None = None
    ) -> None:
        """`parse` raises `ValueError`. `units`, from the largest, are for spelling defaults."""
        self.name = name
        self._units = units or {}
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)

    def spell(self, value: Any) -> str:
        """Writes a parsed value as a person would, in the largest unit that divides it."""
        for unit, size in self._units.items():
            if value % size == 0:
                return f"{int(value // size)}{unit}"
        return str(value)


def _label(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise ValueError("use up to 63 lower-case letters, digits and hyphens")
    return text


_TIME_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
LABEL = Parsed("name", _label)
SIZE = Parsed("size", lambda text: above_zero(parse_size(text)), {"Gi": GIB, "Mi": MIB})
DURATION = Parsed("duration", lambda text: above_zero(parse_duration(text)), _TIME_UNITS)
GO_DURATION = Parsed("duration", parse_go_duration, _TIME_UNITS)
PORT = click.IntRange(0, 65535)
PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def setting(flag: str, **attributes: Any) -> Callable[[F], F]:
    """An option that can also be set as a variable."""
    variable = "HOTPLATE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_default=True, **attributes)


def group(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

request_options = group(
    click.option("-d", "--data", help="The body, or @FILE. By default, whatever is piped in."),
    click.option("-X", "--method", help="By default POST with a body, and GET without."),
    click.option("-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'"),
    click.option("--path", "target", default="/", help="The path and query, like '/a?b=c'."),
)


@dataclass(frozen=True, slots=True)
class RequestOptions:
    method: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    body: bytes

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "RequestOptions":
        """Takes what `request_options` gave out of `options`."""
        data, method, headers, target = map(options.pop, ("data", "method", "headers", "target"))
        if method and not _TOKEN.fullmatch(method):
            raise click.BadParameter(f"{method!r} is not a method", param_hint="--method")
        pairs = [_header(header) for header in headers]
        body = _body(data)
        path, _, query = quote(os.fsencode(target), _LEFT_IN_URLS).partition("?")
        method = method or ("POST" if body or data is not None else "GET")
        return cls(method.upper(), "/" + path.removeprefix("/"), query, pairs, body)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon or not _TOKEN.fullmatch(name) or re.search(r"[\r\n]", value):
        raise click.BadParameter(f"{text!r} is not like 'Name: value'", param_hint="--header")
    return name, value.strip()


def _body(data: str | None) -> bytes:
    if data is None:
        is_piped = sys.stdin and not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)
        return sys.stdin.buffer.read() if is_piped else b""
    if not data.startswith("@"):
        return os.fsencode(data)
    try:
        return sys.stdin.buffer.read() if data == "@-" else Path(data[1:]).read_bytes()
    except OSError as error:
        message = f"cannot read {data[1:]}: {error.strerror}"
        raise click.BadParameter(message, param_hint="--data") from None
