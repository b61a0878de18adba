"""A pod's init container: it copies the bundle in, and derives the pod's secret.

Only this container mounts the installation's key, so a function can learn no secret but its own.
"""

from __future__ import annotations

import os
import shutil

from ..handshake import derive


def main(target: str, key_file: str, pod_uid: str) -> None:
    os.umask(0o022)
    bundle = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    for folder, _, names in os.walk(bundle):
        copy = os.path.join(target, os.path.relpath(folder, bundle))
        os.makedirs(copy, exist_ok=True)
        for name in names:
            shutil.copyfile(f"{folder}/{name}", f"{copy}/{name}")
            os.chmod(f"{copy}/{name}", 0o755)
    with open(key_file) as key, open(f"{target}/secret", "w") as secret:
        secret.write(derive(key.read().strip(), pod_uid))
