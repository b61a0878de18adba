"""Activations over HTTP, in containers, in both dialects."""

import base64
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.support.docker import docker, inspect, owner_of
from tests.support.images import Repository
from tests.support.kubernetes import Namespace
from tests.support.openwhisk import Couch, Invoker, W, manifest, runtime_image
from tests.support.services import BUSYBOX_IMAGE, REGISTRY, needs
from tests.support.waiting import eventually

pytestmark = [needs("docker"), needs("couchdb")]

KEYS = {"aes-128": bytes(16), "aes-256": bytes(range(32))}
ECHO = "def main(args): return args"
ABOUT = """
    import os, socket, sys
    AT_INIT = dict(os.environ)
    print("loading")
    def main(args):
        print("out", args.get("say"))
        print("err", end="", file=sys.stderr)
        return dict(args=args, init=AT_INIT, run=dict(os.environ), host=socket.gethostname(), cwd=os.getcwd())
"""


def variables(dialect):
    cells = [{"initialCount": 1, "memory": "128 MB"}]
    keys = {name: base64.b64encode(key).decode() for name, key in KEYS.items()}
    own = {f"{W}parameterStorage_{name.replace('-', '')}": key for name, key in keys.items()}
    given = own if dialect == "apache" else {"ENCRYPTION_KEYS": json.dumps(keys)}
    given |= {
        f"{W}concurrencyLimit_max": "10",
        f"{W}containerPool_userMemory": "640m",
        "USER_MEMORY": "640m",
    }
    given |= {"CONTAINERS_API_HOST": "https://api:443", "WHISK_API_HOST_NAME": "api"}
    # Apache's Ansible playbooks set this whatever else they do.
    given[f"{W}containerFactory_containerArgs_network"] = "bridge"
    return given | {"RUNTIMES_MANIFEST": manifest(runtime_image(), cells)}


@pytest.fixture(scope="module", params=["apache", "digitalocean"])
def invoker(request, tmp_path_factory):
    dialect, flags = request.param, ("--pause-grace", "100ms")
    couch = Couch(prefixed=dialect == "apache")
    with Invoker(
        tmp_path_factory.mktemp(dialect), couch, *flags, dialect=dialect, env=variables(dialect)
    ) as server:
        server.is_apache = dialect == "apache"
        server.noun = "action" if server.is_apache else "function"
        yield server


def notes(record):
    return {each["key"]: each["value"] for each in record["annotations"]}


def lines(record):
    pattern = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z (std(?:out|err): .*)"
    return [re.fullmatch(pattern, entry)[1] for entry in record["logs"]]


def error_of(record):
    return record["response"]["statusCode"], record["response"]["result"].get("error")


def locked(key, value):
    nonce = os.urandom(12 if key == "aes-128" else 128)
    sealed = AESGCM(KEYS[key]).encrypt(nonce, json.dumps(value).encode(), None)
    return base64.b64encode(len(nonce).to_bytes(4) + nonce + sealed).decode()


