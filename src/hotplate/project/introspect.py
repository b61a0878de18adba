"""What a Python file defines, found by reading it. The server never imports a function's code."""

import ast
import re
import warnings
from pathlib import Path

from hotplate.project.bindings import bindings, imported_file
from hotplate.project.interfaces import FRAMEWORKS, Interface, interface_of

_MAX_HOPS = 5
_ASGI_IMPORTS = re.compile(
    rb"^\s*(from|import)\s+(fastapi|starlette|quart|litestar|falcon\.asgi|django\.core\.asgi)\b",
    re.M,
)
_WEB_IMPORTS = re.compile(
    rf"^\s*(from|import)\s+({'|'.join(map(re.escape, FRAMEWORKS))})\b".encode(), re.M
)
_EXPORTS_A_HANDLER = re.compile(
    rb"exports\.handler\s*="
    rb"|export\s+(async\s+)?(function\s*\*?|const|let|var)\s*handler\b"
    rb"|(export|export\s+default|exports\s*=)\s*\{[^}]*\bhandler\b"
)


def exports_a_handler(script: Path) -> bool:
    """Whether a JavaScript file seems to export a `handler`. It is searched, not parsed."""
    return bool(_EXPORTS_A_HANDLER.search(script.read_bytes()))


class ModuleInfo:
    """The top-level names of one Python file, and the statements that bind them."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.syntax_error = ""
        self._path = path
        self._data = data
        self.statements: list[ast.stmt] = []
        self._bindings: dict[str, ast.stmt] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                self.statements = ast.parse(data).body
            self._bindings = {
                name: statement
                for name, statement in bindings(self.statements)
                if not isinstance(statement, ast.ClassDef | ast.Import)
            }
        except SyntaxError as error:
            self.syntax_error = f"{path}:{error.lineno or 1}: {error.msg}"
        except (ValueError, RecursionError, MemoryError) as error:
            self.syntax_error = f"{path}: {error}"

    def defines(self, name: str) -> bool:
        if not self.syntax_error:
            return name in self._bindings
        # A broken function is still a function: its calls should say what is wrong with it.
        pattern = rf"^\W*((async\s+)?def\s+{name}\b|{name}\s*=|from\s.*import.*\b{name}\b)"
        return bool(re.search(pattern, self._data.decode(errors="ignore").replace("\0", ""), re.M))

    def needs_arguments(self, name: str) -> bool:
        if not isinstance(function := self._bindings.get(name), ast.FunctionDef):
            return False
        given = function.args
        positional = len(given.posonlyargs) + len(given.args)
        return positional > len(given.defaults) or None in given.kw_defaults

    def factory_of(self, name: str) -> str:
        """The callable whose result `name` is, as in `handler = StreamHandler()`, if any."""
        match self._bindings.get(name):
            case ast.Assign(value=ast.Call() as call) | ast.AnnAssign(value=ast.Call() as call):
                return ast.unparse(call.func)
        return ""

    def load_warning(self, attribute: str) -> str:
        """Why loading `attribute` from this file would fail, where that is plain to see."""
        name = attribute.removesuffix("()").partition(".")[0]
        may_define_it = name.encode() in self._data or re.search(rb"import\s*\*", self._data)
        if self.syntax_error or may_define_it:
            return self.syntax_error
        return f"{self._path} has nothing called {name!r}"

    def is_asgi(self, name: str, modules: "ModuleCache") -> bool:
        if self.is_async(name, modules) or _ASGI_IMPORTS.search(self._data):
            return True
        return self.interface(name, modules) is Interface.ASGI

    def is_web_app(self, name: str, modules: "ModuleCache") -> bool:
        """Whether `name` is not, say, a Celery or a Typer app."""
        return bool(self.interface(name, modules) or _WEB_IMPORTS.search(self._data))

    def any_web_app(self, modules: "ModuleCache") -> str | None:
        """The name of a web app, whatever it is called."""
        names = (name for name in self._bindings if self.factory_of(name))
        parts = ("Router", "Blueprint")
        whole = (name for name in names if not self.factory_of(name).endswith(parts))
        return next((name for name in whole if self.interface(name, modules)), None)

    def interface(self, name: str, modules: "ModuleCache") -> Interface | None:
        return interface_of(self._path, name, modules.statements)

    def imported_files(self) -> set[Path]:
        """The project's own files that this one imports at its top level."""
        modules: list[tuple[str, int]] = []
        for _, statement in bindings(self.statements):
            match statement:
                case ast.Import(names=names):
                    modules += ((each.name, 0) for each in names)
                case ast.ImportFrom(module=module, names=names, level=level):
                    inner = (f"{module or ''}.{each.name}".lstrip(".") for each in names)
                    modules += ((each, level) for each in (module or "", *inner))
        files = (imported_file(self._path, *each) for each in set(modules))
        return {file for file in files if file and file != self._path}

    def is_async(self, name: str, modules: "ModuleCache", hops: int = _MAX_HOPS) -> bool:
        match self._bindings.get(name):
            case ast.AsyncFunctionDef():
                return True
            case ast.Assign(value=ast.Name(id=other)) if hops:
                return self.is_async(other, modules, hops - 1)
            case ast.ImportFrom(module=str(module), names=names) if hops:
                original = next(each.name for each in names if (each.asname or each.name) == name)
                base = self._path.parent.joinpath(*module.split("."))
                for path in (base.with_suffix(".py"), base / "__init__.py"):
                    if path.is_file():
                        return modules[path].is_async(original, modules, hops - 1)
        return False


class ModuleCache(dict[Path, ModuleInfo]):
    """Parses each file once, however many functions it serves."""

    def __missing__(self, path: Path) -> ModuleInfo:
        self[path] = ModuleInfo(path, path.read_bytes())
        return self[path]

    def statements(self, path: Path) -> list[ast.stmt]:
        try:
            return self[path].statements
        except OSError:
            return []
