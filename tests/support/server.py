"""A real `hotplate serve`, and the ways that users talk to one."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil

from tests.support.files import write_files
from tests.support.kubernetes import Namespace
from tests.support.waiting import SLOWDOWN, TIMEOUT, eventually

HOTPLATE = (sys.executable, "-m", "hotplate")

_LIMIT = 100 * SLOWDOWN
_OWN_FRAME = re.compile(r'^ +File ".*(src/hotplate/(?!agent)|aiohttp/web_)', re.MULTILINE)
_QUOTED = re.compile(r"^\S+ (sandbox|call) id=.*\n(    .*\n)*", re.MULTILINE)
"""A function's last output, which may hold a traceback through the same libraries."""


def hotplate(*arguments, stdin=b"", command=HOTPLATE, **more):
    result = subprocess.run(
        [*command, *map(str, arguments)], input=stdin, capture_output=True, timeout=_LIMIT, **more
    )
    result.out = result.stdout.decode(errors="replace")
    result.err = result.stderr.decode(errors="replace")
    return result


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def id(self):
        return self.headers["Hotplate-Id"]

    @property
    def sandbox(self):
        return self.headers["Hotplate-Sandbox"]

    @property
    def error(self):
        return self.status, self.headers["Hotplate-Error"]

    def json(self):
        return json.loads(self.body)


class Server:
    subcommand = "serve"

    def __init__(
        self, folder, files, *flags, env=None, command=HOTPLATE, path="", backend="process", **more
    ):
        self.backend = backend
        flags = ("--backend", backend, *flags)
        self._closing = contextlib.ExitStack()
        if backend == "kubernetes" and "--namespace" not in flags:
            self.namespace = self._closing.enter_context(Namespace())
            flags += self.namespace.flags
        self.project = write_files(folder / "project", files)
        self.state = folder / "state"
        self._log = folder / "server.log"
        ports = ("--port", "0", "--admin-port", "0")
        served = () if path is None else (self.project / path,)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, self.subcommand, *served, "--state-dir", self.state, *ports, *flags],
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
                **more,
            )

    def __enter__(self):
        try:
            eventually(lambda: "state: " in self.log or self.process.poll() is not None, _LIMIT)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.process.kill()
            raise
        announced = json.loads((self.state / "server.json").read_text())
        self.url, self.admin_url = announced["url"], announced["admin_url"]
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            self._closing.close()
        print(self.log[-8000:])
        assert not _OWN_FRAME.search(_QUOTED.sub("", self.log)), "the server logged a traceback"

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def token(self):
        return (self.state / "token").read_text().strip()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def command_lines(self):
        """Of the processes under it. Any of them may end while it is being looked at."""
        lines = []
        for process in self.descendants():
            with contextlib.suppress(psutil.Error):
                ended = process.status() == psutil.STATUS_ZOMBIE
                lines.append(f"{process.name()} <ended>" if ended else " ".join(process.cmdline()))
        return lines

    def connect(self):
        address = urlsplit(self.url)
        return socket.create_connection((address.hostname, address.port), TIMEOUT)

    @contextlib.contextmanager
    def open(self, path, body=None, method=None, headers=None, url=None):
        connection = http.client.HTTPConnection(urlsplit(url or self.url).netloc, timeout=_LIMIT)
        with contextlib.closing(connection):
            method = method or ("GET" if body is None else "POST")
            connection.request(method, path, body, headers or {})
            with connection.getresponse() as response:
                yield response

    def request(self, *arguments, **more):
        with self.open(*arguments, **more) as response:
            return Response(response.status, response.headers, response.read())

    def call(self, target, *arguments, **more):
        return self.request(f"/fn/{target}", *arguments, **more)

    def admin(self, path, **more):
        return self.request(path, url=self.admin_url, **more)

    def ask(self, method, resource, body=None, headers=None):
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        return self.admin(f"/api/v1/{resource}", method=method, body=body, headers=headers)

    def api(self, resource):
        response = self.ask("GET", resource)
        assert response.status == 200, response.body
        return response.json()

    def record(self, call_id):
        return self.api(f"calls/{call_id}")

    def logs_of(self, response):
        return "".join(output["text"] for output in self.record(response.id)["logs"])

    def sandboxes(self, function):
        return [each for each in self.api("sandboxes") if each["function"] == function]

    def running(self, function):
        return sum(each["running"] for each in self.sandboxes(function))

    def cli(self, *arguments, **more):
        return hotplate(*arguments, "--state-dir", self.state, **more)
