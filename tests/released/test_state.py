"""A whole state folder that a release wrote opens, and each part of it serves."""

import re

import pytest

from tests.released import goldens, state
from tests.released.servers import NAMESPACE, Standalone
from tests.support.server import Server
from tests.support.waiting import eventually


@pytest.fixture(scope="module", params=goldens.RELEASES)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    said = state.unpack(request.param, folder)
    flags = (*state.KEEP_RECORDS, *state.KEEP_RESULTS)
    with Server(folder, {"unused": ""}, *flags, path=None, env={"PHASE": "the test"}) as opened:
        opened.said = said
        yield opened


def includes(today, released):
    """Objects may have gained fields."""
    if isinstance(released, dict):
        return all(key in today and includes(today[key], each) for key, each in released.items())
    if isinstance(released, list):
        return len(today) == len(released) and all(map(includes, today, released))
    return today == released


def test_deploys_serve_with_their_secret_and_key_and_roll_back(server):
    def greet():
        return server.call("greet", b"now", headers={"X-API-Key": server.said["api_key"]}).text

    assert server.token == server.said["token"]
    for resource, released in server.said["listings"].items():
        assert includes(server.api(resource), released), resource
    revisions = {each["name"]: each["revision"] for each in server.api("functions")}
    assert revisions["greet"] == server.said["revisions"]["greet"]
    assert server.call("greet").status == 401
    assert greet() == "second stored-secret now"
    assert server.cli("rollback", "greet").returncode == 0
    assert greet() == "first stored-secret now"


def test_background_calls_keep_their_results_and_the_unfinished_ones_run(server):
    addresses = server.said["background"]

    def result(name):
        eventually(lambda: server.request(addresses[name]).status != 202)
        return server.request(f"{addresses[name]}/result").text

    assert {name: result(name) for name in addresses} == {
        "done": "done in recording",
        "dead": "not yet",
        "waiting": "waiting in the test",
        "behind": "behind in the test",
    }
    again = {"Prefer": "respond-async", "Idempotency-Key": "done"}
    assert server.call("work", b"done", headers=again).headers["Location"] == addresses["done"]
    [dead] = server.api("background?status=dead")
    assert server.ask("POST", f"background/{dead['id']}/retry").status == 200
    assert result("dead") == "dead in the test"


def test_records_and_logs_are_there(server):
    call = server.said["call"]
    assert includes(server.record(call["id"]), call)
    assert call["id"] in [each["id"] for each in server.api("calls?function=greet")]
    assert "greeting then\n" in [each["text"] for each in server.api("logs?function=greet")["logs"]]


def test_what_was_learned_starts_a_sandbox_ahead_of_any_call(server):
    # In the log, because the sandbox is held for only a minute.
    eventually(lambda: re.search(r"state=ready .*function=habit", server.log))


@pytest.mark.parametrize("release", goldens.RELEASES)
def test_openwhisk_s_actions_and_activations_are_there(release, tmp_path):
    activation = state.unpack(release, tmp_path)["activation"]
    with Standalone(tmp_path, *state.KEEP_RECORDS) as server:
        stored = server.rest("GET", f"{NAMESPACE}/activations/{activation['activationId']}").json()
        assert includes(stored["response"], activation["response"])
        ran = server.rest("POST", f"{NAMESPACE}/actions/a?blocking=true", {})
        assert ran.json()["response"] == stored["response"]
