"""Takeovers under load, each with a long call in flight: `python -m tests.soak.takeovers`.

It exits with 1 if any call was refused or failed. No client sends a request again. curl and wrk
take part if they are installed.
"""

import asyncio
import contextlib
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import click

from tests.support.gate import Gate
from tests.support.server import Server
from tests.support.takeover import Caller, Successor
from tests.support.waiting import TIMEOUT, eventually

OK = "200"
_FILES = {
    "hotplate.yaml": "defaults: {timeout: 120s, concurrency: 8}",
    "long.py": "import time\ndef handler(request): return str(eval(request.text))",
}
_FLAGS = ("--require-functions", "--drain-timeout", "120s")


def _release(number):
    return {"quick.py": f"async def handler(request): return '{number}'"}


@contextlib.contextmanager
def _repeating(work, counts):
    """Runs `work(counts, done)` on a thread for the length of the block."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work, counts, done := threading.Event())
        try:
            yield
        finally:
            done.set()
        running.result()


def _aiohttp(url, headers=None):
    async def call(session, counts, done):
        while not done.is_set():
            try:
                async with session.post(url, data=b"x") as response:  # it would repeat a GET
                    await response.read()
                    counts[str(response.status)] += 1
            except aiohttp.ClientError as error:
                counts[type(error).__name__] += 1
            await asyncio.sleep(0.02)

    async def work(counts, done):
        async with aiohttp.ClientSession(headers=headers) as session:
            await asyncio.gather(*(call(session, counts, done) for _ in range(4)))

    return lambda counts, done: asyncio.run(work(counts, done))


def _curl(url):
    def work(counts, done):
        command = ("curl", "-qs", "--noproxy", "*", "-w", r"%{stderr}%{http_code}\n", *[url] * 5)
        while not done.wait(0.05):
            counts.update(subprocess.run(command, capture_output=True, text=True).stderr.split())

    return work


def _wrk(url):
    def work(counts, done):
        command = ("wrk", "-t1", "-c4", "-d30m", "--timeout", "60s", url)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            done.wait()
            wrk.send_signal(signal.SIGINT)
            report = wrk.communicate()[0]
        failures = re.findall(r"(connect|read|write|timeout|3xx responses):? ([1-9]\d*)", report)
        counts.update({kind: int(count) for kind, count in failures})
        counts[OK] = int(re.search(r"(\d+) requests in", report)[1]) - counts["3xx responses"]

    return work


@contextlib.contextmanager
def _load(server, counts):
    url = f"{server.url}/fn/quick"
    admin = f"{server.admin_url}/api/v1/invoke/quick", {"Authorization": f"Bearer {server.token}"}
    clients = {"aiohttp": _aiohttp(url), "aiohttp, admin port": _aiohttp(*admin)}
    clients |= {n: make(url) for n, make in (("curl", _curl), ("wrk", _wrk)) if shutil.which(n)}
    callers = {
        "http.client": Caller(url, "/fn/quick"),
        "http.client, idle for 3 s": Caller(url, "/fn/quick", pause=3),
        "http.client, no keep-alive": Caller(url, "/fn/quick", keep_alive=False),
    }
    with contextlib.ExitStack() as stack:
        for name, work in clients.items():
            stack.enter_context(_repeating(work, counts.setdefault(name, Counter())))
        for caller in callers.values():
            stack.enter_context(caller)
        yield
    for name, caller in callers.items():
        for (status, _), count in caller.outcomes.items():
            counts.setdefault(name, Counter())[str(status)] += count


def _status(call):
    return type(call.exception()).__name__ if call.exception() else str(call.result().status)


def soak(folder, takeovers, call_seconds):
    """Each client's outcomes, and the seconds that each new server took to begin to serve."""
    counts, calls, taken = {}, [], []
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(folder, _FILES | _release(0), *_FLAGS))]
        threads = stack.enter_context(ThreadPoolExecutor(takeovers))
        eventually(lambda: servers[0].admin("/readyz").status == 200)
        with _load(servers[0], counts):
            for number in range(1, takeovers + 1):
                old = servers[-1]
                # On a busy machine it lasts longer, so that it always spans the takeover.
                gate = stack.enter_context(contextlib.closing(Gate()))
                body = f"time.sleep({call_seconds}) or {gate.wait}"
                calls.append(threads.submit(old.call, "long", body))
                eventually(lambda old=old: old.running("long"))
                began = time.monotonic()
                servers.append(stack.enter_context(Successor(old, _release(number), *_FLAGS)))
                taken.append(time.monotonic() - began)
                eventually(lambda old=old, new=str(number): old.call("quick").text == new)
                gate.open()
            codes = [each.process.wait(TIMEOUT) for each in servers[:-1]]
        counts["the long calls"] = Counter(map(_status, calls))
        counts["old servers' exits"] = Counter(f"exit {code}" if code else OK for code in codes)
    return counts, taken


@click.command(help=__doc__)
@click.option("--takeovers", default=20, show_default=True)
@click.option("--call-seconds", default=10.0, show_default=True)
def main(takeovers, call_seconds):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        counts, taken = soak(Path(folder), takeovers, call_seconds)
    click.echo(f"{takeovers} takeovers, of {min(taken):.1f} to {max(taken):.1f} s each")
    failed = {name: +Counter({**each, OK: 0}) for name, each in counts.items()}
    for name, each in counts.items():
        click.echo(f"{name:<28}{each[OK]:>9} good, failed: {dict(failed[name]) or 0}")
    sys.exit(any(failed.values()))


if __name__ == "__main__":
    main()
