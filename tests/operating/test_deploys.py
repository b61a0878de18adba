import io
import json
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from hotplate.fronts.native.uploads import UploadStore
from hotplate.model.limits import Limits
from tests.support.files import write_files
from tests.support.packages import wheel
from tests.support.server import Server
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.stores import STORES, flags_for
from tests.support.waiting import eventually

SLOW = "import time\ndef handler(request):\n    eval(request.text)\n    return 'done'"
SECRET = "import os\ndef handler(request): return os.environ['TOKEN']"
USES_SECRET = "functions: {f: {secrets: {TOKEN: {from_store: db}}}}"


def saying(text):
    return f"def handler(request): return {text!r}"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def send(server, files, query=""):
    """The last event."""
    response = server.ask("POST", f"deploys{query}", zipped(files))
    assert response.status == 200, response.body
    return json.loads(response.body.splitlines()[-1])


def kill(server):
    server.process.send_signal(signal.SIGKILL)
    server.process.wait()


@pytest.fixture(scope="module", params=STORES)
def server(request, tmp_path_factory):
    files = {"own.py": saying("folder"), "hotplate.yaml": "functions: {own: {route: /taken}}"}
    folder, limit = tmp_path_factory.mktemp("deploys"), ("--max-archive-size", "1Mi")
    with flags_for(request.param) as store, Server(folder, files, *limit, *store) as running:
        yield running


@pytest.mark.parametrize("backend", [on(each) for each in ("process", *CONTAINER_BACKENDS)])
@pytest.mark.thorough("kubernetes")
def test_a_deploy_serves_rolls_back_and_survives_a_restart(serve, tmp_path, backend):
    first = serve({"unused": ""}, path=None, backend=backend)
    assert "nothing yet" in first.log
    for text in ("one", "two"):
        folder = write_files(tmp_path / "site", {"hello.py": saying(text)})
        done = first.cli("deploy", folder)
        assert (done.returncode, f"{first.url}/fn/hello" in done.out) == (0, True), done.err
        reply = first.call("hello")
        assert (reply.text, reply.headers["Hotplate-Start"]) == (text, "warm")
    assert first.cli("rollback", "hello").returncode == 0
    assert first.call("hello").text == "one"
    kill(first)
    flags = first.namespace.flags if backend == "kubernetes" else ()
    second = serve({}, *flags, path=None, backend=backend)
    assert second.call("hello").text == "one"
    listed = json.loads(second.cli("versions", "--json").out)
    assert [(each["version"], each["current"]) for each in listed] == [(2, False), (1, True)]
    assert second.cli("delete", "hello").returncode == 0
    assert second.call("hello").error == (404, "not_found")
    assert not list(second.state.glob("uploads/*"))


def test_a_failed_deploy_changes_nothing_and_gives_the_cause(server, tmp_path):
    send(server, {"a.py": saying("old")})
    before = server.api("deploys"), sorted(server.state.glob("uploads/*"))
    broken = "def handler(request): pass\nraise KeyError('no config')"
    folder = write_files(tmp_path, {"a.py": saying("new"), "fresh.py": saying("x"), "z.py": broken})
    done = server.cli("deploy", folder)
    assert done.returncode == 1
    assert 'z.py", line 2' in done.err
    assert "nothing has changed: z: KeyError: 'no config'" in done.err
    assert (server.call("a").text, server.call("fresh").status) == ("old", 404)
    assert (server.api("deploys"), sorted(server.state.glob("uploads/*"))) == before
    eventually(lambda: not server.sandboxes("fresh"))


def test_a_build_is_streamed_and_needs_only_what_was_sent(server, tmp_path):
    name, data = wheel("greeting", "1.0", "WORD = 'built'")
    files = {
        "built.py": "import greeting, os\ndef handler(request): return [greeting.WORD, sorted(os.listdir(os.path.dirname(__file__)))]",
        "requirements.txt": "--no-index\n--find-links wheels\ngreeting",
        f"wheels/{name}": data,
        ".gitignore": "wheels/\nprivate.txt",
        "private.txt": "",
        ".env": "A=1",
    }
    done = server.cli("deploy", write_files(tmp_path, files))
    assert (done.returncode, "greeting==1.0" in done.err) == (0, True), done.err
    assert ".env is not sent" in done.err
    assert server.call("built").json() == ["built", [".gitignore", "built.py", "requirements.txt"]]
    failed = send(server, {"built.py": saying("x"), "requirements.txt": "--no-index\nabsent"})
    assert "absent" in failed["error"]["detail"]
    assert server.call("built").json()[0] == "built"


