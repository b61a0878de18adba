"""`--require-functions`. What replicas add to it is in test_kubernetes_releases.py."""

import json
import shutil

import pytest

from hotplate.fronts.native.release_record import Recorder
from hotplate.fronts.native.settings import NativeSettings
from hotplate.model.function import Environment, Function, Handler, Scaling
from hotplate.model.release_history import History, Served
from tests.operating.test_replicas import replicas
from tests.support.files import write_files
from tests.support.services import needs, on
from tests.support.takeover import Successor
from tests.support.waiting import TIMEOUT, eventually

FLAG = "--require-functions"
GOOD = "def handler(request): return eval(request.text or '1')\n"
BAD = f"import no_such_module\n{GOOD}"


def readiness(server):
    reply = server.admin("/readyz")
    return "" if reply.status == 200 else reply.text


def ready(server):
    eventually(lambda: not readiness(server))
    return server


def refusal(server):
    """What /readyz says once a function has failed."""
    return eventually(lambda: "cannot run" in (text := readiness(server)) and text)


def problems(server):
    return {each["name"]: each["problem"] for each in server.api("functions") if each["problem"]}


def warm(server, name):
    return sum(each["state"] == "ready" for each in server.sandboxes(name))


def stop(server):
    server.process.terminate()
    server.process.wait()


@pytest.mark.parametrize("backend", [on("process"), on("docker")])
def test_a_first_install_is_ready_only_once_every_function_loads(serve, backend):
    server = serve({"good.py": GOOD, "bad.py": BAD}, FLAG, "--watch", backend=backend)
    assert "bad cannot run: " in refusal(server)
    assert "no_such_module" in readiness(server)
    assert server.admin("/healthz").status == 200
    write_files(server.project, {"bad.py": GOOD})
    assert problems(ready(server)) == {}

    write_files(server.project, {"bad.py": BAD, "new.py": BAD})
    assert "no_such_module" in eventually(lambda: problems(server).get("bad"))
    assert 'hotplate_function_problem{function="bad"} 1.0' in server.admin("/metrics").text
    assert "bad: its new revision failed" in server.cli("ps").err
    assert (server.call("bad").text, readiness(server)) == ("1", "")
    write_files(server.project, {"bad.py": GOOD})
    eventually(lambda: "bad" not in problems(server))
    assert "hotplate_reload_failed 0.0" in server.admin("/metrics").text
    write_files(server.project, {"hotplate.yaml": "defaults: ["})
    eventually(lambda: "hotplate_reload_failed 1.0" in server.admin("/metrics").text)


def test_a_missing_secret_holds_a_first_install_and_a_deployed_function_holds_no_restart(serve):
    config = "functions: {f: {secrets: {TOKEN: {from_store: token}}}}"
    server = serve({"f.py": GOOD, "hotplate.yaml": config}, FLAG)
    assert "the secret token is missing" in refusal(server)
    server.cli("secret", "set", "token", stdin=b"sesame")
    ready(server)
    assert server.cli("deploy", server.project).returncode == 0
    stop(server)
    shutil.rmtree(server.state / "uploads")
    (server.state / "served.json").write_text("damaged")
    assert list(problems(ready(serve({}, FLAG, path=None)))) == ["f"]


def test_it_waits_for_slow_loads_steps_and_minimums(serve, gate):
    config = f"""
        functions:
          slow: {{min_instances: 2}}
          once: {{handler: f.py, max_calls: 1, min_instances: 1, max_instances: 1}}
          released: {{handler: f.py, release: [python3, -c, "{gate.wait}"]}}
    """
    files = {"slow.py": f"{gate.wait}\n{GOOD}", "f.py": GOOD, "hotplate.yaml": config}
    server = serve(files, FLAG)
    waits = ["released waits for its build or its release command", "slow is loading"]
    eventually(lambda: sorted(readiness(server).splitlines()) == waits)
    gate.open()
    ready(server)
    assert (warm(server, "slow"), warm(server, "once"), server.api("calls?function=once")) == (
        2,
        1,
        [],
    )
    assert server.call("once").headers["Hotplate-Start"] == "warm"


def test_a_restart_serves_what_works_and_remembers_what_has_loaded(serve, tmp_path):
    def restart(server, files):
        stop(server)
        return ready(serve(files, FLAG))

    def needy():
        return Served(*json.loads((server.state / "served.json").read_text())["needy"])

    write_files(tmp_path, {"outside/up": ""})
    config = f"""
        volumes: {{outside: {{path: {tmp_path}/outside, read_only: true}}}}
        functions: {{f: {{}}, needy: {{mounts: {{outside/: outside}}}}}}
    """
    files = {"f.py": GOOD, "needy.py": f"open('outside/up')\n{GOOD}", "hotplate.yaml": config}
    server = ready(serve(files, FLAG))
    (tmp_path / "outside/up").unlink()
    server = restart(server, {})
    assert (list(problems(server)), needy().works, needy().has_loaded) == (["needy"], False, True)
    server = restart(server, {"needy.py": BAD})
    assert (list(problems(server)), needy().has_loaded) == (["needy"], False)
    assert server.call("f").text == "1"


