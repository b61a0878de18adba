"""Descriptors are a resource like memory."""

import contextlib
import json
import resource
import sys

from hotplate.scheduler import actions
from tests.scheduler.world import World, function
from tests.support.server import hotplate
from tests.support.waiting import eventually

ECHO = "def handler(request):\n    return request.body\n"


def limited(soft, hard):
    program = (
        f"import resource, runpy; resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}));"
        "runpy.run_module('hotplate', run_name='__main__')"
    )
    return sys.executable, "-c", program


def many(count, code=ECHO, **defaults):
    functions = {f"f{number}": {"handler": "f.py"} for number in range(count)}
    config = {"defaults": defaults, "functions": functions}
    return {"f.py": code, "hotplate.yaml": json.dumps(config)}


def test_the_longest_idle_sandbox_makes_room_and_a_busy_one_does_not():
    world = World(*map(function, "abcd"))
    world.limit_sandboxes(2)
    first, second = world.complete("a"), world.complete("b")
    busy = world.call("c")
    world.settle()
    assert [each.sandbox for each in world.done(actions.Stop)] == [first]
    world.limit_sandboxes(1)
    waiting = world.call("d")
    world.settle()
    assert (second.stopping, busy.sandbox.stopping, waiting.sandbox) == (True, False, None)
    world.limit_sandboxes(2)
    world.settle()
    assert waiting.sandbox


def test_a_pool_is_filled_only_as_far_as_there_are_descriptors():
    world = World()
    world.limit_sandboxes(2)
    world.resize_pool(function().template(), 5)
    assert len(world.sandboxes()) == 2


def test_the_soft_limit_is_raised(serve):
    server = serve(many(1), command=limited(256, 900))
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (900, 900)


def test_more_functions_than_there_are_descriptors_for_are_all_served(serve):
    server = serve(many(150), command=limited(256, 256))
    assert [server.call(f"f{n}", f"{n}").text for n in range(150)] == list(map(str, range(150)))
    with contextlib.ExitStack() as connections:
        for _ in range(120):
            connections.enter_context(server.connect())
        assert [server.call(f"f{n}", "x").text for n in (149, 0)] == ["x", "x"]
    assert "short of descriptors" in server.log


def test_callers_past_the_limit_wait_their_turn_and_health_is_still_answered(serve):
    server = serve(many(1), command=limited(256, 256))
    with contextlib.ExitStack() as connections:
        callers = [connections.enter_context(server.connect()) for _ in range(400)]
        assert server.admin("/healthz").text == "ok\n"
        for caller in callers:
            caller.sendall(b"POST /fn/f0 HTTP/1.1\r\nHost: t\r\nContent-Length: 1\r\n\r\nx")
            assert caller.recv(12) == b"HTTP/1.1 200"


def test_one_function_s_queue_does_not_take_every_connection(gate, serve):
    code = f"def handler(request):\n    request.body or {gate.wait}\n    return request.body\n"
    server = serve(many(2, code, max_instances=1), command=limited(256, 256))
    with contextlib.ExitStack() as connections:
        for _ in range(96):
            connections.enter_context(server.connect()).sendall(
                b"GET /fn/f0 HTTP/1.1\r\nHost: t\r\n\r\n"
            )
        eventually(lambda: server.api("functions")[0]["waiting"] == 95)
        refused = server.call("f0", "x")
        assert refused.error == (429, "queue_full")
        assert "limit on open files" in refused.json()["detail"]
        assert server.call("f1", "x").text == "x"
        gate.open()


def test_doctor_says_how_many_there_are():
    said = hotplate("doctor", command=limited(1024, 1024)).out
    assert "missing  open files         1024 descriptors" in said
    assert "ulimit -Hn" in said
