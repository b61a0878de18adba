"""OpenWhisk's Python convention: `main(args)`, in one file or an archive with a `__main__.py`."""

import glob
import importlib
import json
import os
import shutil
import site
import stat
import sys
import tempfile
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

_JSON = {"Content-Type": "application/json"}
_ARCHIVE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "action")

_loaded: list[Callable[[Any], Any]] = []


def handler(request: Any) -> tuple[Any, int, dict[str, str]]:
    given = json.loads(request.body)
    status, reply = _init(given["value"]) if request.path == "/init" else _run(given)
    return reply, status, _JSON


def _init(value: dict[str, Any]) -> tuple[int, Any]:
    if not value.get("code") and not os.path.isdir(_ARCHIVE):
        return 403, {"error": "Missing main/no code to execute."}
    try:
        os.environ.update(value["env"])
        os.chdir(tempfile.mkdtemp())
        _loaded.append(_load(value.get("code"), value["main"]))
    except MemoryError:
        raise
    except Exception as error:
        _print_traceback(error)
        return 502, {"error": f"Cannot start action: {type(error).__name__}: {error}"}
    return 200, {"ok": True}


def _copy_archive() -> None:
    """Copies the unpacked archive to the working folder, since an action may write to its files."""
    shutil.copytree(_ARCHIVE, ".", symlinks=True, copy_function=_copy_file, dirs_exist_ok=True)
    if os.path.isfile("exec"):
        os.replace("exec", "__main__.py")
    # Its own packages come before those that were installed.
    before = list(sys.path)
    for packages in glob.glob("virtualenv/lib/python*/site-packages"):
        site.addsitedir(os.path.abspath(packages))
        os.environ["PATH"] = f"{os.path.abspath('virtualenv/bin')}:{os.environ['PATH']}"
    sys.path.sort(key=before.__contains__)


def _copy_file(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    os.chmod(target, os.stat(source).st_mode | stat.S_IWUSR)


def _load(code: str | None, main: str) -> Callable[[Any], Any]:
    sys.path.insert(0, os.getcwd())
    if code is None:
        _copy_archive()
    else:
        with open("__main__.py", "w", encoding="utf-8") as file:
            file.write(code)
    module_name, _, name = main.rpartition(".")
    if module_name:
        module = importlib.import_module(module_name)
    else:
        # Not as __main__, so that what a script does when it is run stays undone.
        module = sys.modules["main__"] = ModuleType("main__")
        module.__file__ = os.path.abspath("__main__.py")
        with open(module.__file__, "rb") as source:
            exec(compile(source.read(), "__main__.py", "exec"), module.__dict__)
    found: Callable[[Any], Any] = getattr(module, name)
    return found


def _run(given: dict[str, Any]) -> tuple[int, Any]:
    arguments = given.pop("value")
    os.environ.update({f"__OW_{name.upper()}": text for name, text in given.items()})
    try:
        result = _loaded[0](arguments)
    except SystemExit as error:
        os._exit(error.code if isinstance(error.code, int) else 1)
    except MemoryError:
        raise
    except Exception as error:
        _print_traceback(error)
        result = {"error": str(error)}
    if result is not None and not isinstance(result, (dict, list)):
        return 502, {"error": "The action did not return a dictionary or array."}
    try:
        text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        _print_traceback(error)
        return 400, {"error": "command exited"}  # as the image's launcher does
    return 200, text.encode(errors="backslashreplace")  # which is JSON's escape too


def _print_traceback(error: Exception) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