def test_no_call_fails_during_deploys(server):
    config = "functions: {busy: {max_instances: 1}}"
    send(server, {"busy.py": saying("0"), "hotplate.yaml": config})
    seen = set()

    def call_until_last():
        while (reply := server.call("busy")).text != "3":
            seen.add(reply.status)

    with ThreadPoolExecutor(2) as threads:
        callers = [threads.submit(call_until_last) for _ in range(2)]
        for number in "123":
            assert "deployed" in send(server, {"busy.py": saying(number), "hotplate.yaml": config})
            assert server.call("busy").text == number
    assert [each.result() for each in callers] == [None, None]
    assert seen == {200}


def test_more_functions_than_fit_in_memory_can_be_deployed(serve):
    server = serve({"unused": ""}, "--memory-budget", "768Mi", path=None)
    names = [f"f{number}" for number in range(6)]
    assert len(send(server, {f"{name}.py": saying(name) for name in names})["deployed"]) == 6
    assert [server.call(name).text for name in names] == names


def test_a_rollback_passes_over_a_version_that_was_rolled_back(server):
    def roll_back(query=""):
        event = json.loads(server.ask("POST", f"deploys/r/rollback{query}").body.splitlines()[-1])
        return event.get("error", {}).get("reason") or server.call("r").text

    for text in ("good", "bad", "bad"):
        send(server, {"r.py": saying(text)})
    assert roll_back() == "good"
    [third] = send(server, {"r.py": saying("worse")})["deployed"]
    assert (third["version"], roll_back(), roll_back()) == (3, "good", "not_found")
    assert (roll_back("?to=2"), roll_back(f"?to={third['revision']}")) == ("bad", "worse")


def test_deleting_lets_running_and_waiting_calls_finish(server, gate):
    send(server, {"slow.py": SLOW, "hotplate.yaml": "functions: {slow: {max_instances: 1}}"})

    def load():
        found = next(each for each in server.api("functions") if each["name"] == "slow")
        return found["running"], found["waiting"]

    with ThreadPoolExecutor(2) as threads:
        calls = [
            threads.submit(server.call, "slow", f"{gate.wait}, time.sleep(0.5)") for _ in range(2)
        ]
        eventually(lambda: load() == (1, 1))
        gate.open()
        assert server.ask("DELETE", "deploys/slow").json()["drained"]
    assert [each.result().text for each in calls] == ["done", "done"]
    assert (server.call("slow").status, server.sandboxes("slow")) == (404, [])


def test_a_deployed_function_takes_the_place_of_the_folder_s_until_it_is_deleted(server):
    assert server.ask("DELETE", "deploys/own").error == (409, "conflict")
    send(server, {"own.py": saying("deployed")})
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "own is served as it was deployed" in server.log)
    assert server.call("own").text == "deployed"
    assert server.ask("DELETE", "deploys/own").status == 200
    assert server.request("/taken").text == "folder"


