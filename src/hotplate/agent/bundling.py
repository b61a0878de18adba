"""Makes the portable bundle: this interpreter, cut down to what the agent needs.

It has its own loader and libraries, so it runs in any Linux image of the same architecture, as
`ld.so --library-path lib bin/python`. Nothing in it is patched, and it needs no variable.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import re
import shutil
import struct
import subprocess
import sys

LOADER = "ld.so"

# The standard library does without these, and OpenSSL alone would double the size.
_LEFT_OUT = ("ssl", "_ssl", "_hashlib", "bz2", "_bz2", "lzma", "_lzma", "compression")
_IMPORTED_LATE = (
    *("ast", "copy", "encodings.ascii", "encodings.idna", "encodings.latin_1", "grp", "pwd"),
    *("encodings.unicode_escape", "encodings.raw_unicode_escape", "unicodedata", "warnings"),
    *("array", "_colorize", "_opcode"),
)
_ROOTS = (".container.init", ".container.install", ".container.worker", ".egress.container")
_LISTED = re.compile(r"^\s*(\S+) => (/\S+)", re.MULTILINE)


def main(target: str, path: str = "", *modules: str) -> None:
    """Makes the bundle. Run it in a fresh interpreter, since it takes every imported module.

    With `modules`, which are found on `path`, the bundle is for those and not for the agent.
    """
    os.umask(0o022)
    sys.modules.update(dict.fromkeys(_LEFT_OUT))  # type: ignore[arg-type]
    sys.path += filter(None, path.split(os.pathsep))
    for name in modules or _ROOTS:
        importlib.import_module(name, __package__)
    for name in _IMPORTED_LATE:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    python = os.path.realpath(sys.executable)
    extensions = _copy_modules(target)
    _copy_stripped(python, f"{target}/bin/python")
    _copy_stripped(loader(), f"{target}/{LOADER}")
    for name, path in libraries_of([python, *extensions]).items():
        _copy_stripped(path, f"{target}/lib/{name}")
    if not modules:
        _copy_agent(f"{target}/agent")


def loader() -> str:
    with open("/proc/self/maps") as maps:
        found = re.search(r"(/\S*/ld-[^/\s]*)$", maps.read(), re.MULTILINE)
    if not found:
        raise OSError("this Python is not linked dynamically")
    return found[1]


def libraries_of(programs: list[str]) -> dict[str, str]:
    """The paths of the programs' shared libraries, by the names that the loader looks for."""
    libraries: dict[str, str] = {}
    for program in programs:
        listing = subprocess.run([loader(), "--list", program], capture_output=True, check=False)
        libraries.update(_LISTED.findall(os.fsdecode(listing.stdout)))
    return {name: path for name, path in libraries.items() if "/" not in name}


def _copy_modules(target: str) -> list[str]:
    """Copies the imported modules, and returns the extension modules among them."""
    copy = f"{target}/{sys.platlibdir}/{os.path.basename(os.path.dirname(os.__file__))}"
    os.makedirs(f"{copy}/lib-dynload")
    extensions = []
    for name, module in list(sys.modules.items()):
        place, path = name.replace(".", "/"), getattr(module, "__file__", None) or ""
        if path.endswith(".so"):
            extensions.append(path)
            folder = os.path.dirname(place) or "lib-dynload"
            _copy_stripped(path, f"{copy}/{folder}/{os.path.basename(path)}")
        elif module:
            # By its name, since a module may have put another in its place.
            for root, file in itertools.product(sys.path, (f"{place}/__init__.py", f"{place}.py")):
                if os.path.exists(f"{root}/{file}"):
                    _compile(f"{root}/{file}", f"{copy}/{file}c", optimize=2)
                    break
    return extensions


def _copy_agent(target: str) -> None:
    """Copies the agent with its source, because an image's own Python runs it too."""
    source = os.path.dirname(__file__)
    for folder, _, names in os.walk(source):
        for name in names:
            if name.endswith((".py", "js")):
                copy = os.path.normpath(f"{target}/{os.path.relpath(folder, source)}/{name}")
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                shutil.copyfile(f"{folder}/{name}", copy)
                if name.endswith(".py"):
                    _compile(copy, None, optimize=0)


def _compile(source: str, target: str | None, *, optimize: int) -> None:
    import py_compile

    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(source, target, os.path.basename(source), True, optimize, unchecked)


def _copy_stripped(source: str, target: str) -> None:
    """Leaves out what no segment of the ELF file loads: symbols and debugging data."""
    with open(source, "rb") as file:
        data = bytearray(file.read())
    if data[:6] == b"\x7fELF\x02\x01":  # 64 bits, little-endian
        table = struct.unpack_from("<Q", data, 0x20)[0]
        size, count = struct.unpack_from("<HH", data, 0x36)
        segments = (struct.unpack_from("<8xQ16xQ", data, table + size * n) for n in range(count))
        del data[max(table + size * count, *map(sum, segments)) :]
        data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)  # it has no sections now
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with open(os.open(target, os.O_WRONLY | os.O_CREAT, 0o755), "wb") as file:
        file.write(data)
