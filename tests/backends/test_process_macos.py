"""What is done for macOS alone, as far as another system can show it."""

import asyncio
import contextlib
import errno
import fcntl
import io
import os
import select
import socket
import urllib.request

import pytest

from hotplate.agent import control
from hotplate.backends.process.control import ZygoteControl
from hotplate.backends.process.zygote import _FOR_MACOS
from hotplate.store import sqlite
from hotplate.store.durable import flush_to_disk
from tests.support.waiting import soon


async def test_a_descriptor_stays_open_until_the_zygote_has_it(monkeypatch):
    monkeypatch.setattr(control, "ACKNOWLEDGES", True)
    ours, theirs = socket.socketpair()
    messages, (read, write) = [], os.pipe()
    server, zygote = ZygoteControl(ours, messages.append, int), control.Control(theirs.detach())
    with contextlib.closing(server), zygote.connection, io.FileIO(read):
        server.send({"id": "a"}, [write])
        await asyncio.sleep(0)
        assert os.path.sameopenfile(read, write)
        assert zygote.receive() == [{"id": "a"}]
        os.close(zygote.descriptors.pop())
        await soon(lambda: select.select([read], [], [], 0)[0])  # its last writer has closed it
    assert messages == []


def test_urllib_asks_the_system_for_no_proxy_and_uses_a_function_s_own(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(_FOR_MACOS))
    assert urllib.request.getproxies_environment()  # which on macOS is what decides
    os.environ["HTTPS_PROXY"] = "http://proxy.example:3128"
    assert not urllib.request.proxy_bypass_environment("api.example")


@pytest.mark.parametrize("is_supported", [True, False])
def test_a_file_is_flushed_past_the_drive_s_cache(monkeypatch, is_supported):
    done = []

    def full_sync(descriptor, command):
        if not is_supported:
            raise OSError(errno.ENOTSUP, "")
        done.append(command)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda _: done.append("fsync"))
    flush_to_disk(0)
    assert done == [51 if is_supported else "fsync"]


def test_commits_are_flushed_past_the_drive_s_cache(tmp_path):
    with contextlib.closing(sqlite.connect(tmp_path / "state.db", [])) as sql:
        assert sqlite.number(sql, "PRAGMA fullfsync") == 1
