"""What to tell somebody whose project has nothing that can be served as it is."""

import contextlib
import re
import shlex
import tomllib
from pathlib import Path

from hotplate.documents.text import read_text
from hotplate.model.errors import SetupError
from hotplate.model.function import App, Handler
from hotplate.model.language import NODE, PYTHON, TYPESCRIPT_SUFFIXES
from hotplate.project.discovery.apps import DEEPEST, FILE_NAMES, AppFinder
from hotplate.project.discovery.candidate import as_config
from hotplate.project.sections import Settings

_LOOKED_FOR = f"""hotplate looked for:
  - `handler` in each Python, JavaScript or TypeScript file at the top of the folder
  - a `web:` line in a Procfile
  - a `start` script in a package.json
  - `[tool.fastapi] entrypoint` in a pyproject.toml
  - Django's manage.py, and FLASK_APP in .flaskenv
  - `app`, `application` or `create_app`, down to {DEEPEST} folders deep, in files named
    {", ".join(FILE_NAMES)} or __init__.py"""
_LOOKED_FOR_IN_A_FILE = (
    "hotplate looked for `handler`; in Python for `app`, `application` and `create_app` too; "
    "and in JavaScript for `.listen(`."
)
_STREAMLIT = re.compile(rb"^\s*(import|from)\s+streamlit\b", re.MULTILINE)
_STREAMLIT_NAMES = ("streamlit_app.py", "app.py", "main.py", "Home.py", "Hello.py")
_GO_MAIN = re.compile(rb"^package main\b.*^func main\(", re.MULTILINE | re.DOTALL)
_PORT = re.compile(rb'(?:"(?:[\d.]*|localhost|\[::\]):|\(\(\s*"[\d.]+",\s*|\d\],\s*)(\d{4,5})\b')
_MAX_FILES = 200

Advice = tuple[str, Settings]
"""What a project seems to be, and the settings for it."""


def nothing_found(finder: AppFinder, script: Path | None) -> str:
    """Where hotplate looked, and the hotplate.yaml to write."""
    names = [script.name] if script else [str(path) for path in finder.files]
    advice = None if script else _go(finder.folder, names) or _cargo(finder.folder, names)
    advice = advice or _streamlit(finder.folder, names) or _other(finder, names)
    kind, settings = advice
    name = "hello" if "handler" in settings else "app"
    config = as_config({name: settings if "handler" in settings else settings | {"route": "/"}})
    return (
        f"{script or finder.folder} has no function. "
        f"{_LOOKED_FOR_IN_A_FILE if script else _LOOKED_FOR}\n"
        f"{kind} write this in {finder.folder / 'hotplate.yaml'}:{config}"
    )


def _streamlit(folder: Path, names: list[str]) -> Advice | None:
    scripts = [name for name in names if name.endswith(".py")][:_MAX_FILES]
    scripts.sort(key=lambda name: Path(name).name not in _STREAMLIT_NAMES)
    for name in scripts:
        if _STREAMLIT.search((folder / name).read_bytes()):
            # The name is an argument, so that the shell does not read it.
            line = 'exec streamlit run "$0" --server.port $PORT --server.address 127.0.0.1'
            command = "sh", "-c", f"{line} --server.headless true", name
            settings = {"command": command, "port": "auto", "memory": "1Gi"}
            return "This looks like a Streamlit app. To serve it,", settings
    return None


def _go(folder: Path, names: list[str]) -> Advice | None:
    if "go.mod" not in names:
        return None
    sources = _sources(folder, [name for name in names if not name.endswith("_test.go")], ".go")
    mains = [Path(name).parent for name, text in sources.items() if _GO_MAIN.search(text)]
    package = f"./{mains[0]}" if mains and mains[0].parts else "."
    program = "server.bin" if (folder / "server").is_dir() else "server"
    build = shlex.join(["go", "build", "-o", program, package])
    return _compiled("Go", build, f"./{program}", sources)


def _cargo(folder: Path, names: list[str]) -> Advice | None:
    if "Cargo.toml" not in names:
        return None
    program = "NAME"
    with contextlib.suppress(SetupError, ValueError, LookupError, TypeError, AttributeError):
        manifest = tomllib.loads(read_text(folder / "Cargo.toml"))
        package, binaries = manifest["package"], manifest.get("bin")
        program = package.get("default-run") or (binaries[0] if binaries else package)["name"]
    sources = _sources(folder, names, ".rs")
    return _compiled("Rust", "cargo build --release", f"./target/release/{program}", sources)


def _sources(folder: Path, names: list[str], suffix: str) -> dict[str, bytes]:
    chosen = [name for name in names if name.endswith(suffix)][:_MAX_FILES]
    return {name: (folder / name).read_bytes() for name in chosen}


def _compiled(language: str, build: str, program: str, sources: dict[str, bytes]) -> Advice:
    text = b"\n".join(sources.values())
    fixed = None if b'"PORT"' in text else _PORT.search(text)
    port = fixed[1].decode() if fixed else "auto"
    where = f"port {port}" if fixed else "the port in $PORT"
    settings = {"build": build, "command": (program,), "port": int(port) if fixed else port}
    return f"This looks like a {language} project. To serve one that listens on {where},", settings


def _other(finder: AppFinder, names: list[str]) -> Advice:
    scripts = [name for name in names if name.endswith(PYTHON.suffixes)][:_MAX_FILES]
    for name in scripts:
        module = finder.modules[finder.folder / name]
        if attribute := module.any_web_app(finder.modules):
            return "To serve the app that it has elsewhere,", {"app": App(name, attribute)}
    node_scripts = [name for name in names if name.endswith(NODE.suffixes)][:_MAX_FILES]
    for name in node_scripts:
        if b".listen(" in (finder.folder / name).read_bytes():
            program = "tsx" if name.endswith(TYPESCRIPT_SUFFIXES) else NODE.programs[0]
            needs = ", add tsx to its dependencies and" if program == "tsx" else ","
            settings = {"command": (program, f"./{name}"), "port": "auto"}
            return f"To run its server, which must listen on $PORT{needs}", settings
    handler = Handler(next(iter(scripts + node_scripts), "hello.py"), "FUNCTION")
    others = "`app: FILE:NAME` for WSGI or ASGI, or `command` and `port` for any server"
    return f"Use {others}. For a plain function,", {"handler": handler}