def test_an_activation_has_its_record_its_context_and_its_own_logs(invoker):
    action = invoker.couch.action("about me", ABOUT)
    eventually(lambda: invoker.api("status")["pools"][0]["ready"])
    content = {"say": 1, "TEXT": "a", "LIST": [1, 2], "NONE": None, "__OW_NAMESPACE": "own"}
    message = invoker.message(action, content, initArgs=list(content)[1:], caller="caller")
    message["transid"] += [True, ["parent", 1]]
    ack = invoker.send(message, headers={"Functions-Account": "paying"})
    record, result = ack["response"], ack["response"]["response"]["result"]
    assert result["args"] == {"say": 1}
    at_init = [
        result["init"][name] for name in ("TEXT", "LIST", "NONE", "__OW_NAMESPACE", "__OW_API_HOST")
    ]
    assert at_init == [
        "a",
        "[1,2]",
        *(("", "caller") if invoker.is_apache else ("null", "own")),
        "https://api:443",
    ]
    context = {
        key[5:].lower(): value for key, value in result["run"].items() if key.startswith("__OW_")
    }
    assert (context["action_name"], context["api_key"]) == (
        f"/{invoker.couch.namespace}/about me",
        "u:secret",
    )
    assert (context["activation_id"], context["transaction_id"]) == (
        message["activationId"],
        message["transid"][0],
    )
    assert abs(int(context["deadline"]) - record["end"] - 30_000) < 5000
    assert sorted(lines(record)) == ["stderr: err", "stdout: loading", "stdout: out 1"]
    assert (record["namespace"], record["duration"]) == ("caller", record["end"] - record["start"])
    limits = {"timeout": 30_000, "memory": 128, "logs": 10}
    if invoker.is_apache:
        assert (ack["transid"], notes(record)["limits"]) == (
            message["transid"],
            limits | {"concurrency": 1},
        )
        assert ack["instance"] == {
            "instance": invoker.number,
            "instanceType": "invoker",
            "userMemory": "640 MB",
            "tags": [],
            "dedicatedNamespaces": [],
        }
        assert notes(record).keys() == {"path", "kind", "limits", "timeout", "waitTime", "initTime"}
        assert eventually(lambda: invoker.couch.record(message)).keys() == record.keys() | {
            "_id",
            "_rev",
            "entityType",
            "updated",
        }
    else:
        assert (ack["transid"], ack["invoker"]) == (
            message["transid"][:2],
            {"instance": invoker.number, "userMemory": "0 g"},
        )
        assert list(notes(record)) == [
            "entry",
            "gbs",
            "initTime",
            "kind",
            "limits",
            "path",
            "tier",
            "timeout",
            "waitTime",
        ]
        assert (notes(record)["limits"], result["cwd"]) == (limits, "/tmp")
    [sandbox] = invoker.in_use("about")
    assert inspect(sandbox)["HostConfig"]["ReadonlyRootfs"] is not invoker.is_apache
    eventually(lambda: inspect(sandbox)["State"]["Paused"])
    warm = invoker.run(action, {"say": 2}, caller="caller", cause="a" * 32)
    assert (sorted(lines(warm)), "initTime" in notes(warm)) == (
        ["stderr: err", "stdout: out 2"],
        False,
    )
    assert (notes(warm)["causedBy"], "waitTime" in notes(warm)) == ("sequence", invoker.is_apache)
    assert invoker.run(action, caller="other")["response"]["result"]["host"] != result["host"]
    eventually(
        lambda: re.search(
            r"invocation completed.* account=paying .* containerType=prewarm", invoker.log
        )
    )
    metrics = invoker.request("/metrics").text
    assert 'counter_invoker_containerStart_counter_total{containerState="warm"} 1.0' in metrics
    assert "counter_database_getDocument_start_total 1.0" in metrics


@pytest.mark.thorough("digitalocean")
def test_the_trace_context_reaches_its_own_activation_alone(invoker):
    action = invoker.couch.action("traced", ABOUT)
    for given in (f"00-{'1' * 32}-{'2' * 16}-01", ""):
        record = invoker.run(action, traceContext={"traceparent": given} if given else None)
        assert record["response"]["result"]["run"]["__OW_TRACEPARENT"] == given


@pytest.mark.thorough("digitalocean")
def test_the_receipt_comes_first_and_the_activation_outlives_its_caller(invoker):
    action = invoker.couch.action(
        "slow", "import time\ndef main(args): return time.sleep(1) or args"
    )
    message, unstored = (
        invoker.message(action, {"a": 1}, blocking=False, limits={"storeActivations": each})
        for each in (True, False)
    )
    assert invoker.send(unstored)["response"] == unstored["activationId"]
    with invoker.open("/invoke", json.dumps(message)) as receipt:
        assert (receipt.status, invoker.couch.record(message)) == (200, None)
    assert eventually(lambda: invoker.couch.record(message))["response"]["result"] == {"a": 1}
    assert invoker.couch.record(unstored) is None
    refused = invoker.request("/invoke", b"{}")
    assert (refused.status, refused.body, invoker.request("/ping").status) == (400, b"", 200)


