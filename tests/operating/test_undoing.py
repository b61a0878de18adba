"""`rollback --deploy` and `restart`, on both stores."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.operating.test_deploys import saying, send
from tests.support.server import Server
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.stores import STORES, flags_for
from tests.support.waiting import eventually

LOADED = """
import secrets
LOAD = secrets.token_hex()
def handler(request):
    eval(request.text or "0")
    return LOAD
"""


@pytest.fixture(scope="module", params=STORES)
def server(request, tmp_path_factory):
    files = {"own.py": LOADED, "hotplate.yaml": "functions: {own: {}}"}
    folder = tmp_path_factory.mktemp("undoing")
    with flags_for(request.param) as flags, Server(folder, files, *flags) as running:
        yield running


def deploy(server, project, text, names):
    assert "deployed" in send(server, {f"{n}.py": saying(text) for n in names}, f"?name={project}")


def answers(server, names):
    return [
        reply.text if reply.status == 200 else reply.status for reply in map(server.call, names)
    ]


def test_a_whole_deploy_is_undone_and_then_the_one_before(server):
    deploy(server, "shop", "one", "ab")
    deploy(server, "shop", "two", "ab")
    deploy(server, "shop", "three", "abc")
    assert server.cli("rollback").returncode == 2
    done = server.cli("rollback", "--deploy")
    assert (done.returncode, "c was new in that deploy" in done.err) == (0, True), done.err
    assert answers(server, "abc") == ["two", "two", 404]
    done = server.cli("rollback", "--deploy", "--json")
    assert {(e["function"], e["version"]) for e in json.loads(done.out)} == {("a", 1), ("b", 1)}
    first = server.cli("rollback", "--deploy", "shop")
    assert (first.returncode, "replaced nothing" in first.err) == (1, True)
    assert server.cli("rollback", "c").returncode == 0
    assert answers(server, "abc") == ["one", "one", "three"]


def test_a_project_or_a_function_says_whose_deploy_is_undone(server):
    for text in ("old", "new"):
        deploy(server, "blog", text, "de")
        deploy(server, "wiki", text, "fg")
        deploy(server, "last", text, "h")
    assert server.ask("POST", "rollback?name=blog").status == 200
    assert answers(server, "defgh") == ["old", "old", "new", "new", "new"]
    assert server.ask("POST", "rollback?name=g").status == 200
    assert answers(server, "fgh") == ["old", "old", "new"]
    assert server.ask("POST", "rollback?name=nobody").error == (404, "not_found")


def test_a_route_goes_back_from_a_function_that_the_deploy_added(server):
    for holder, others in (("i", ""), ("j", "i: {}, ")):
        files = {f"{each}.py": saying(each) for each in "ij"}
        files["hotplate.yaml"] = f"functions: {{{others}{holder}: {{route: /moved}}}}"
        assert "deployed" in send(server, files, "?name=routes")
        assert server.request("/moved").text == holder
    assert server.cli("rollback", "--deploy", "routes").returncode == 0
    assert server.request("/moved").text == "i"


def test_if_one_old_version_no_longer_loads_none_is_returned_to(server, gate):
    needs_gate = f"{gate.connect}\n{saying('old')}"
    gate.open()
    send(server, {"k.py": saying("old"), "l.py": needs_gate}, "?name=stuck")
    deploy(server, "stuck", "new", "kl")
    gate.close()
    done = server.cli("rollback", "--deploy", "stuck")
    assert (done.returncode, "nothing has changed: l: " in done.err) == (1, True), done.err
    assert answers(server, "kl") == ["new", "new"]


def test_a_restart_replaces_the_sandboxes_and_lets_a_running_call_finish(server, gate):
    before = server.call("own").text
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(server.call, "own", gate.wait.encode())
        eventually(lambda: server.running("own"))
        assert server.cli("restart", "own").out == "own is restarted\n"
        after = server.call("own")
        gate.open()
    assert (running.result().text, after.text != before) == (before, True)
    assert after.headers["Hotplate-Start"] == "warm"
    assert server.ask("POST", "functions/nobody/restart").error == (404, "not_found")


def test_a_restart_makes_no_version_and_repeats_no_release_command(server):
    config = "functions: {m: {release: echo migrating}}"
    assert "deployed" in send(server, {"m.py": LOADED, "hotplate.yaml": config}, "?name=once")
    loads = {server.call("m").text}
    for _ in range(2):
        assert server.ask("POST", "functions/m/restart").status == 200
        loads.add(server.call("m").text)
    assert (len(loads), len(server.api("deploys?function=m"))) == (3, 1)
    assert sum("migrating" in each["text"] for each in server.api("logs?limit=1000")["logs"]) == 1


def test_a_restart_that_cannot_load_leaves_the_old_sandboxes(server, gate):
    gate.open()
    send(server, {"n.py": f"{gate.connect}\n{LOADED}"}, "?name=needy")
    before = server.call("n").text
    gate.close()
    done = server.cli("restart", "n")
    assert (done.returncode, "ConnectionRefusedError" in done.err) == (1, True), done.err
    assert server.call("n").text == before


@pytest.mark.parametrize("backend", [on(each) for each in CONTAINER_BACKENDS])
@pytest.mark.thorough("docker")
def test_a_restart_replaces_containers(serve, backend):
    server = serve({"own.py": LOADED}, backend=backend)
    before = server.call("own").text
    assert server.cli("restart", "own").returncode == 0
    assert (after := server.call("own")).status == 200
    assert after.text != before
