"""Tells WSGI from ASGI by following a name, through factories and files, to what makes it."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from hotplate.project.bindings import bindings, bound_name, flattened, imported_file


class Interface(Enum):
    WSGI = auto()
    ASGI = auto()


FRAMEWORKS = {
    **dict.fromkeys(
        (
            *("fastapi", "starlette", "quart", "litestar", "falcon.asgi", "django.core.asgi"),
            *("channels.routing", "sanic", "blacksheep", "fasthtml", "socketio.ASGIApp"),
            *("asgiref.wsgi", "a2wsgi.WSGIMiddleware"),
        ),
        Interface.ASGI,
    ),
    **dict.fromkeys(
        (
            *("flask", "falcon", "django.core.wsgi", "bottle", "pyramid", "werkzeug", "apiflask"),
            *("socketio.WSGIApp", "a2wsgi.ASGIMiddleware"),
        ),
        Interface.WSGI,
    ),
}
"""Modules and classes that make apps. The first that fits a name counts."""

_MAX_STEPS = 200

Found = Iterator[Interface]


def interface_of(
    file: Path, attribute: str, statements: Callable[[Path], list[ast.stmt]]
) -> Interface | None:
    """The interface of the app that `attribute` names or makes, if reading can tell."""
    tracer, names = _Tracer(statements), attribute.removesuffix("()").split(".")
    try:
        return next(tracer.name(_Scope(file, statements(file)), names), None)
    except RecursionError:
        return None


@dataclass(frozen=True, slots=True)
class _Scope:
    file: Path
    statements: list[ast.stmt]


@dataclass(slots=True)
class _Tracer:
    """Each method yields the evidence that it finds, the best first."""

    statements: Callable[[Path], list[ast.stmt]]
    seen: set[tuple[ast.stmt, str]] = field(default_factory=set)

    def name(self, scope: _Scope, names: Sequence[str]) -> Found:
        for name, statement in reversed(list(bindings(scope.statements))):
            step = statement, ".".join(names)
            if name in (names[0], "*") and step not in self.seen and len(self.seen) < _MAX_STEPS:
                self.seen.add(step)
                yield from self._statement(scope, statement, names, name)

    def _statement(
        self, scope: _Scope, statement: ast.stmt, names: Sequence[str], bound: str
    ) -> Found:
        match statement:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                yield from self._value(scope, value)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from self._function(scope, statement)
            case ast.ClassDef(body=body, bases=bases):
                yield from self.name(_Scope(scope.file, scope.statements + body), ["__call__"])
                for base in bases:
                    yield from self._value(scope, base)
            case ast.ImportFrom(names=aliases, module=module, level=level):
                own = next(each.name for each in aliases if bound_name(each) == bound)
                path = [*filter(None, (module or "").split(".")), names[0] if own == "*" else own]
                if own != "*" or imported_file(scope.file, module or "", level):
                    yield from self._import(scope.file, [*path, *names[1:]], level)
            case ast.Import(names=aliases):
                alias = next(each for each in aliases if bound_name(each) == bound)
                path = alias.name.split(".") if alias.asname else [bound]
                yield from self._import(scope.file, [*path, *names[1:]], 0)

    def _function(self, scope: _Scope, function: ast.FunctionDef | ast.AsyncFunctionDef) -> Found:
        parameters = [each.arg for each in function.args.args if each.arg != "self"]
        if isinstance(function, ast.AsyncFunctionDef) and len(parameters) == 3:
            yield Interface.ASGI
        elif len(parameters) == 2 and parameters[0].lstrip("_").startswith("env"):
            yield Interface.WSGI
        inner = _Scope(scope.file, scope.statements + function.body)
        returned = [each.value for each in flattened(function.body) if isinstance(each, ast.Return)]
        for value in filter(None, (*returned, function.returns)):
            yield from self._value(inner, value)

    def _value(self, scope: _Scope, value: ast.expr) -> Found:
        names: list[str] = []
        while isinstance(value, ast.Attribute):
            names.insert(0, value.attr)
            value = value.value
        if isinstance(value, ast.Name):
            yield from self.name(scope, [value.id, *names])
        elif isinstance(value, ast.Call):
            # A middleware that is not known has the interface of the app that it is given.
            wrapped = [
                *value.args[:1],
                *(each.value for each in value.keywords if each.arg == "app"),
            ]
            for each in (value.func, *wrapped):
                yield from self._value(scope, each)

    def _import(self, importer: Path, path: list[str], level: int) -> Found:
        dotted = f"{'.' * level}{'.'.join(path)}."
        yield from (kind for name, kind in FRAMEWORKS.items() if dotted.startswith(f"{name}."))
        for length in reversed(range(0 if level else 1, len(path))):
            if file := imported_file(importer, ".".join(path[:length]), level):
                yield from self.name(_Scope(file, self.statements(file)), path[length:])
