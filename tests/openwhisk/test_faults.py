"""Faults of the invoker's own: a task that dies, an exception, and a pause."""

import asyncio
import json
import socket
import sys
import time
from unittest.mock import MagicMock

import pytest

from hotplate.clients.openwhisk import LogPolicy, Run
from hotplate.runtimes.openwhisk.logs import Log
from hotplate.runtimes.openwhisk.request import RuntimeRequest
from tests.openwhisk.test_standalone import ECHO
from tests.support.openwhisk import Controller, Couch, Invoker, manifest
from tests.support.services import needs
from tests.support.waiting import TIMEOUT, eventually, soon

SABOTAGE = """
import os, runpy
from hotplate.fronts.openwhisk import invoker, kafka, recorder

def sabotage(kind, name):
    usual = getattr(kind, name)

    def method(*arguments):
        if os.path.exists(name):
            raise RuntimeError("sabotaged")
        return usual(*arguments)

    setattr(kind, name, method)

for each in (kafka.Kafka, "commit"), (recorder.Recorder, "add"):
    sabotage(*each)
for name in "init", "run":
    sabotage(invoker.Payloads, name)
runpy.run_module("hotplate", run_name="__main__")
"""
WAITS_FOR_KAFKA = (
    sys.executable,
    "-c",
    "import runpy, hotplate.fronts.openwhisk.app as server; server._KAFKA_TIMEOUT = 600;"
    "runpy.run_module('hotplate', run_name='__main__')",
)


class Sabotaged(Invoker):
    """A method raises while a file of its name is in the folder."""

    def __init__(self, folder, **more):
        command = (sys.executable, "-c", SABOTAGE)
        super().__init__(folder, Couch(), command=command, cwd=folder, backend="process", **more)

    def __exit__(self, *_):
        self.process.terminate()
        assert self.process.wait() == 0


@needs("couchdb")
def test_an_exception_of_ours_frees_the_slot_and_is_acknowledged(tmp_path):
    with Sabotaged(tmp_path) as invoker:
        for method, status in (("init", 3), ("run", 3), ("add", 0)):
            action = invoker.couch.action(method, ECHO, "python:3", timeout=300_000)
            (tmp_path / method).touch()
            assert invoker.run(action)["response"]["statusCode"] == status
            assert not any(each["running"] for each in invoker.in_use())
            (tmp_path / method).unlink()
            assert invoker.run(action)["response"]["statusCode"] == 0


@needs("couchdb")
@needs("kafka")
async def test_the_reader_starts_again_and_pings_say_whether_it_reads(tmp_path):
    with Sabotaged(tmp_path, kafka=True) as invoker:
        action = invoker.couch.action("f", ECHO, "python:3")
        async with Controller(invoker) as controller:
            await soon(lambda: controller.pings)
            assert invoker.request("/ping").status == 200
            (tmp_path / "commit").touch()
            acks = asyncio.create_task(controller.invoke(invoker.message(action, blocking=False)))
            await soon(lambda: "'read from Kafka' failed" in invoker.log)
            (tmp_path / "commit").unlink()
            assert not (await acks)[0]["isSystemError"]
            (tmp_path / "commit").touch()
            await controller.publish(json.dumps(invoker.message(action)).encode())
            await soon(lambda: invoker.request("/ping").status == 503)
            await soon(lambda: not controller.pings[-1]["isEnabled"])
            assert len(controller.acks) == 1


@needs("couchdb")
@pytest.mark.parametrize("silent", ["kafka", "couchdb", "docker"])
def test_a_signal_ends_a_start_that_waits_for_a_service(tmp_path, silent):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        couch, port = Couch(), listener.getsockname()[1]
        given = {"KAFKA_HOSTS": f"127.0.0.1:{port}", "DOCKER_HOST": f"tcp://127.0.0.1:{port}"}
        given |= couch.variables("apache", port) if silent == "couchdb" else {}
        backend = "docker" if silent == "docker" else "process"
        invoker = Invoker(
            tmp_path,
            couch,
            env=given | {"RUNTIMES_MANIFEST": manifest()},
            backend=backend,
            command=WAITS_FOR_KAFKA,
        )
        with listener.accept()[0]:
            invoker.process.terminate()
            assert invoker.process.wait(TIMEOUT) == 0
    assert ("stopped while starting" in invoker.log, "Traceback" in invoker.log) == (True, False)


@needs("couchdb")
def test_a_revision_s_series_go_when_it_is_forgotten(start):
    invoker = start(Couch(), "--idle-timeout", "2s", "--image-refresh", "100ms", backend="process")
    action = invoker.couch.action("passing", ECHO, "python:3")
    eventually(lambda: invoker.run(action) and "passing" in invoker.request("/metrics").text)
    invoker.run({"action": {"path": "passing", "name": "absent"}})
    eventually(lambda: "passing" not in invoker.request("/metrics").text)


async def paused_until_after(seconds, event):
    """Stops the loop as SIGSTOP would, with `event` due just after a timeout of `seconds`."""
    await asyncio.sleep(0)
    loop = asyncio.get_running_loop()
    loop.call_later(seconds + 0.002, loop.call_soon, loop.call_soon, event)
    time.sleep(2 * seconds)  # noqa: ASYNC251


async def test_a_reply_that_was_ready_during_a_pause_is_no_timeout():
    request = RuntimeRequest(MagicMock(), MagicMock(), 10, MagicMock())
    answer = asyncio.create_task(request.post("/run", b"", 0.05))
    await paused_until_after(0.05, lambda: request.reply(200, (), b"{}"))
    assert (await answer).body == b"{}"


async def test_markers_that_were_ready_during_a_pause_are_not_missing():
    log = Log(Run(None, None, 1, 1, 1, LogPolicy(1, 1, True, 1, 1, True), None), MagicMock())
    log.add("stdout", None)
    found = asyncio.create_task(log.wait_for_markers(0.05, 0.05))
    await paused_until_after(0.05, lambda: log.add("stderr", None))
    assert await found
