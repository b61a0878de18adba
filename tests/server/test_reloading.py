import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.files import write_files
from tests.support.waiting import eventually


def answering(text):
    return f"""
        import os
        def handler(request):
            eval(request.text or "0")
            return {text!r} + os.environ.get("TOKEN", "")
    """


def reload(server, files):
    def finished():
        return server.log.count("=reloaded\n") + server.log.count("failed in part")

    before = finished()
    write_files(server.project, files)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: finished() > before)


def test_watching_follows_code_settings_secrets_and_new_files(serve):
    server = serve({"f.py": answering("a"), "token": "1"}, "--watch")
    changes = [
        ({"f.py": answering("b")}, "f", "b"),
        ({"hotplate.yaml": "defaults: {secrets: {TOKEN: {from_file: token}}}"}, "f", "b1"),
        ({"token": "2"}, "f", "b2"),
        ({"g.py": answering("new")}, "g", "new2"),
    ]
    for files, name, expected in changes:
        write_files(server.project, files)
        eventually(lambda: server.call(name).text == expected)  # noqa: B023
    (server.project / "g.py").unlink()
    eventually(lambda: server.call("g").status == 404)


def test_without_a_reload_an_edit_reaches_no_sandbox(serve):
    server = serve({"f.py": answering("a")})
    write_files(server.project, {"f.py": "half saved ("})
    assert server.call("f").text == "a"


@pytest.mark.parametrize("most", [1, 16])
def test_a_revision_that_does_not_load_leaves_the_old_one_serving(serve, most):
    server = serve(
        {
            "f.py": answering("a"),
            "g.py": answering("g"),
            "hotplate.yaml": f"defaults: {{max_instances: {most}}}",
        }
    )
    server.call("f")
    for broken in ("def handler(request): pass\nraise OSError('at import')", "def handler(", ""):
        reload(server, {"f.py": broken})
        assert not server.running("f"), "the trial's slot is left to expire"
        assert server.call("f").text == "a"
    assert "    OSError: at import" in server.log
    for config in ("defaults: [", "functions: {f: {source: ~no-such-user/x}}"):
        errors = server.log.count("not reloaded")
        write_files(server.project, {"hotplate.yaml": config, "f.py": answering("b")})
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.log.count("not reloaded") > errors)  # noqa: B023
        assert server.call("f").text == "a"
    reload(server, {"hotplate.yaml": ""})
    assert not server.running("f"), "the trial's slot is left to expire"
    response = server.call("f")
    assert (response.text, response.headers["Hotplate-Start"]) == ("b", "warm")


def test_a_call_in_flight_finishes_on_its_own_revision(serve, gate):
    server = serve({"f.py": answering("a")})
    with ThreadPoolExecutor(1) as caller:
        slow = caller.submit(server.call, "f", gate.wait)
        eventually(lambda: server.running("f"))
        reload(server, {"f.py": answering("b")})
        assert server.call("f").text == "b"
        gate.open()
        assert slow.result().text == "a"
    eventually(lambda: len(server.sandboxes("f")) == 1)


def test_reloads_under_load_fail_no_call(serve):
    server, stop = serve({"f.py": answering("0")}, "--watch"), threading.Event()

    def keep_calling():
        statuses = set()
        while not stop.is_set():
            statuses.add(server.call("f").status)
        return statuses

    with ThreadPoolExecutor(4) as callers:
        results = [callers.submit(keep_calling) for _ in range(4)]
        try:
            for version in map(str, range(1, 11)):
                write_files(server.project, {"f.py": answering(version)})
                eventually(lambda: server.call("f").text == version)  # noqa: B023
        finally:
            stop.set()
    assert [each.result() for each in results] == [{200}] * 4
    eventually(lambda: len(list(server.state.glob("snapshots/*"))) == 1)


def test_a_failed_reload_keeps_the_old_route_and_an_emptied_secret_is_not_taken_up(serve):
    config = "functions: {{f: {{route: /{}, secrets: {{TOKEN: {{from_file: token}}}}}}}}"
    server = serve({"f.py": answering("a"), "token": "1", "hotplate.yaml": config.format("old")})
    reload(server, {"token": "", "hotplate.yaml": config.format("new")})
    assert (server.request("/old").text, server.request("/new").status) == ("a1", 404)
    reload(server, {"token": "2"})
    assert (server.request("/new").text, server.request("/old").status) == ("a2", 404)


def test_the_last_of_several_quick_saves_is_the_one_that_serves(serve):
    many = {f"data/{number}": "" for number in range(400)}
    server = serve(many | {"f.py": answering("0")}, "--watch")
    for version in range(1, 9):
        seen = server.log.count("state=loading")
        write_files(server.project, {"f.py": answering(str(version))})
        eventually(lambda: server.log.count("state=loading") > seen)  # noqa: B023
    eventually(lambda: server.call("f").text == "8")
    assert "not reloaded" not in server.log
