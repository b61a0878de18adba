"""A server's life, inside another program."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import aiohttp
import pytest

from hotplate.app.server import Application
from hotplate.fronts.base import FrontInfo
from hotplate.fronts.native.app import NativeFront
from hotplate.fronts.native.settings import NativeSettings
from hotplate.model.errors import SetupError
from hotplate.settings import FrontSettings
from tests.support.files import write_files
from tests.support.waiting import OUTLASTS_ANY_WAIT, soon


def native(folder, answer, **more):
    project = write_files(folder / "project", {"f.py": f"def handler(request): return '{answer}'"})
    settings = NativeSettings(
        path=project, port=0, admin_port=0, state_dir=folder / "state", **more
    )
    return Application(NativeFront, settings)


async def get(url, **headers):
    async with aiohttp.request("GET", url, headers=headers, raise_for_status=True) as response:
        return await response.text()


def process_state():
    loggers = logging.getLogger(), logging.getLogger("hotplate")
    return (
        [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
        [(each.level, list(each.handlers)) for each in loggers],
        (gc.get_threshold(), gc.get_freeze_count()),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )


class ScriptedFront:
    """Notes each step of its life, and stalls at those that it is told to."""

    def __init__(self, folder, *stalls, **more):
        self.steps, self._stalls = [], stalls
        settings = FrontSettings(port=0, state_dir=folder, **{"admin_port": 0} | more)
        self.app = Application(self._attach, settings)

    def _attach(self, context):
        self._context = context
        context.stack.callback(self.steps.append, "closed")
        return self

    def bind(self):
        self.steps.append("bind")
        self.url = self._context.listen("127.0.0.1", 0).url

    async def start(self):
        await self._step("start")
        return FrontInfo(self.url, on_ready=lambda: self.steps.append("ready"))

    async def drain(self):
        await self._step("drain")

    async def stop(self):
        await self._step("stop")

    async def _step(self, name):
        self.steps.append(name)
        if name in self._stalls:
            await asyncio.Event().wait()

    def port_is_free(self):
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", urlsplit(self.url).port)),
        ):
            return True
        return False


async def test_a_server_leaves_the_process_as_it_was(tmp_path, capfd):
    before = process_state()
    async with native(tmp_path, "hello") as app:
        assert await get(f"{app.url}/fn/f") == "hello"
        assert app.url in await get(
            f"{app.admin_url}/api/v1/status", Authorization=f"Bearer {app.token}"
        )
        assert process_state() == before
    assert capfd.readouterr() == ("", "")


def test_servers_run_off_the_main_thread_side_by_side_and_again(tmp_path):
    async def serve_two():
        async with native(tmp_path / "a", "a") as a, native(tmp_path / "b", "b") as b:
            return [await get(f"{each.url}/fn/f") for each in (a, b)]

    with ThreadPoolExecutor(1) as thread:
        for _ in range(2):
            assert thread.submit(asyncio.run, serve_two()).result() == ["a", "b"]


async def test_a_reload_reads_the_project_again(tmp_path):
    async with native(tmp_path, "old") as app:
        write_files(tmp_path / "project", {"f.py": "def handler(request): return 'newer'"})
        assert await get(f"{app.url}/fn/f") == "old"
        app.reload()
        while await get(f"{app.url}/fn/f") != "newer":
            pass


async def test_a_front_is_taken_through_its_steps_in_order(tmp_path):
    front = ScriptedFront(tmp_path)
    async with front.app:
        assert front.steps == ["bind", "start", "ready"]
    assert front.steps[3:] == ["drain", "stop", "closed"]
    with pytest.raises(RuntimeError, match="only once"):
        await front.app.start()


async def test_stopping_at_once_cuts_the_drain_short(tmp_path):
    front = ScriptedFront(tmp_path, "drain", drain_timeout=OUTLASTS_ANY_WAIT)
    await front.app.start()
    front.app.stop()
    await soon(lambda: "drain" in front.steps)
    assert "stop" not in front.steps
    front.app.stop_now()
    await front.app.wait_stopped()
    assert front.steps[-2:] == ["stop", "closed"]


@pytest.mark.parametrize("how", ["stop", "cancel"])
async def test_an_interrupted_start_leaves_nothing_open(tmp_path, how):
    front = ScriptedFront(tmp_path, "start")
    starting = asyncio.create_task(front.app.start())
    await soon(lambda: "start" in front.steps)
    front.app.stop() if how == "stop" else starting.cancel()
    await asyncio.wait([starting])
    assert starting.cancelled() if how == "cancel" else starting.result() is False
    assert front.steps == ["bind", "start", "closed"]
    assert front.port_is_free()


async def test_a_start_that_fails_raises_and_leaves_nothing_open(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        front = ScriptedFront(tmp_path, admin_port=taken.getsockname()[1])
        with pytest.raises(SetupError, match="choose another with --admin-port"):
            await front.app.start()
    assert front.steps == ["bind", "closed"]
    assert front.port_is_free()


def test_an_unknown_backend_is_named(tmp_path):
    with pytest.raises(SetupError, match="no backend named 'nope'; there is docker, kubernetes"):
        native(tmp_path, "", backend="nope")
