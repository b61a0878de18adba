"""A long-lived task of `serve` that meets a bug is begun again, and misses nothing."""

import asyncio
import sys

import watchfiles

from hotplate.aio.file_watch import FileWatch
from tests.operating.test_background import ended, later
from tests.support.waiting import eventually, soon

FAILING_ONCE = """
from hotplate.background.cron import Cron
from hotplate.background.queue import BackgroundQueue
from hotplate.cli.main import main
from hotplate.fronts.native.served import ServedFunctions
from hotplate.store.jobs import JobStore

def fail_once(owner, name):
    real = getattr(owner, name)
    def failing(*given):
        if getattr(owner, name) is real:  # a task that starts again still holds this function
            return real(*given)
        setattr(owner, name, real)
        raise RuntimeError(name)
    setattr(owner, name, failing)

for each in (Cron, "_plan"), (JobStore, "trim"), (BackgroundQueue, "_run"), (ServedFunctions, "_follow_rollouts"):
    fail_once(*each)
import logging
logging.Logger.error = lambda self, text, *values, **_: self.warning(text, *values)
main()
"""
"""It logs no tracebacks, which would fail the test."""

FILES = {
    "f.py": "def handler(request): return 'old'",
    "hotplate.yaml": "functions: {f: {}}",
}


def test_schedules_trimming_attempts_and_rollouts_outlast_a_bug(serve):
    command = sys.executable, "-c", FAILING_ONCE
    server = serve(FILES, "--watch", "--keep-results", "1s", command=command)
    assert ended(server, later(server, "f", b""))["status"] == "dead"
    expiring = later(server, "f", b"")
    eventually(lambda: server.request(expiring.headers["Location"]).status == 404)
    (server.project / "hotplate.yaml").write_text("functions: {f: {schedule: '* * * * * *'}}")
    eventually(lambda: len(server.api("calls?function=f")) > 1)
    eventually(lambda: "reloaded" in server.log)  # the log is written in batches, and in order
    for task in ("schedules", "trim results", "roll out"):
        assert f"the task '{task}' failed" in server.log.replace("\\'", "'")


async def test_a_watch_that_fails_is_begun_again_and_reports_what_it_may_have_missed(
    tmp_path, monkeypatch
):
    real, changed = watchfiles.awatch, asyncio.Event()

    def failing(*_, **__):
        monkeypatch.setattr(watchfiles, "awatch", real)
        raise OSError("too many open files")

    monkeypatch.setattr(watchfiles, "awatch", failing)
    watch = FileWatch([], changed.set)
    await watch.follow([tmp_path])
    await soon(changed.is_set)
    changed.clear()
    await soon(lambda: changed.is_set() or (tmp_path / "file").touch())
    await watch.close()
