"""A Django project, as Django's own `startproject` makes it."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path


def django_site(folder=""):
    return {f"{folder}{name}": content for name, content in _started().items()}


@functools.cache
def _started():
    with tempfile.TemporaryDirectory() as made:
        subprocess.run([sys.executable, "-m", "django", "startproject", "mysite", made], check=True)
        return {str(path.relative_to(made)): path.read_bytes() for path in Path(made).rglob("*.py")}
