"""What holds wherever sandboxes are containers."""

import random
import signal

import pytest

from tests.server.test_dependencies import HANDLER, IN_WHEELS, OFFLINE, builds, requiring
from tests.support.docker import ON_PODMAN
from tests.support.images import Repository, busybox
from tests.support.server import Server, hotplate
from tests.support.services import BUSYBOX_IMAGE, CONTAINER_BACKENDS, on
from tests.support.waiting import eventually

RAW = """
import os
def handler(request):
    os.write(1, b"one line, ")
    os.write(1, b"in two writes\\n")
    os.write(2, request.body)
"""


@pytest.fixture(scope="module", params=map(on, CONTAINER_BACKENDS))
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    scratch = Repository("scratch")
    files = {
        name: busybox()
        for name in ("bin/env", "bin/id", "bin/pwd", "bin/tr", "bin/httpd", "bin/dd")
    }
    own = {
        "Env": ["PATH=/bin", "MODE=image", "LD_PRELOAD=/absent.so"],
        "User": "1234:567",
        "WorkingDir": "/work",
    }
    scratch.push(
        "1", files | {"work/index.html": b"page"}, Entrypoint=["tr"], Cmd=["a-z", "A-Z"], **own
    )
    scratch.push("empty", files)
    image = f"image: '{scratch.name}:1'"
    config = f"""
        environments:
          python: {{pool_size: 0}}
          packaged: {{requirements: needs.txt, preload: [greeting], pool_size: 1}}
          lacking: {{image: {BUSYBOX_IMAGE}, pool_size: 0}}
          local: {{python: /usr/bin/python3, pool_size: 0}}
          unbuildable: {{requirements: absent.txt, pool_size: 0}}
        defaults: {{source: code}}
        functions:
          upper: {{{image}}}
          digits: {{{image}, args: [a-z, "0"]}}
          env: {{{image}, command: [env], env: {{EXTRA: given}}}}
          id: {{{image}, command: [id]}}
          pwd: {{{image}, command: [pwd]}}
          greedy: {{{image}, command: [dd, if=/dev/zero, of=/dev/null, bs=200M, count=1], memory: 64Mi}}
          web: {{{image}, command: [httpd, -f, -p, "80"], port: 80}}
          empty: {{image: '{scratch.name}:empty'}}
          absent: {{image: '{scratch.name}:absent'}}
          raw: {{handler: raw.py}}
          offline: {{handler: eval.py, network: none}}
          large: {{handler: eval.py, source: large, memory: 48Mi}}
          packaged: {{handler: packaged.py, environment: packaged}}
          script: {{command: [greeting], environment: packaged}}
          unbuildable: {{handler: raw.py, environment: unbuildable}}
          lacking: {{handler: raw.py, environment: lacking}}
          shell: {{command: [sh, -c, 'ls raw.py'], environment: lacking}}
          local: {{handler: raw.py, environment: local}}
          node: {{command: [node, -p, "6 * 7"]}}
    """
    evaluate = "import os, socket\ndef handler(request): return [eval(request.text)]"
    project = IN_WHEELS | {
        "hotplate.yaml": config,
        "needs.txt": requiring(2),
        "absent.txt": requiring(9),
        "code/raw.py": RAW,
        "code/eval.py": evaluate,
        "code/packaged.py": HANDLER,
        "large/eval.py": evaluate,
        "large/data": random.Random(1).randbytes(60_000_000),
    }
    flags = ("--max-log-size", "1Ki")
    with Server(
        tmp_path_factory.mktemp("any"), project, *flags, backend=backend, env=OFFLINE
    ) as it:
        yield it


def test_an_image_from_scratch_stays_warm_between_calls(server):
    first, second = server.call("upper", b"abc"), server.call("upper", b"def")
    assert (first.text, second.text) == ("ABC", "DEF")
    assert (second.sandbox, second.headers["Hotplate-Start"]) == (first.sandbox, "warm")
    assert server.call("digits", b"abc").text == "000"


