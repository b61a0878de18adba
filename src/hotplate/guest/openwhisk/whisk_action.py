"""OpenWhisk's Python convention: `main(args)`, in one file or in a zip with a `__main__.py`."""

import base64
import glob
import importlib
import io
import json
import os
import site
import sys
import tempfile
import traceback
import zipfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

_JSON = {"Content-Type": "application/json"}

_loaded: list[Callable[[Any], Any]] = []


def handler(request: Any) -> tuple[Any, int, dict[str, str]]:
    given = json.loads(request.body)
    status, reply = _init(given["value"]) if request.path == "/init" else _run(given)
    return reply, status, _JSON


def _init(value: dict[str, Any]) -> tuple[int, Any]:
    if not value["code"]:
        return 403, {"error": "Missing main/no code to execute."}
    try:
        os.environ.update(value["env"])
        os.chdir(tempfile.mkdtemp())
        _loaded.append(_load(value["code"], value["main"], is_binary=value["binary"]))
    except MemoryError:
        raise
    except Exception as error:
        _print_traceback(error)
        return 502, {"error": f"Cannot start action: {type(error).__name__}: {error}"}
    return 200, {"ok": True}


def _load(code: str, main: str, *, is_binary: bool) -> Callable[[Any], Any]:
    sys.path.insert(0, os.getcwd())
    if is_binary:
        zipfile.ZipFile(io.BytesIO(base64.b64decode(code))).extractall()
        for packages in glob.glob("virtualenv/lib/python*/site-packages"):
            site.addsitedir(os.path.abspath(packages))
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
        if not isinstance(result, (dict, list)):
            return 502, {"error": "The action did not return a dictionary or array."}
        text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
        return 200, text.encode(errors="backslashreplace")  # which is JSON's escape too
    except SystemExit as error:
        os._exit(error.code if isinstance(error.code, int) else 1)
    except MemoryError:
        raise
    except Exception as error:
        _print_traceback(error)
        return 200, {"error": str(error)}


def _print_traceback(error: Exception) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