def test_attachments_are_fetched_once_however_many_ask(invoker):
    data = base64.b64encode(ECHO.encode()).decode()
    inline = {
        "attachmentName": f"mem:{base64.urlsafe_b64encode(ECHO.encode()).decode()}",
        "attachmentType": "text/plain",
    }
    stored = {"attachmentName": "couch:file", "attachmentType": "application/octet-stream"}
    attachments = {
        "_attachments": {"file": {"content_type": "application/octet-stream", "data": data}}
    }
    for action in (
        invoker.couch.action("inline", inline),
        invoker.couch.action("stored", stored, more=attachments),
    ):
        with ThreadPoolExecutor(3) as callers:
            records = list(callers.map(invoker.run, [action] * 3, [{"a": 1}] * 3))
        assert [each["response"]["result"] for each in records] == [{"a": 1}] * 3
    assert (
        "counter_database_getDocumentAttachment_start_total 1.0" in invoker.request("/metrics").text
    )
    missing = f"{invoker.noun.title()} could not be found or may have been deleted."
    assert error_of(invoker.run(invoker.couch.action("lost", stored))) == (1, missing)


@pytest.mark.thorough("digitalocean")
def test_the_revision_that_was_called_runs_or_else_the_newest(invoker):
    old = invoker.couch.action("revised", "def main(a): return {'n': 1}")
    invoker.couch.action("revised", "def main(a): return {'n': 2}")
    called = (old, old | {"revision": f"1-{'0' * 32}"})
    assert [invoker.run(each)["response"]["result"]["n"] for each in called] == [1, 2]


def test_parameters_are_decrypted_with_the_key_that_each_names(invoker):
    action = invoker.couch.action(
        "secretive", ABOUT, annotations=[{"key": "provide-api-key", "value": False}]
    )
    content = {"a": locked("aes-128", "text"), "B": locked("aes-256", {"c": 1}), "d": "plain"}
    record = invoker.run(
        action, content, lockedArgs={"a": "aes-128", "B": "aes-256"}, initArgs=["B"]
    )
    result = record["response"]["result"]
    assert (result["args"], result["init"]["B"]) == ({"a": "text", "d": "plain"}, '{"c":1}')
    assert "__OW_API_KEY" not in result["run"]
    for key, status in (("aes-256", 400), ("noop", 200 if invoker.is_apache else 400)):
        message = invoker.message(action, content, lockedArgs={"a": key})
        assert invoker.request("/invoke", json.dumps(message)).status == status


@pytest.mark.parametrize(
    ("code", "apache", "go"),
    [
        ("def main(a): 1 / 0", "ZeroDivisionError", None),
        ("def main(:", "SyntaxError", None),
        (
            "import os\ndef main(a): os._exit(1)",
            "The action did not produce a valid response and exited unexpectedly.",
            None,
        ),
        (
            "import os\nos._exit(1)",
            "The action did not initialize and exited unexpectedly.",
            "The function did not produce a valid response and exited unexpectedly.",
        ),
        (
            "def main(a): return {'a': len(b'x' * 300_000_000)}",
            "The action exhausted its memory and was aborted.",
            None,
        ),
        (
            "import time\ndef main(a): time.sleep(60)",
            "The action exceeded its time limits of 3000 milliseconds.",
            None,
        ),
    ],
    ids=["raises", "syntax", "exits", "exits in init", "memory", "hangs"],
)
def test_a_user_s_fault_is_status_2_and_costs_the_container(invoker, code, apache, go):
    timeout = 3000 if "time limits" in apache else 30_000
    record = invoker.run(invoker.couch.action("faulty", code, timeout=timeout))
    assert error_of(record) == (
        2,
        apache if invoker.is_apache else go or apache.replace("action", "function"),
    )
    assert notes(record)["timeout"] == ("time limits" in apache)
    if invoker.is_apache:
        assert (
            lines(record)[-1]
            == "stderr: The action did not initialize or run as expected. Log data might be missing."
        )
    elif apache.endswith("."):
        assert lines(record)[-1] == f"stderr: {error_of(record)[1]} Logs might be missing."
    assert any("Error" in line for line in lines(record)) == apache.endswith("Error")
    eventually(lambda: not invoker.in_use("faulty"))


