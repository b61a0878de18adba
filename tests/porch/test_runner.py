"""The runner with no cluster, and the wrapper server on its own."""

import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from urllib.request import urlopen

import grpc
import psutil
import pytest
import trustme

from hotplate import guest
from hotplate.cli import porch_commands
from hotplate.clients import krm
from hotplate.fronts.porch import wrapper_bundle
from tests.server.test_web_apps import unused_port
from tests.support import krm_functions
from tests.support.files import write_files
from tests.support.marks import needs_program
from tests.support.porch import EMPTY, PREFIX, Client, Porch
from tests.support.server import HOTPLATE, hotplate
from tests.support.waiting import TIMEOUT, eventually

# It does what the first line of its input says, and otherwise passes its input on.
OBEY = """#!/bin/sh
IFS= read -r first
case "$first" in
'#!'*) eval "${first#??}" ;;
*) printf '%s\\n' "$first"; cat ;;
esac
"""
FAILED = """#!cat; echo oh no >&2; exit 3
kind: ResourceList
results:
- {message: too few, severity: error, resourceRef: {apiVersion: v1, kind: Pod, name: a}, field: {path: spec.x}}
- message: a note
"""
FAILURE = """\
function obey:v1 failed: it exited with code 3

[error] v1/Pod/a spec.x: too few

[info]: a note

stderr:
oh no"""
LIMIT = 1_000_000
PROBE = [sys.executable, "-IS", guest.FOLDER / "porch/probe.py"]
CONFIGS = """
kind: FunctionConfig
metadata: {name: tagged}
spec: {image: tagged, prefixes: ["", good.example/a], binaryExecutor: {tags: [v1.2.0, v1.10.1, "^3"], path: obey}}
---
kind: FunctionConfig
metadata: {name: lacking}
spec: {image: lacking, binaryExecutor: {tags: [v1], path: absent}}
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("porch"), {"configs.yaml": CONFIGS})
    flags = (
        "-disable-runtimes",
        "pod,other",
        f"-max-request-body-size={LIMIT}",
        "--warm-up-pod-cache=false",
    )
    flags += ("--function-configs", "configs.yaml", "--builtins", "--pod-ttl=1h30m")
    port = unused_port()
    metrics = {"OTEL_METRICS_EXPORTER": "prometheus", "OTEL_EXPORTER_PROMETHEUS_PORT": str(port)}
    with Porch(folder, *flags, binaries={"obey": OBEY}, env=metrics | {"PRIVATE": "x"}) as running:
        running.metrics_port = port
        yield running


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools") / "t"
    wrapper_bundle.make(folder, str(folder))
    return folder


def start_wrapper(tools, *argv):
    port = unused_port()
    flags = ["--port", str(port), "--max-request-body-size", str(LIMIT), "--", *argv]
    process = subprocess.Popen(
        [tools / "wrapper-server", *flags], env={"PYTHONHOME": "/absent", "PATH": os.defpath}
    )
    probe = [tools / "grpc-health-probe", "-addr", f"localhost:{port}"]
    eventually(
        lambda: (
            process.poll() is not None or subprocess.run(probe, capture_output=True).returncode == 0
        )
    )
    assert process.poll() is None
    return process, Client(f"localhost:{port}")


@pytest.fixture(scope="module")
def wrapper(tools, runner):
    process, client = start_wrapper(tools, runner.project / "functions/obey")
    client.pid = process.pid
    yield client
    client.channel.close()
    process.terminate()
    assert process.wait() == 0


@pytest.fixture(params=["runner", "wrapper"])
def either(request):
    found = request.getfixturevalue(request.param)
    return getattr(found, "client", found)


def sleepers(seconds):
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if each.info["cmdline"] == ["sleep", seconds]
    ]


@pytest.mark.parametrize(
    "given",
    [
        b"# caf\xc3\xa9\r\nkind:   ResourceList\r\nitems: [ 0644, ~ ]",
        b'{"kind": "ResourceList", "items": null}\n',
        b"---\n" + EMPTY + b"---\n",
        b"kind: ResourceList\nitems: [&a {}, *a]\n",
    ],
    ids=["yaml", "json", "markers", "alias"],
)
def test_a_list_passes_through_byte_for_byte(either, given):
    assert either.evaluate("obey:v1", given).resource_list == given


def test_stderr_is_the_log_and_an_error_result_is_no_failure(either):
    listed = b"kind: ResourceList\nresults: [{severity: error}]\n"
    answer = either.evaluate("obey:v1", b"#!echo aside >&2; cat\n" + listed)
    assert (answer.resource_list, answer.log) == (listed, b"aside\n")


def test_a_failure_has_the_code_the_results_and_stderr(either):
    assert either.refusal("obey:v1", FAILED.encode()) == ("INTERNAL", FAILURE)
    code, text = either.refusal("obey:v1", b"#!seq 50000 >&2; exit 1\n")
    assert (code, text.count("\n") > 50_000) == ("INTERNAL", True)


@pytest.mark.parametrize(
    ("end", "words"),
    [("kill -9 $$", "was killed by signal 9 (Killed)"), ("exit 137", "exited with code 137")],
)
def test_a_killed_function_keeps_its_results_and_stderr(either, end, words):
    killed, usual = FAILED.replace("exit 3", end), FAILURE.replace("exited with code 3", words)
    assert either.refusal("obey:v1", killed.encode()) == ("INTERNAL", usual)


def test_a_binary_that_runs_out_of_memory_is_told_so(tmp_path):
    flags = ("--backend=process", "--function-memory=48Mi")
    with Porch(tmp_path, *flags, binaries={"obey": OBEY}) as runner:
        if "missing memory limits" in runner.log:
            pytest.skip("this needs memory limits")
        assert "memory limit" in runner.client.refusal("obey:v1", b"#!exec tail /dev/zero\n")[1]


def test_another_sandbox_s_lack_of_memory_costs_a_killed_function_nothing(tmp_path):
    flags, seconds = ("--backend=process", "--function-memory=48Mi"), f"5{os.getpid()}"
    with Porch(tmp_path, *flags, binaries={"obey": OBEY, "greedy": OBEY}) as runner:
        if "missing memory limits" in runner.log:
            pytest.skip("this needs memory limits")
        killed = FAILED.replace("exit 3", f"sleep {seconds} & wait; exit 137")
        running = runner.client.begin("obey:v1", killed.encode())
        [sleeper] = eventually(lambda: sleepers(seconds))
        assert "memory limit" in runner.client.refusal("greedy:v1", b"#!exec tail /dev/zero\n")[1]
        sleeper.kill()
        assert running.details() == FAILURE.replace("code 3", "code 137")


def overwrite(script, text):
    """Linux refuses for the instant in which the next process is being started from it."""
    try:
        return script.write_text(text)
    except OSError as error:
        if error.errno != errno.ETXTBSY:
            raise


@pytest.mark.parametrize("place", ["functions/f", "elsewhere/f"])
def test_a_binary_is_followed_as_it_is_edited_replaced_and_deleted(tmp_path, place):
    file, script = tmp_path / place, "#!/bin/sh\necho {} >&2; cat\n".format
    listed = {"functions": [{"function": str(file), "images": ["f:v1"]}]}
    write_files(tmp_path, {place: script(1), "new": script(3), "listed": json.dumps(listed)})
    for each in (file, tmp_path / "new"):
        each.chmod(0o755)
    with Porch(tmp_path, "--backend=process", "--config=listed") as runner:
        assert runner.client.evaluate("f:v1").log == b"1\n"
        eventually(lambda: overwrite(file, script(22)))
        assert runner.client.evaluate("f:v1").log == b"22\n"
        (tmp_path / "new").replace(file)
        assert runner.client.evaluate("f:v1").log == b"3\n"
        file.chmod(0o644)
        assert runner.client.refusal("f:v1") == (
            "INTERNAL",
            f"function f:v1 failed: it cannot start: [Errno 13] Permission denied: '{file}'",
        )
        file.unlink()
        assert runner.client.refusal("f:v1")[0] == "NOT_FOUND"


@pytest.mark.parametrize(
    ("output", "flaw"),
    [
        ("", "it is empty"),
        ("kind: Pod", "its kind is Pod"),
        ("[a", "did not find expected ',' or ']' at line 2, column 1"),
        ("kind: ResourceList\nitems: [*absent]", "*absent has no anchor"),
        ("kind: ResourceList\nitems: {}", "items is not a list"),
        ("kind: ResourceList\n---\nkind: ResourceList", "2 documents"),
        ("[" * 600, "nests too deeply"),
        ("- " * 100_000, "nest"),
    ],
    ids=range(8),
)
def test_success_with_anything_but_a_resource_list_is_an_error(either, output, flaw):
    code, text = either.refusal("obey:v1", f"#!cat\n{output}".encode())
    assert (code, "exited with code 0" in text, flaw in text) == ("INTERNAL", True, True), text


def test_the_size_limit_holds_both_ways(either):
    for given in (bytes(LIMIT + 1), b"#!yes\n"):
        code, text = either.refusal("obey:v1", given)
        assert (code, str(LIMIT) in text) == ("RESOURCE_EXHAUSTED", True), text


def test_a_deadline_or_a_cancellation_kills_the_function(either):
    seconds = f"8{os.getpid()}"
    running = either.begin("obey:v1", f"#!sleep {seconds}\n".encode())
    eventually(lambda: sleepers(seconds))
    assert either.evaluate("obey:v1").resource_list == EMPTY
    running.cancel()
    assert (
        either.refusal("obey:v1", f"#!sleep {seconds}\n".encode(), timeout=0.3)[0]
        == "DEADLINE_EXCEEDED"
    )
    eventually(lambda: not sleepers(seconds))


def test_health_is_serving_for_any_name(either):
    check = either.channel.unary_unary("/grpc.health.v1.Health/Check")
    assert check(b"\x0a\x01x") == b"\x08\x01"
    assert list(either.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")) == [b"\x08\x01"]
    with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
        either.channel.unary_unary("/grpc.health.v1.Health/List")(b"")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", True),
        ("--no-pod-services", False),
        ("-pod-services=false", False),
        ("-no-pod-services=false", True),
    ],
)
def test_a_switch_is_turned_off_in_either_spelling(flags, expected):
    assert (
        porch_commands.porch.make_context("porch", flags.split()).params["pod_services"] is expected
    )


def test_the_probe_imports_nothing_but_sockets(runner):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", *arguments]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return set(re.findall(r"\| +(\S+)$", lines, re.MULTILINE))

    by_probe = imported(*PROBE[1:], "--addr", runner.client.address, "-tls=false", "-service=")
    assert by_probe - imported("-ISc", "") <= {"_socket"}


@pytest.mark.parametrize("flags", ["", "-addr", "-addr=a", "-addr=:1 -other"])
def test_the_probe_names_its_misuse(flags):
    done = subprocess.run([*PROBE, *flags.split()], capture_output=True, text=True)
    assert (done.returncode, "give -addr" in done.stderr) == (1, True)


def test_the_next_process_is_started_ahead(wrapper):
    wrapper.evaluate("f")
    [ahead] = eventually(lambda: psutil.Process(wrapper.pid).children())
    assert wrapper.evaluate("f", b"#!echo $$ >&2; cat\n" + EMPTY).log == b"%d\n" % ahead.pid


def test_a_wrapper_drains_and_says_when_its_entrypoint_cannot_start(tools, runner):
    process, client = start_wrapper(tools, runner.project / "functions/obey")
    seconds, probe = f"7{os.getpid()}", [tools / "grpc-health-probe", f"-addr={client.address}"]
    running = client.begin("f", f"#!sleep {seconds}; cat\n".encode() + EMPTY)
    [sleeper] = eventually(lambda: sleepers(seconds))
    process.send_signal(signal.SIGTERM)
    eventually(lambda: subprocess.run(probe, capture_output=True).returncode)
    sleeper.kill()
    assert (running.result().resource_list, process.wait()) == (EMPTY, 0)
    process, client = start_wrapper(tools, "/absent")
    assert client.refusal("f") == (
        "INTERNAL",
        "function f failed: it cannot start: [Errno 2] No such file or directory: '/absent'",
    )
    process.terminate()
    process.wait()
    assert subprocess.run([tools / "grpc-health-probe", f"-addr={client.address}"]).returncode == 2


@pytest.mark.parametrize(
    ("image", "more", "found"),
    [
        (f"{PREFIX}/obey:v1", {}, True),
        ("obey:v2", {}, False),
        ("tagged:v1.2.0", {}, True),
        ("good.example/a/b/tagged:v1.2.0", {}, True),
        ("good.example/a-not/tagged:v1.2.0", {}, False),
        ("tagged:v3.1.0", {}, True),
        (f"tagged:v1.2.0@sha256:{'0' * 64}", {}, False),
        ("tagged:v9", {"Tag": "~1.10"}, True),
        ("tagged:v1.2.0", {"Tag": ">= 2, < 3"}, False),
        ("tagged:v9", {"Tag": "~3.4.6"}, True),
        ("lacking:v1", {}, False),
        ("anything", {"exec_path": "obey"}, True),
    ],
)
def test_a_binary_is_found_by_prefix_and_tag(runner, image, more, found):
    if found:
        assert runner.client.evaluate(image, **more).resource_list == EMPTY
    else:
        code, text = runner.client.refusal(image, **more)
        assert (code, image in text) == ("NOT_FOUND", True)


def test_a_binary_is_confined_and_recorded(runner):
    assert "is outside" in runner.client.refusal("a", exec_path="../../bin/sh")[1]
    peek = f"#!echo [$PRIVATE] >&2; ls {runner.state}/token >&2 2>/dev/null; cat\n".encode()
    assert runner.client.evaluate("obey:v1", peek + EMPTY).log == b"[]\n"
    eventually(lambda: "exec/obey" in runner.cli("history").out)
    assert (
        "rpc_server" in urlopen(f"http://localhost:{runner.metrics_port}/metrics").read().decode()
    )


def test_a_runner_marks_its_own_errors_with_a_trailer(runner):
    error = runner.client.begin("obey:v1", FAILED.encode()).exception()
    assert ("hotplate-error", "INTERNAL") in error.trailing_metadata()


def test_eval_runs_a_builtin_and_reports_failures(runner):
    given = EMPTY.replace(b"[]", b"\n- {apiVersion: v1, kind: Pod, metadata: {name: a}} # kept")
    given += b"functionConfig: {apiVersion: v1, kind: ConfigMap, data: {namespace: b}}\n"
    address = ("--runner", runner.client.address)
    done = hotplate("porch", "eval", "set-namespace:v0.4.1", *address, stdin=given)
    assert '{name: a, "namespace": "b"}} # kept' in done.out
    failed = hotplate("porch", "eval", "obey:v1", *address, stdin=FAILED.encode())
    assert (failed.returncode, failed.out, FAILURE in failed.err) == (1, "", True)
    assert "no runner answers" in hotplate("porch", "eval", "a", "--runner", "localhost:1").err
    assert runner.client.refusal("other.example/set-namespace:v0.4.1")[0] == "NOT_FOUND"


@needs_program("grpcurl")
def test_grpcurl_finds_the_method_by_reflection(runner):
    def grpcurl(method, request):
        command = [
            "grpcurl",
            "-plaintext",
            "-d",
            json.dumps(request),
            runner.client.address,
            method,
        ]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    given = {"resource_list": "a2luZDogUmVzb3VyY2VMaXN0Cg==", "image": "tagged", "Tag": "1.x"}
    assert list(grpcurl("evaluator.FunctionEvaluator/EvaluateFunction", given).values()) == [
        given["resource_list"]
    ]
    assert grpcurl("grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}


@needs_program("kustomize")
def test_kustomize_uses_the_runner_as_an_exec_function(runner, tmp_path):
    files = {
        "kustomization.yaml": "{resources: [pod.yaml], transformers: [script.yaml]}",
        "pod.yaml": "{apiVersion: v1, kind: Pod, metadata: {name: a}}",
        "warm": f"#!/bin/sh\nexec {' '.join(HOTPLATE)} porch eval starlark:v0.5 --runner {runner.client.address}",
        "script.yaml": """
            apiVersion: fn.kpt.dev/v1alpha1
            kind: StarlarkRun
            metadata: {name: s, annotations: {config.kubernetes.io/function: "exec: {path: ./warm}"}}
            source: ctx.resource_list["items"][0]["spec"] = dict(priority = 7)
        """,
    }
    (write_files(tmp_path, files) / "warm").chmod(0o755)
    built = subprocess.run(
        ["kustomize", "build", "--enable-alpha-plugins", "--enable-exec", tmp_path],
        capture_output=True,
        text=True,
    )
    assert "priority: 7" in built.stdout, built.stderr


@pytest.mark.skipif(
    not krm_functions.SDK.exists() and not os.environ.get("CI"), reason="this needs `make sdk`"
)
def test_functions_that_are_built_on_real_libraries(tmp_path):
    krm_functions.put_libraries_in(tmp_path / "functions")
    binaries = {"node": krm_functions.NODE, "python": krm_functions.PYTHON}
    with Porch(tmp_path, "--backend=process", binaries=binaries) as runner:
        for name in [*binaries] * 2:
            output = runner.client.evaluate(f"{name}:v1", krm_functions.LIST).resource_list
            assert (krm_functions.labelled_by(output), b"a.yaml" in output) == (name, True)


@pytest.mark.skipif(not shutil.which("kpt"), reason="this needs kpt")
def test_kpt_uses_the_runner_as_an_exec_function(runner, tmp_path):
    write_files(tmp_path, {"pod.yaml": "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a # kept\n"})
    warm = f"{' '.join(HOTPLATE)} porch eval set-namespace:v0.4 --runner {runner.client.address}"
    subprocess.run(["kpt", "fn", "eval", tmp_path, "--exec", warm, "--", "namespace=b"], check=True)
    assert "name: a # kept\n  namespace: b\n" in (tmp_path / "pod.yaml").read_text()


def test_tls_and_an_allow_list(tmp_path):
    authority = trustme.CA()
    own = authority.issue_cert("localhost", "127.0.0.1")
    for name, blob in (
        ("ca", authority.cert_pem),
        ("cert", own.cert_chain_pems[0]),
        ("key", own.private_key_pem),
    ):
        blob.write_to_path(tmp_path / name)
    flags = (
        "--backend=process",
        "--tls-cert=cert",
        "--tls-key=key",
        "--allow-image",
        f"{PREFIX}/ob*,other.example/*",
    )
    with Porch(tmp_path, *flags, binaries={"obey": OBEY, "barred": OBEY}) as runner:
        address = ("--runner", runner.client.address, "--runner-ca", tmp_path / "ca")
        assert hotplate("porch", "eval", "obey:v1", *address, stdin=EMPTY).stdout == EMPTY
        for image in ("barred:v1", f"{PREFIX}/obey/../barred:v1"):
            assert "does not allow" in hotplate("porch", "eval", image, *address, stdin=EMPTY).err
        assert runner.client.refusal("obey:v1")[0] == "UNAVAILABLE"
        assert subprocess.run([*PROBE, "-tls", "-addr", runner.client.address]).returncode == 0


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["-unknown"], 2, "not defined: -unknown"),
        (["--warm-up-pod-cache=maybe"], 2, "invalid boolean"),
        (["-pod-ttl", "soon"], 2, "not a duration"),
        (["eval", "f", "--runner=http://localhost:1"], 2, "takes HOST:PORT"),
        (["eval", "f", "--runner=localhost:1", "--runner-ca", __file__], 2, "no certificate"),
        ([], 1, "WRAPPER_SERVER_IMAGE"),
        (
            ["-disable-runtimes=pod", "-config=absent.yaml", "-port=0", "-admin-port=0"],
            1,
            "cannot read absent.yaml",
        ),
    ],
)
def test_misuse_exits_with_2_and_a_failed_start_with_1(flags, code, cause):
    failed = hotplate("porch", *flags)
    assert (failed.returncode, cause in failed.err) == (code, True), failed.err


def test_a_signal_ends_a_start_that_waits_for_kubernetes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(TIMEOUT)
        cluster = {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        config = {
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": {"token": "a"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        write_files(tmp_path, {"kubeconfig": json.dumps(config)})
        runner = Porch(tmp_path, "--kubeconfig=kubeconfig", "--wrapper-server-image=r.test/w")
        with silent.accept()[0]:
            runner.process.terminate()
            assert runner.process.wait(TIMEOUT) == 0
    assert ("stopped while starting" in runner.log, "Traceback" in runner.log) == (True, False)


def test_unknown_fields_are_skipped_and_a_broken_message_is_refused():
    assert krm.Request.decode(b"\x12\x01a\x28\x81\x01\x35abcd\x3a\x00") == (b"", "a", "", "")
    for broken in (b"\x0a\x05a", b"\x80", b"\x0b"):
        with pytest.raises(ValueError, match="not valid"):
            krm.Request.decode(broken)


def test_the_admin_port_calls_a_function_that_it_lists(runner):
    def call(name, body):
        headers = {"Authorization": f"Bearer {runner.token}"}
        return runner.admin(f"/api/v1/invoke/{name}/", body=body, headers=headers)

    response = call("exec%2Fobey", EMPTY)
    assert (response.body, runner.record(response.id)["function"]) == (EMPTY, "exec/obey")
    response = call("exec%2Fobey", FAILED)
    assert (response.status, "too few" in response.json()["detail"]) == (500, True)
    assert call("absent", EMPTY).error == (404, "not_found")