def test_a_takeover_drops_a_discovered_function_only_with_its_file(serve):
    old = ready(serve({"f.py": GOOD, "g.py": GOOD}, FLAG))
    misspelt = Successor(old, {"g.py": GOOD.replace("handler", "handlr")}, FLAG)
    assert misspelt.process.wait(TIMEOUT) == 1
    assert "g cannot run: it is no longer discovered in g.py" in misspelt.log
    assert old.call("g").text == "1"
    (old.project / "g.py").unlink()
    with Successor(old, {}, FLAG) as new:
        assert "g was served before, and this release does not have it" in new.log


def test_settings_and_scaling_are_part_of_a_release():
    def setup(scaling=None, **settings):
        function = Function("f", "", Handler("f.py"), Environment(""), scaling=scaling or Scaling())
        return Recorder(NativeSettings(**settings), None).setup(function)

    assert setup() == setup(port=1, takeover=True)
    assert len({setup(), setup(memory_budget=1), setup(Scaling(start_timeout=1))}) == 3


def test_a_restart_is_as_warm_as_before_though_not_all_functions_fit(serve):
    names = [f"f{number}" for number in range(8)]
    config = "environments: {python: {pool_size: 0}}\ndefaults: {memory: 128Mi}"
    files = {f"{name}.py": f"print('loaded')\n{GOOD}" for name in names}
    flags = (FLAG, "--memory-budget=384Mi")
    server = ready(serve(files | {"hotplate.yaml": config}, *flags))
    stop(server)
    history = server.state / "served.json"
    served = json.loads(history.read_text())
    assert sum(Served(*each).warm for each in served.values()) == 3
    counts = {"f5": 2, "f7": 1}
    history.write_text(json.dumps({k: [*v[:5], counts.get(k, 0)] for k, v in served.items()}))
    server = ready(serve({}, *flags))
    assert {name: warm(server, name) for name in names} == dict.fromkeys(names, 0) | counts
    eventually(lambda: all(len(server.api(f"logs?function={n}")["logs"]) >= 2 for n in names))


@needs("postgres")
def test_servers_with_a_database_compare_themselves_with_each_other(database, tmp_path):
    with replicas(tmp_path) as start:
        old = ready(start(database, FLAG, files={"f.py": GOOD, "g.py": GOOD}))
        new = start(database, FLAG, files={"f.py": BAD, "g.py": GOOD})
        assert refusal(new).startswith("f cannot run")
        stop(old)
        assert (list(problems(ready(new))), warm(new, "g")) == (["f"], 1)
        ready(start(database, FLAG, files={"f.py": f"{BAD}# still", "g.py": GOOD}))


WORKED = Served("old", "old", "spec", has_loaded=True)
FAILED = Served("old", "old", "spec", works=False)
FAILS_NOW = Served("old", "old", "spec", works=False, has_loaded=True)
KEPT = Served("old", "new", "new spec", has_loaded=True)


def takeover(served):
    return History([{"f": served}], {}, True, is_takeover=True)


@pytest.mark.parametrize(
    ("history", "revision", "of_the_project", "deployed"),
    [
        pytest.param(History(), "new", True, False, id="first install"),
        pytest.param(History([{}]), "new", True, False, id="new function"),
        pytest.param(History([{"f": WORKED}]), "old", False, False, id="restart"),
        pytest.param(History([{"f": WORKED}]), "new", True, False, id="release"),
        pytest.param(History([{"f": KEPT}]), "new", False, False, id="restart after a bad edit"),
        pytest.param(History([{"f": FAILED}], {}, True), "new", False, False, id="broken before"),
        pytest.param(History([{"f": WORKED}], {}, True), "new", True, True, id="upgrade"),
        pytest.param(History([{"f": WORKED}], {}, True), "old", False, False, id="scale-up"),
        pytest.param(History([{"f": WORKED}], {"f": 1}, True), "old", True, True, id="works there"),
        pytest.param(
            History([{"f": KEPT}], {}, True), "new", True, True, id="others have the good"
        ),
        pytest.param(History([{"f": WORKED}], {}, True), "set up anew", True, True, id="settings"),
        pytest.param(History([{"f": FAILS_NOW}], {}, True), "old", False, False, id="outage"),
        pytest.param(History([{"f": FAILS_NOW}], {}, True), "new", True, True, id="edit in one"),
        pytest.param(takeover(WORKED), "old", True, True, id="takeover of a cold function"),
        pytest.param(takeover(FAILED), "new", False, False, id="takeover of a broken one"),
        pytest.param(takeover(FAILS_NOW), "old", False, False, id="takeover in an outage"),
        pytest.param(takeover(FAILS_NOW), "new", True, True, id="with an edit"),
        pytest.param(takeover(FAILS_NOW), "set up anew", True, True, id="with other settings"),
    ],
)
def test_which_failures_are_regressions(history, revision, of_the_project, deployed):
    release = {
        "old": ("old", "spec", ""),
        "new": ("new", "new spec", ""),
        "set up anew": ("old", "spec", "new setup"),
    }[revision]
    assert history.is_regression("f", *release, is_deployed=False) == of_the_project
    assert history.is_regression("f", *release, is_deployed=True) == deployed
