"""Wheels and npm packages made on the spot, so that no test needs a registry."""

import importlib.metadata
import io
import json
import tarfile
import zipfile

from packaging.requirements import Requirement


def wheel(name, version, code):
    """A file's name and its bytes, for a module called `name` with a script of the same name."""
    info = f"{name}-{version}.dist-info"
    return _zip(
        name,
        version,
        {
            f"{name}.py": code,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
            f"{info}/RECORD": "",
        },
    )


def closure(*requirements):
    """These installed distributions, and what they require."""
    found, pending = {}, list(map(Requirement, requirements))
    while pending:
        each = importlib.metadata.distribution(pending.pop().name)
        if each.name not in found:
            found[each.name] = each
            needed = map(Requirement, each.requires or ())
            pending += [r for r in needed if not r.marker or r.marker.evaluate({"extra": ""})]
    return found.values()


def repackaged(*names):
    """Wheels of these installed distributions and of what they require, by path."""
    wheels = {}
    for found in closure(*names):
        kept = [file for file in found.files if file.suffix != ".pyc" and ".." not in file.parts]
        files = {str(f): b"" if f.name == "RECORD" else f.locate().read_bytes() for f in kept}
        name, data = _zip(found.name.lower().replace("-", "_"), found.version, files)
        wheels[f"wheels/{name}"] = data
    return wheels


def npm_package(name, code, **more):
    files = {
        "package.json": json.dumps({"name": name, "version": "1.0.0"} | more),
        "index.js": code,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _zip(name, version, files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return f"{name}-{version}-py3-none-any.whl", buffer.getvalue()