@pytest.mark.parametrize("code", [None, " "], ids=["none", "blank"])
def test_a_docker_action_without_code_runs_what_its_image_has(invoker, code):
    action = invoker.couch.action("built", code, "blackbox", exec={"image": runtime_image()})
    assert invoker.run(action)["response"]["result"] == {"built": "in"}


@pytest.mark.parametrize("entrypoint", [[], ["/absent"]], ids=["none", "absent"])
def test_an_image_without_its_executable_is_named(invoker, entrypoint):
    repository, tag = Repository("no-executable"), str(len(entrypoint))
    repository.push(tag, {"file": b""}, Entrypoint=entrypoint)
    image = f"{repository.name}:{tag}"
    record = invoker.run(invoker.couch.action("bare", "", "blackbox", exec={"image": image}))
    assert error_of(record) == (2, f"executable file not found in image {image}")


def test_what_cannot_be_run_has_its_status_and_text(invoker):
    couch = invoker.couch
    unknown = (
        "Action version is not compatible and cannot be invoked."
        if invoker.is_apache
        else "Failed to provision resources to run the function."
    )
    assert error_of(invoker.run(couch.action("unknown", ECHO, "cobol:1"))) == (3, unknown)
    absent = f"{REGISTRY}/tests/absent:1"
    for image, code, said in (
        (absent, 2, f"Failed to pull container image '{absent}'."),
        (BUSYBOX_IMAGE, 2, "exited unexpectedly"),
    ):
        status, text = error_of(
            invoker.run(couch.action("box", "", "blackbox", exec={"image": image}))
        )
        assert (status, said in text) == (code, True)
    record = invoker.run(
        couch.action(
            "box",
            "MARKERS = False\ndef main(a): return print(1) or a",
            "blackbox",
            exec={"image": runtime_image()},
        )
    )
    assert (error_of(record), "issue" in str(record["logs"])) == ((0, None), False)
    if invoker.is_apache:
        said = "memory size 1024 MB exceeds allowed threshold of 512 MB"
        assert error_of(invoker.run(couch.action("large", ECHO, memory=1024))) == (1, said)
        record = invoker.run(couch.action("brief", ECHO), limits={"minActionTimeout": 40_000})
        assert error_of(record) == (
            1,
            "duration 30000 milliseconds below allowed threshold of 40000 milliseconds",
        )
        assert (record["duration"], notes(record)["kind"], len(notes(record))) == (0, "unknown", 2)
        record = invoker.run(couch.action("stuck", "import time\ntime.sleep(60)", timeout=200))
        assert error_of(record) == (
            2,
            "The action exceeded its time limits of 200 milliseconds during initialization.",
        )


