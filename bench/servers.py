"""Starts and stops the servers that are compared. All of them listen on loopback alone."""

import contextlib
import http.client
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.results import require

BIN = Path(sys.executable).parent
START_TIMEOUT = 120
_RELOADED = "message=reloaded"
_HERE = Path(__file__).parent

Peer = contextlib.AbstractContextManager[int]
"""Runs a server, and gives its port."""

_NGINX = """
daemon off; worker_processes 1; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path {folder}/t; proxy_temp_path {folder}/t; fastcgi_temp_path {folder}/t;
    uwsgi_temp_path {folder}/t; scgi_temp_path {folder}/t;
    upstream echo {{ server 127.0.0.1:{worker}; keepalive 64; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:{port};
        proxy_http_version 1.1; proxy_set_header Connection "";
        location / {{ proxy_pass http://echo; }}
    }}
}}
"""


def image(name: str) -> str:
    return f"{os.environ['LAB_REGISTRY']}/lab/{name}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def request(
    port: int, path: str, body: bytes = b"", host: str = "127.0.0.1"
) -> tuple[float, str, bytes]:
    """One call on a new connection: the seconds that it took, the reply's head, and its body."""
    message = b"POST %b HTTP/1.1\r\nHost: bench\r\nContent-Length: %d\r\n\r\n%b"
    began = time.perf_counter()
    with socket.create_connection((host, port), START_TIMEOUT) as connection:
        connection.sendall(message % (path.encode(), len(body), body))
        with connection.makefile("rb") as received:
            head = b"".join(itertools.takewhile(bytes.strip, received))
            length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
            if length and len(reply := received.read(int(length[1]))) == int(length[1]):
                return time.perf_counter() - began, head.decode(), reply
    raise ConnectionResetError


def status(port: int, path: str, timeout: str = "60s") -> int:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers={"Hotplate-Timeout": timeout})
        return connection.getresponse().status


def first_reply(port: int, path: str = "/") -> bytes:
    give_up = time.monotonic() + START_TIMEOUT
    while True:
        try:
            return request(port, path)[2]
        except ConnectionError:
            require(time.monotonic() < give_up, f"nothing answered on port {port}")
            time.sleep(0.002)


@contextlib.contextmanager
def running(
    command: list[object], log: Path, before: Callable[[], object] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """`before` runs in the new process, ahead of the command."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=before,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


@dataclass(frozen=True)
class Hotplate:
    port: int
    admin_port: int
    pid: int
    state: Path

    def admin(self, path: str) -> str:
        token = (self.state / "token").read_text().strip()
        url = f"http://127.0.0.1:{self.admin_port}{path}"
        asking = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(asking) as response:
            return response.read().decode()

    def sandboxes(self) -> list[dict[str, object]]:
        return json.loads(self.admin("/api/v1/sandboxes"))

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def reload(self) -> None:
        log = self.state.parent / "log"
        before, give_up = log.read_text().count(_RELOADED), time.monotonic() + START_TIMEOUT
        os.kill(self.pid, signal.SIGHUP)
        while log.read_text().count(_RELOADED) == before:
            require(time.monotonic() < give_up, "it never reloaded")
            time.sleep(0.1)

    def until_settled(self) -> None:
        """Waits for starts to end, which would otherwise be measured as part of another case."""
        give_up = time.monotonic() + START_TIMEOUT
        while any(each["state"] in ("starting", "loading") for each in self.sandboxes()):
            require(time.monotonic() < give_up, "a sandbox never started")
            time.sleep(0.2)


@contextlib.contextmanager
def hotplate(
    folder: Path,
    files: dict[str, str],
    config: dict[str, object] | None,
    *flags: str,
    backend: str = "process",
    subcommand: str = "serve",
    may_drop_records: bool = False,
    before: Callable[[], object] | None = None,
) -> Iterator[Hotplate]:
    """With isolation, records and metrics, as users run it."""
    project = folder / "project"
    project.mkdir(parents=True, exist_ok=True)
    (folder / "log").unlink(missing_ok=True)
    for name, text in (
        files | ({} if config is None else {"hotplate.yaml": json.dumps(config)})
    ).items():
        (project / name).write_text(text)
    port, admin_port, state = free_port(), free_port(), folder / "state"
    command = [BIN / "hotplate", subcommand, project, "--require-isolation", "--state-dir", state]
    if backend != "process":
        command += ["--backend", backend, "--python-image", image("python:3.11")]
    with running(
        [*command, "--port", port, "--admin-port", admin_port, *flags], folder / "log", before
    ) as process:
        while "is serving" not in (log := (folder / "log").read_text()):
            require(process.poll() is None, log)
            time.sleep(0.05)
        server = Hotplate(port, admin_port, process.pid, state)
        yield server
        metrics = server.admin("/metrics")
        for dropped in () if may_drop_records else ("shed", "lost"):
            require(f"hotplate_records_{dropped}_total 0.0" in metrics, f"records were {dropped}")


@contextlib.contextmanager
def _listening(command: list[object], log: Path) -> Iterator[int]:
    """Runs a peer on a free port, where it may not be listening yet."""
    port = free_port()
    with running([*command, "--host", "127.0.0.1", "--port", port], log):
        yield port


def functions_framework(source: Path, *flags: str, workers: int = 1) -> Peer:
    command = ["env", f"WORKERS={workers}", BIN / "functions-framework", *flags]
    command += ["--source", source, "--target", "handler"]
    return _listening(command, source.with_suffix(".log"))


def uvicorn(folder: Path, workers: int) -> Peer:
    """Serves `echo_app.py`, with all that an echo can do without turned off."""
    command = [BIN / "uvicorn", "--app-dir", _HERE, "echo_app:app", "--workers", workers]
    command += ["--loop", "uvloop", "--http", "httptools", "--ws", "none", "--lifespan", "off"]
    command += ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--no-date-header"]
    return _listening(command, folder / "uvicorn.log")


def granian(folder: Path, workers: int) -> Peer:
    """Like `uvicorn`."""
    command = [BIN / "granian", "--working-dir", _HERE, "echo_app:app", "--workers", workers]
    command += ["--interface", "asginl", "--loop", "uvloop", "--http", "1", "--no-ws"]
    return _listening(command, folder / "granian.log")


@contextlib.contextmanager
def nginx(folder: Path) -> Iterator[int]:
    port, worker, log = free_port(), free_port(), folder / "nginx.log"
    config = folder / "nginx.conf"
    config.write_text(_NGINX.format(folder=folder, port=port, worker=worker))
    with running([sys.executable, _HERE / "echo_worker.py", worker], log):
        first_reply(worker)
        with running(["nginx", "-e", "stderr", "-c", config], log):
            first_reply(port)
            yield port


@contextlib.contextmanager
def bare_workers(folder: Path, count: int) -> Iterator[int]:
    port = free_port()
    with running([sys.executable, _HERE / "bare_workers.py", port, count], folder / "bare.log"):
        first_reply(port)
        yield port