@pytest.mark.parametrize(
    ("files", "query", "cause"),
    [
        ({"../x.py": ""}, "", "outside its folder"),
        ({"x.py": saying("x")}, "?entry=../../x.py", "at the top of the folder"),
        ({"notes.txt": ""}, "", "has no function"),
        ({"hotplate.yaml": "functions: {x: {timeuot: 1s}}"}, "", "hotplate.yaml:1"),
        ({"hotplate.yaml": "functions: {x: {source: ..}}"}, "", "outside the project's folder"),
        ({"x.py": saying("x"), "hotplate.yaml": "functions: {x: {route: /taken}}"}, "", "belongs"),
        (
            {"x.py": saying("x"), "hotplate.yaml": "environments: {python: {python: .venv}}"},
            "",
            "is not sent",
        ),
        ({"f.py": SECRET, "hotplate.yaml": USES_SECRET}, "", "hotplate secret set db"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(server, files, query, cause):
    detail = send(server, files, query)["error"]["detail"]
    assert cause in detail
    assert str(server.state) not in detail


def test_an_upload_that_is_too_large_or_no_zip_is_refused(server):
    too_large = server.ask("POST", "deploys", headers={"Content-Length": str(2**21)})
    assert too_large.error == (413, "too_large")
    assert b"not a valid zip" in server.ask("POST", "deploys", b"text").body


def test_a_secret_file_is_never_sent(server, tmp_path):
    config = "functions: {f: {secrets: {TOKEN: {from_file: token.txt}}}}"
    files = {"f.py": SECRET, "token.txt": "hunter2", "hotplate.yaml": config}
    done = server.cli("deploy", write_files(tmp_path, files))
    assert (done.returncode, "hotplate secret set" in done.err) == (1, True)


def test_a_stored_secret_reaches_its_function_and_is_never_given_back(serve):
    files = {"f.py": SECRET, "hotplate.yaml": USES_SECRET}
    server = serve(files)
    assert "hotplate secret set db" in server.call("f").json()["detail"]
    said = []
    for value in ("first-value", "second-value"):
        said.append(server.cli("secret", "set", "db", stdin=f"\ufeff{value}\r\n".encode()))
        assert server.call("f").text == value
    said += [server.cli("secret", "set", "db", "third-value"), server.cli("secret", "list")]
    assert [each.returncode for each in said] == [0, 0, 2, 0]
    assert server.ask("DELETE", "secrets/db").error == (409, "conflict")
    assert server.ask("GET", "secrets/db").status == 405
    assert server.ask("PUT", "secrets/db", b" ").error == (400, "bad_request")
    assert "-value" not in server.log + "".join(each.out + each.err for each in said)
    stored = b"".join(file.read_bytes() for file in server.state.glob("secrets.db*"))
    assert b"first-value" not in stored
    kill(server)
    assert serve(files).call("f").text == "second-value"


def test_a_stateless_server_refuses_what_only_it_would_know(serve, tmp_path):
    server = serve({"f.py": saying("x")}, "--stateless")
    refused = [
        server.call("f", headers={"Prefer": "respond-async"}),
        server.ask("POST", "deploys", b""),
        server.ask("PUT", "secrets/a", b"b"),
        server.ask("POST", "keys/a"),
    ]
    assert {each.error for each in refused} == {(501, "stateless")}
    files = {"f.py": saying("x"), "hotplate.yaml": "functions: {f: {schedule: '@daily'}}"}
    scheduled = Server(tmp_path / "other", files, "--stateless")
    assert scheduled.process.wait(100) == 1
    assert "f has a schedule, but schedules need a single server" in scheduled.log


def test_a_reload_neither_takes_a_deployed_route_nor_waits_with_auth(serve):
    server = serve({"own.py": saying("own")})
    send(server, {"pay.py": saying("pay"), "hotplate.yaml": "functions: {pay: {route: /pay}}"})
    config = "functions: {own: {auth: api_key}, new: {route: /pay}}"
    files = {"hotplate.yaml": config, "new.py": saying("new"), "own.py": f"{saying('x')}\n1 / 0"}
    write_files(server.project, files)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "the reload failed in part" in server.log)
    assert "new does not get the route /pay" in server.log
    assert (server.request("/pay").text, server.call("own").status) == ("pay", 401)


def test_an_upload_s_folder_is_used_again_only_if_it_is_unharmed(tmp_path):
    uploads = UploadStore(tmp_path, Limits())
    with uploads.receiving() as received:
        received.write(zipped({"f.py": "code"}))
        digest = uploads.keep(received)
    file = uploads.unpacked(digest) / "f.py"
    written = file.stat().st_mtime_ns
    assert (uploads.unpacked(digest) / "f.py").stat().st_mtime_ns == written
    file.write_bytes(bytes(4))
    assert (uploads.unpacked(digest) / "f.py").read_text() == "code"
