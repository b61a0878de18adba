"""`breakpoint()` gives pdb's prompt under `hotplate run` on a terminal, and a message elsewhere."""

import contextlib
import os
import select
import subprocess
import time

import pytest

from tests.support.files import write_files
from tests.support.server import HOTPLATE, hotplate
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.waiting import TIMEOUT

FILES = {
    "hotplate.yaml": """
        defaults: {timeout: 500ms}
        functions:
          sync: {handler: "stops.py:handler"}
          threads: {handler: "stops.py:handler", concurrency: 4}
          async: {handler: "stops.py:in_a_coroutine"}
          wsgi: {app: "stops.py:wsgi"}
          asgi: {app: "stops.py:asgi"}
          importing: {}
          hangs: {handler: "stops.py:hangs"}
    """,
    "stops.py": """
        import asyncio, pdb, threading

        def handler(request):
            words = ["before"]
            breakpoint()
            return words[-1]

        async def in_a_coroutine(request):
            return handler(request)

        def wsgi(environ, start_response):
            start_response("200 OK", [])
            return [handler(None).encode()]

        async def asgi(scope, receive, send):
            if scope["type"] == "http":
                text = await asyncio.to_thread(handler, None)
                await send({"type": "http.response.start", "status": 200})
                await send({"type": "http.response.body", "body": text.encode()})

        def hangs(request):
            handler(request)
            threading.Event().wait()
    """,
    "importing.py": "words = ['before']\nimport pdb; pdb.set_trace()\ndef handler(request): return words[-1]",
}


class Run:
    """`hotplate run`, with a terminal for all but the reply."""

    def __init__(self, *arguments, stdin=None):
        self.terminal, theirs = os.openpty()
        self.process = subprocess.Popen(
            [*HOTPLATE, "run", *arguments],
            stdin=stdin or theirs,
            stdout=subprocess.PIPE,
            stderr=theirs,
        )
        os.close(theirs)

    def until(self, text):
        shown = b""
        while text.encode() not in shown:
            assert select.select([self.terminal], [], [], 3 * TIMEOUT)[0], shown
            try:
                shown += os.read(self.terminal, 4096)
            except OSError:
                pytest.fail(f"it ended after {shown}")
        return shown.decode()

    def type(self, line, until="(Pdb) "):
        os.write(self.terminal, f"{line}\n".encode())
        return self.until(until)

    def close(self):
        self.process.terminate()
        self.process.communicate(timeout=TIMEOUT)
        os.close(self.terminal)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("breakpoint"), FILES)


def change_the_reply(run):
    run.until("(Pdb) ")
    assert "'BEFORE'" in run.type("p words[0].upper()")
    run.type("words.append('après')")
    run.type("continue", until="continue")
    assert (run.process.stdout.read().decode(), run.process.wait(TIMEOUT)) == ("après", 0)


@pytest.mark.parametrize("name", ["sync", "threads", "async", "wsgi", "asgi", "importing"])
@pytest.mark.thorough("sync", "threads", "wsgi", "importing")
def test_the_prompt_reads_and_changes_variables(project, name):
    with contextlib.closing(Run(project, name)) as run:
        change_the_reply(run)


@pytest.mark.parametrize("backend", [on(CONTAINER_BACKENDS[0])])
def test_a_container_has_the_prompt_too(project, backend):
    with contextlib.closing(Run(project, "sync", "--backend", backend)) as run:
        change_the_reply(run)


def test_the_timeout_waits_for_the_prompt_even_if_the_body_is_piped_in(project):
    with contextlib.closing(Run(project, "hangs", stdin=subprocess.DEVNULL)) as run:
        run.until("(Pdb) ")
        time.sleep(0.7)  # for the timeout to pass
        assert "['before']" in run.type("words")
        run.type("continue", until="Error: timeout")


@pytest.mark.parametrize("line", ["quit", "\x04"], ids=["quit", "end"])
@pytest.mark.thorough("quit", "end")
def test_quitting_says_so(project, line):
    with contextlib.closing(Run(project, "sync")) as run:
        run.until("(Pdb) ")
        run.type(line, until="the debugger was told to quit")


@pytest.mark.parametrize("name", ["sync"])
@pytest.mark.thorough("sync")
def test_with_no_terminal_the_call_goes_on(project, name):
    done = hotplate("run", project, name)
    assert (done.returncode, done.out) == (0, "before")
    assert "is skipped: there is a prompt only under `hotplate run`, on a terminal" in done.err
