"""A pod's init container: it copies the bundle in, derives the pod's secret, and may fetch code.

Only this container mounts the installation's key, so a function can learn no secret but its own.
"""

from __future__ import annotations

import os
import shutil

from ..handshake import derive


def main(target: str, key_file: str, pod_uid: str, *fetch: str) -> None:
    """`fetch` is the folder that holds a command's input, and then the command."""
    os.umask(0o022)
    if described := os.environ.get("HOTPLATE_MOUNTS"):
        from .mounts import prepare  # here, since every pod of a pool waits for this module

        prepare(described)
    bundle = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    for folder, _, names in os.walk(bundle):
        copy = os.path.join(target, os.path.relpath(folder, bundle))
        os.makedirs(copy, exist_ok=True)
        for name in names:
            shutil.copyfile(f"{folder}/{name}", f"{copy}/{name}")
            os.chmod(f"{copy}/{name}", 0o755)
    with open(key_file) as key, open(f"{target}/secret", "w") as secret:
        secret.write(derive(key.read().strip(), pod_uid))
    if fetch:
        from .standalone import read_parts  # here, since every pod of a pool waits for this module

        with open(os.memfd_create("input"), "w+b") as file:
            file.write(read_parts(fetch[0]))
            file.seek(0)
            os.dup2(file.fileno(), 0)
        os.execvp(fetch[1], fetch[1:])
