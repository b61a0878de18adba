"""What is stored, while one server takes over from another. On both stores."""

import time

from tests.operating.test_background import CODE, ended, later, status_of
from tests.operating.test_deploys import saying, send
from tests.operating.test_replicas import TICKING, fired
from tests.operating.test_takeover import LONG_DRAIN, serve_again
from tests.support.server import hotplate
from tests.support.takeover import Successor
from tests.support.waiting import TIMEOUT, eventually

FILES = TICKING | {
    "job.py": CODE,
    "hotplate.yaml": "functions: {tick: {schedule: '* * * * * *'}, job: {max_instances: 2}}",
}


def test_each_background_call_and_scheduled_time_runs_once(store_flags, serve, gate):
    old = serve(FILES, *store_flags, *LONG_DRAIN)
    send(old, {"deployed.py": saying("kept")})
    held, waiting = later(old, "job", gate.wait.encode()), later(old, "job", b"'waiting'")
    eventually(lambda: old.running("job") and fired(old))
    with Successor(old, {}, *store_flags) as new:
        took_over = time.time()
        assert ended(new, later(new, "job", b"'new'"))["result"]["body"] == "new"
        assert new.call("deployed").text == "kept"
        assert "deployed" in send(new, {"deployed.py": saying("changed")})
        assert status_of(new, held) in ("queued", "running")
        assert len(new.api("background?function=job")) == 3
        eventually(lambda: fired(new)[-1] > took_over + 1)
        assert old.process.poll() is None
        gate.open()
        assert old.process.wait(TIMEOUT) == 0
        assert [ended(new, each)["status"] for each in (held, waiting)] == ["succeeded"] * 2
        assert len(new.api("calls?function=job")) == 3
        assert new.call("deployed").text == "changed"
        assert len(times := fired(new)) == len(set(times))


def test_a_takeover_does_not_change_the_kind_of_store(store_flags, serve):
    old = serve({"f.py": saying("old")}, *store_flags)
    other = () if store_flags else ("--database", "postgresql://127.0.0.1:1/none")
    done = hotplate(*serve_again(old, "--takeover", *other))
    assert (done.returncode, "a takeover cannot change" in done.err) == (1, True), done.err
    assert old.call("f").text == "old"