def test_an_entrypoint_keeps_its_variables_user_and_folder(server):
    variables = dict(line.split("=", 1) for line in server.call("env").text.splitlines())
    added = {name for name in variables if name.startswith("KUBERNETES_")} | {"HOME", "HOSTNAME"}
    added |= {"REQUEST_METHOD", "REQUEST_URI", "PATH_INFO", "QUERY_STRING", "CONTENT_LENGTH"}
    added |= {"HTTP_HOST", "HTTP_ACCEPT_ENCODING", "HOTPLATE_CALL_ID", "HOTPLATE_DEADLINE"}
    added |= {"TERM", "container"} if ON_PODMAN else set()
    assert variables["REQUEST_METHOD"] == "GET"
    own = {name: value for name, value in variables.items() if name not in added}
    assert own == {"PATH": "/bin", "MODE": "image", "LD_PRELOAD": "/absent.so", "EXTRA": "given"}
    assert server.call("id").text.startswith("uid=1234 gid=567")
    assert server.call("pwd").text == "/work\n"


def test_an_image_can_be_a_web_server(server):
    assert server.call("web/index.html").text == "page"


def test_a_command_that_is_killed_for_its_memory_says_so(server):
    assert server.call("greedy").error == (502, "out_of_memory")


@pytest.mark.parametrize(
    ("name", "reason", "cause"),
    [
        ("empty", "load_failed", "has no entrypoint"),
        ("absent", "start_failed", "scratch:absent"),
        ("lacking", "load_failed", "has no python3"),
        ("local", "load_failed", "give it an `image`"),
        ("unbuildable", "load_failed", "greeting==9"),
    ],
)
def test_what_cannot_run_gives_the_cause(server, name, reason, cause):
    problem = server.call(name).json()
    assert (problem["reason"], cause in problem["detail"]) == (reason, True), problem


def test_a_command_runs_in_an_image_that_has_its_program(server):
    assert (server.call("shell").text, server.call("node").text) == ("raw.py\n", "42\n")


def test_raw_output_reaches_the_record_in_whole_lines_and_bounded(server):
    short = server.call("raw", b"")
    eventually(lambda: "one line, in two writes\n" in server.logs_of(short))
    long = server.call("raw", b"x" * 5000 + b"\n")
    assert len(eventually(lambda: "was dropped" in (logs := server.logs_of(long)) and logs)) < 1100


def test_with_no_network_a_function_can_make_no_socket(server):
    assert "not permitted" in server.call("offline", b"socket.socket()").text


def test_code_larger_than_the_memory_limit_is_delivered(server):
    assert server.call("large", b"os.path.getsize('data')").json() == [60_000_000]


def test_dependencies_are_built_once_in_the_image(server):
    assert (server.call("packaged").json(), server.call("script").text) == (2, "script 2\n")
    asked = b"[os.path.exists(greeting.__cached__), os.access(greeting.__file__, os.W_OK)]"
    assert server.call("packaged", asked).json() == [True, False]
    assert [each["function"] for each in builds(server)].count("build:needs.txt") == 1


@pytest.mark.parametrize("refresh", ["1h", "200ms"], ids=["on SIGHUP", "by itself"])
@pytest.mark.thorough("docker-by itself", "kubernetes-on SIGHUP")
def test_a_tag_that_moves_is_followed_and_no_call_fails(serve, backend, refresh):
    moving = Repository(f"moving-{backend}-{refresh}")
    moving.push("1", {"echo": busybox()}, Entrypoint=["/echo", "old"])
    config = f"functions: {{f: {{image: '{moving.name}:1'}}}}"
    server = serve({"hotplate.yaml": config}, "--image-refresh", refresh, backend=backend)
    assert server.call("f").text == "old\n"
    moving.push("1", {"echo": busybox()}, Entrypoint=["/echo", "new"])
    if refresh == "1h":
        server.process.send_signal(signal.SIGHUP)
    seen = set()
    eventually(lambda: seen.add(server.call("f").text) or "new\n" in seen)
    assert seen <= {"old\n", "new\n"}


def test_the_process_backend_says_what_an_image_needs(tmp_path):
    (tmp_path / "hotplate.yaml").write_text(f"functions: {{f: {{image: {BUSYBOX_IMAGE}}}}}")
    assert "--backend docker" in hotplate("run", tmp_path).err
    assert f"image: {BUSYBOX_IMAGE}" in hotplate("check", tmp_path).out