def test_results_and_logs_are_bounded(invoker):
    code = """
        def main(args):
            global MARKERS
            MARKERS = not args.get("silent")
            print(("y" * 99 + "\\n") * args.get("lines", 0), end="")
            return {"a": "x" * args.get("size", 0)}
    """
    action, limit = (
        invoker.couch.action("wordy", code, logs=1),
        2**20 if invoker.is_apache else 2**10,
    )
    status, text = error_of(invoker.run(action, {"size": 2**20}, limits={"truncationSize": "9 B"}))
    said = 'produced a response that exceeded the allowed length: 1048585 > 1048576 bytes. The truncated response was: {"a": "xx'
    assert (status, text) == (1, f"The {invoker.noun} {said}")
    cut = invoker.run(action, {"lines": limit // 50})
    assert (
        lines(cut)[-1]
        == f"stderr: Logs were truncated because the total bytes size exceeds the limit of {limit} bytes."
    )
    assert limit / 2 < sum(map(len, cut["logs"][:-1])) <= limit
    silent = invoker.run(action, {"silent": True})
    assert ("initTime" in notes(cut), "initTime" in notes(silent)) == (False, invoker.is_apache)
    missing = "Data" if invoker.is_apache else "Logs"
    assert lines(silent) == [
        f"stderr: There was an issue while collecting your logs. {missing} might be missing."
    ]
    assert "initTime" in notes(invoker.run(action))


@pytest.mark.thorough("digitalocean")
def test_activations_overlap_in_one_container_and_its_output_goes_to_hotplate_s_logs(invoker):
    code = """
        import socket, threading
        MEETING = threading.Barrier(5)
        def main(args): return print("overlapping") or {"host": [MEETING.wait(20), socket.gethostname()][1]}
    """
    action = invoker.couch.action("crowd", code, concurrency=5)
    with ThreadPoolExecutor(5) as callers:
        records = list(callers.map(invoker.run, [action] * 5))
    assert len({each["response"]["result"]["host"] for each in records}) == 1
    assert sum("initTime" in notes(each) for each in records) == 1
    assert not any(each["logs"] for each in records)
    eventually(lambda: invoker.cli("logs").out.count("overlapping") == 5)


@pytest.mark.thorough("digitalocean")
def test_a_warm_container_that_answers_503_is_replaced_and_the_activation_runs(invoker):
    code = "calls = []\ndef main(a): return (503, '') if calls else calls.append(1) or a"
    action = invoker.couch.action("tired", code)
    assert [error_of(invoker.run(action)) for _ in range(2)] == [(0, None)] * 2


def test_a_container_that_is_killed_while_it_starts_fails_no_activation(start):
    given = {f"{W}containerFactory_containerArgs_extraEnvVars_0": "LISTEN_AFTER=2"}
    server = start(Couch(), "--memory-budget", "128Mi", env=given)
    action = server.couch.action("waited", ECHO)

    def kill():
        running = docker("ps", "--quiet", f"--filter=label=hotplate.owner={owner_of(server)}")
        return running and docker("kill", running.split()[0], check=False)

    with ThreadPoolExecutor(4) as callers:
        records = callers.map(server.run, [action] * 4)
        eventually(kill)
        assert list(map(error_of, records)) == [(0, None)] * 4


def test_free_capacity_ends_where_it_began(start):
    server = start(Couch(), "--pause-grace", "1ms", "--idle-timeout", "2s")
    action = server.couch.action("some", "def main(a): return 1 / 0 if a['fail'] else a")
    for number in range(200):
        assert error_of(server.run(action, {"fail": number % 50 == 49}))[0] == 2 * (
            number % 50 == 49
        )
        time.sleep(0.005)  # to pass the grace, and not to wait for anything
    eventually(lambda: server.api("status")["memory"]["used"] == 0)


def test_reactive_stem_cells_follow_cold_starts(start):
    reactive = {"minCount": 0, "maxCount": 2, "ttl": "1 second", "threshold": 1, "increment": 5}
    given = {
        "RUNTIMES_MANIFEST": manifest(
            runtime_image(), [{"initialCount": 0, "memory": "128 MB", "reactive": reactive}]
        ),
        f"{W}containerPool_prewarmExpirationCheckInterval": "1 second",
    }
    server = start(Couch(), env=given)
    server.run(server.couch.action("f", ECHO))
    eventually(lambda: [pool["size"] for pool in server.api("status")["pools"]] == [2])
    eventually(lambda: not server.api("status")["pools"])


@needs("kubernetes")
def test_actions_run_as_pods_too(start):
    with Namespace(restricted=False) as namespace:
        server = start(Couch(), *namespace.flags, backend="kubernetes", env=variables("apache"))
        action = server.couch.action("f", ABOUT)
        first, second, other = (
            server.run(action),
            server.run(action, {"say": 2}),
            server.run(action, caller="other"),
        )
        assert sorted(lines(second)) == ["stderr: err", "stdout: out 2"]
        assert len({each["response"]["result"]["host"] for each in (first, second, other)}) == 2
        assert (
            error_of(server.run(server.couch.action("g", "import os\ndef main(a): os._exit(1)")))[0]
            == 2
        )
