"""A project whose requirement is not pinned, and an index for it that a test can take away."""

import contextlib
import json
import os

from tests.support.package_index import package_index
from tests.support.packages import wheel

HANDLER = """
import greeting, os
def handler(request):
    made = open("made.txt").read() if os.path.exists("made.txt") else ""
    return eval(request.text) if request.text else [greeting.VERSION, made]
"""
BUILD = ["python3", "-c", "import secrets; open('made.txt', 'w').write(secrets.token_hex())"]
"""Its output differs each time that it runs."""


def project(requirements="greeting", **settings):
    config = {"environments": {"python": {"pool_size": 0}}, "functions": {"f": settings}}
    return {"hotplate.yaml": json.dumps(config), "f.py": HANDLER, "requirements.txt": requirements}


class Index(contextlib.ExitStack):
    """It begins with version 1 of `greeting`. `env` leads a server to it."""

    def __init__(self, backend="process"):
        super().__init__()
        self._wheels = {}
        self.publish(1)
        host = "127.0.0.1" if backend == "process" else os.environ["LAB_HOST_IP"]
        self.url = self.enter_context(package_index(self._wheels, host=host))
        self.env = {"UV_DEFAULT_INDEX": self.url}

    def publish(self, version):
        code = f"VERSION = {version}\ndef main(): print(VERSION)"
        self._wheels.update([wheel("greeting", f"{version}.0", code)])


def installs(*servers):
    return sum(each.log.count("installing requirements.txt\n") for each in servers)


def runs(step, *servers):
    return sum(each.log.count(f"{step}:f runs `") for each in servers)
