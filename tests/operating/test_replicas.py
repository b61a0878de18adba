"""Several servers on one PostgreSQL database."""

import contextlib
import itertools
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from yarl import URL

from tests.operating.test_background import CODE, ended, later, status_of
from tests.operating.test_deploys import SECRET, USES_SECRET, kill, saying, send, zipped
from tests.operating.test_undoing import LOADED
from tests.support.cable import Cable
from tests.support.files import write_files
from tests.support.postgres import PgBouncer, new_database, query
from tests.support.server import Server
from tests.support.services import needs
from tests.support.stores import SHORT_LEASE
from tests.support.waiting import eventually

pytestmark = needs("postgres")

FILES = {"job.py": f"import os\n{CODE}", "hotplate.yaml": "functions: {job: {max_instances: 2}}"}
TICKING = {
    "tick.py": "def handler(request): return request.headers['Hotplate-Scheduled']",
    "hotplate.yaml": "functions: {tick: {schedule: '* * * * * *'}}",
}


@contextlib.contextmanager
def replicas(folder):
    """Yields a function that starts one more server, with a state folder of its own."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(url, *flags, files=FILES, **more):
            own = folder / str(next(numbers))
            return stack.enter_context(Server(own, files, "--database", url, *flags, **more))

        yield start


@pytest.fixture
def start(database, tmp_path):
    with replicas(tmp_path) as starting:
        yield starting


@pytest.fixture
def cable(database):
    target = URL(database)
    plugged = Cable((target.host, target.port)).plug_in()
    plugged.url = str(target.with_host("127.0.0.1").with_port(plugged.port))
    yield plugged
    plugged.flowing.set()
    plugged.unplug()


@pytest.fixture(scope="module", params=["direct", "pgbouncer"])
def pair(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(new_database())
        if request.param == "pgbouncer":
            url = stack.enter_context(PgBouncer(url)).url
        starting = stack.enter_context(replicas(tmp_path_factory.mktemp("pair")))
        first = starting(url, "--max-backlog", "5", env={"ONLY_FIRST": "1"})
        first.database = url
        yield first, starting(url, "--max-backlog", "5")


def texts(servers, target, **more):
    return [each.call(target, **more).text for each in servers]


def test_a_deploy_a_rollback_and_a_deletion_have_reached_all_when_they_return(pair):
    first, second = pair
    for server, text in zip(pair, ("one", "two"), strict=True):
        assert "deployed" in send(server, {"a.py": saying(text)})
        replies = [each.call("a") for each in pair]
        assert {(each.text, each.headers["Hotplate-Start"]) for each in replies} == {(text, "warm")}
    assert first.api("deploys") == second.api("deploys")
    assert second.cli("rollback", "--deploy").returncode == 0
    assert texts(pair, "a") == ["one", "one"]
    assert first.ask("DELETE", "deploys/a").status == 200
    assert [each.call("a").status for each in pair] == [404, 404]
    assert not query(first.database, "SELECT name FROM files WHERE name ^@ 'uploads/'")


def test_a_deploy_that_one_server_cannot_load_reaches_none(pair):
    first, _ = pair
    send(first, {"b.py": saying("old"), "c.py": saying("old")})
    uploads = query(first.database, "SELECT name FROM files")
    config = "functions: {b: {}, c: {secrets: {A: {from_env: ONLY_FIRST}}}}"
    event = send(first, {"b.py": saying("new"), "c.py": saying("new"), "hotplate.yaml": config})
    assert "ONLY_FIRST" in event["error"]["detail"]
    assert "on the server" in event["error"]["detail"]
    assert texts(pair, "b") + texts(pair, "c") == ["old"] * 4
    assert query(first.database, "SELECT name FROM files") == uploads


def test_deploys_to_several_servers_at_once_take_turns(pair):
    with ThreadPoolExecutor(4) as threads:
        events = threads.map(lambda n: send(pair[n % 2], {"d.py": saying(str(n))}), range(4))
        numbers = [each["deployed"][0]["version"] for each in events]
    assert sorted(numbers) == [1, 2, 3, 4]
    assert texts(pair, "d") == [str(numbers.index(4))] * 2


def test_a_large_file_is_sent_once_whichever_server_is_asked(pair, tmp_path):
    code = "import os\ndef handler(request): return [os.path.getsize(__file__[:-4] + 'model'), {}]"
    model = os.urandom(5_000_000)
    for number, server in enumerate(pair):
        folder = write_files(tmp_path, {"e.py": code.format(number), "model": model})
        assert server.cli("deploy", folder).returncode == 0
        assert [each.call("e").json() for each in pair] == [[len(model), number]] * 2
    assert query(pair[0].database, "SELECT count(*) FROM files WHERE name ^@ 'large/'") == [(1,)]
    pair[0].ask("DELETE", "deploys/e")
    assert not query(pair[0].database, "SELECT name FROM files WHERE name ^@ 'large/'")


def test_secrets_keys_and_restarts_have_reached_all_when_they_return(pair):
    first, second = pair
    first.ask("PUT", "secrets/db", b"one")
    config = USES_SECRET.replace("{f: {", "{f: {auth: api_key, ")
    assert "deployed" in send(second, {"f.py": SECRET, "hotplate.yaml": config})
    headers = {"X-API-Key": second.ask("POST", "keys/k").json()["key"]}
    assert first.ask("POST", "keys/k").error == (409, "conflict")
    assert texts(pair, "f", headers=headers) == ["one", "one"]
    assert second.ask("PUT", "secrets/db", b"two").json()["behind"] == []
    assert texts(pair, "f", headers=headers) == ["two", "two"]
    assert first.ask("DELETE", "secrets/db").error == (409, "conflict")
    assert first.ask("DELETE", "keys/k").status == 200
    assert [each.call("f", headers=headers).status for each in pair] == [401, 401]
    send(first, {"g.py": LOADED})
    before = texts(pair, "g")
    assert second.ask("POST", "functions/g/restart").status == 200
    assert not set(texts(pair, "g")) & set(before)


def test_background_calls_are_one_queue_with_one_limit(pair, gate):
    first, second = pair
    accepted = [later(first, "job", gate.wait.encode()) for _ in range(5)]
    eventually(lambda: first.running("job") and second.running("job"))
    assert later(second, "job", b"1").error == (429, "queue_full")
    assert [status_of(second, each) for each in accepted] == ["running"] * 2 + ["queued"] * 3
    for each in reversed(accepted):
        assert second.request(each.headers["Location"], method="DELETE").status == 200
    gate.open()
    once = [later(each, "job", b"os.getpid()", Idempotency_Key="order") for each in pair]
    assert ended(first, once[1]) == ended(second, once[0])
    assert {status_of(first, each) for each in accepted} == {"cancelled"}


def test_text_that_postgresql_cannot_hold_loses_no_outcome(pair):
    job = ended(pair[1], later(pair[0], "job", b"exec(\"raise ValueError('a\\\\0b%s?')\")"))
    assert (job["status"], job["error"]["detail"]) == ("dead", "ValueError: a\ufffdb%s?")
    assert pair[0].ask("GET", "background/%00").error == (404, "not_found")


def test_a_new_server_has_everything_and_a_stalled_one_catches_up(database, start):
    first = start(database, *SHORT_LEASE)
    first.ask("PUT", "secrets/db", b"one")
    send(first, {"f.py": SECRET, "hotplate.yaml": USES_SECRET})
    second = start(database, *SHORT_LEASE)
    assert second.call("f").text == "one"
    with stalled(second):
        assert "deployed" in send(first, {"h.py": saying("meanwhile")})
        first.ask("PUT", "secrets/db", b"two")
    eventually(lambda: (second.call("h").text, second.call("f").text) == ("meanwhile", "two"))


def test_a_secret_that_one_server_could_not_decrypt_reaches_none(database, start):
    new, old = (start(database, env={"HOTPLATE_SECRET_KEYS": e}) for e in ("new,old", "old"))
    assert new.ask("PUT", "secrets/db", b"value").error == (409, "conflict")
    assert new.api("secrets") == old.api("secrets") == []
    assert old.ask("PUT", "secrets/db", b"value").status == 200


@contextlib.contextmanager
def stalled(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def naming(who, before=""):
    return {**FILES, "job.py": f"def handler(request):\n    {before}\n    return {who!r}"}


def test_a_dead_server_s_calls_are_taken_up_and_a_stalled_one_decides_nothing(
    database, start, gate
):
    dying, stalling = (start(database, *SHORT_LEASE, files=naming(e, gate.wait)) for e in "ab")
    accepted = [later(dying, "job", b"") for _ in range(2)]
    eventually(lambda: dying.running("job") and stalling.running("job"))
    survivor = start(database, *SHORT_LEASE, files=naming("survivor"))
    kill(dying)
    with stalled(stalling):
        gate.open()
        outcomes = [ended(survivor, each) for each in accepted]
    assert [(each["result"]["body"], each["attempts"]) for each in outcomes] == [
        ("survivor", 1)
    ] * 2
    eventually(lambda: not stalling.running("job"))
    stalling.process.terminate()
    stalling.process.wait()
    assert [ended(survivor, each) for each in accepted] == outcomes


def test_a_call_is_left_for_a_server_that_has_its_function(database, start, gate):
    old = start(database, *SHORT_LEASE)
    accepted = [later(old, "job", gate.wait.encode()) for _ in range(2)]
    new = start(database, *SHORT_LEASE, files={"other.py": saying("")})
    began = time.time()
    eventually(lambda: time.time() > began + 3)  # past the lease, after which it could be claimed
    assert [status_of(new, each) for each in accepted] == ["running", "queued"]
    kill(old)
    assert {ended(new, each)["error"]["reason"] for each in accepted} == {"not_found"}


def fired(server):
    jobs = server.api("background?function=tick&status=succeeded&limit=1000")
    stamps = (server.api(f"background/{each['id']}")["result"]["body"] for each in jobs)
    return sorted(int(datetime.fromisoformat(each).timestamp()) for each in stamps)


def test_without_the_database_direct_calls_go_on_and_no_scheduled_time_is_lost(cable, start):
    first, second = (start(cable.url, *SHORT_LEASE, files=TICKING) for _ in range(2))
    send(
        first,
        {"cold.py": saying("cold"), "hotplate.yaml": "functions: {cold: {idle_timeout: 1ms}}"},
    )
    eventually(lambda: len(fired(first)) >= 2)
    cable.unplug()
    went = time.time()
    eventually(lambda: "direct calls go on" in first.log and not first.sandboxes("cold"))
    assert (first.call("cold").text, first.admin("/readyz").status) == ("cold", 200)
    assert "hotplate_database_up 0" in first.admin("/metrics").text
    refused = [
        later(first, "cold", b""),
        first.ask("POST", "deploys", zipped({"x.py": saying("")})),
        *(first.ask("GET", each) for each in ("deploys", "background", "calls", "secrets", "keys")),
        *(first.ask("POST", each) for each in ("keys/k", "rollback", "functions/cold/restart")),
        first.ask("PUT", "secrets/s", b"value"),
    ]
    assert {each.error for each in refused} == {(503, "not_stored")}
    assert all("the database" in each.json()["detail"] for each in refused)
    assert URL(cable.url).password not in first.log + json.dumps([each.json() for each in refused])
    eventually(lambda: time.time() > went + 3)
    cable.plug_in()
    eventually(lambda: "answers again" in second.log)
    times = eventually(lambda: (found := fired(second))[-1] > went + 4 and found)
    eventually(
        lambda: fired(second)[: times[-1] - times[0] + 1] == [*range(times[0], times[-1] + 1)]
    )


def test_a_server_stops_though_the_database_hangs(cable, start):
    server = start(cable.url)
    cable.flowing.clear()
    assert server.call("job", b"'direct'").text == "direct"
    refused = later(server, "job", b"1")
    assert refused.error == (503, "not_stored")
    server.process.terminate()
    assert server.process.wait() == 0
