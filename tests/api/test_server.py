"""`hotplate.Server`, as a guest in somebody else's program."""

import asyncio
import logging
import subprocess
import sys
import tempfile
import textwrap
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trustme

import hotplate
from tests.api.conftest import FILES
from tests.api.test_request import TYPED
from tests.support.files import write_files
from tests.support.server import hotplate as command
from tests.support.services import NODE_IMAGE, PYTHON_IMAGE, needs
from tests.support.waiting import OUTLASTS_ANY_WAIT, TIMEOUT, eventually, soon

EXAMPLES = Path(__file__).parents[2] / "examples"

# In a process of its own, where nothing else has threads or descriptors.
TIDY_GUEST = """
    import asyncio, gc, logging, os, resource, signal, sys, tempfile, threading
    import psutil, uvloop
    from hotplate import Server, SetupError

    def settings():
        loggers = logging.getLogger(), logging.getLogger("hotplate")
        return {
            "signals": [signal.getsignal(each) for each in signal.valid_signals()],
            "loggers": [(each.level, each.handlers[:]) for each in loggers],
            "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
            "others": (resource.getrlimit(resource.RLIMIT_NOFILE), os.getcwd(), dict(os.environ)),
        }

    def resources():
        process = psutil.Process()
        return threading.enumerate(), process.children(), process.num_fds(), os.listdir(tempfile.gettempdir())

    def blocking():
        with Server(sys.argv[1]) as server:
            assert server.submit("echo").result().status == 200
            assert len(list(server.map("echo", range(9)))) == 9
            assert settings() == before[0]

    async def asynchronous():
        async with Server(sys.argv[1]) as server:
            await asyncio.gather(*(server.call("echo") for _ in range(9)))
        assert threading.enumerate() == before[1][0], threading.enumerate()

    def failing():
        try:
            with Server(sys.argv[1] + "/bad"):
                raise AssertionError
        except SetupError:
            pass

    before = settings(), resources()
    gc.disable(); before[0]["collector"] = settings()["collector"]  # so that it tidies nothing
    for use in (blocking, lambda: asyncio.run(asynchronous()), failing):
        use()
        assert (settings(), resources()) == before, (resources(), before[1])

    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    with Server(sys.argv[1]) as server:
        assert server.call("echo").status == 200
"""


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "project", FILES)


def running(server):
    sandboxes = hotplate.Client(server.admin_url, server.token).admin.get("sandboxes")
    return sum(each["running"] for each in sandboxes)


def test_a_server_is_called_directly_on_its_port_and_by_the_commands(monkeypatch):
    monkeypatch.setenv("HOTPLATE_URL", "127.0.0.1:0")
    monkeypatch.setenv("HOTPLATE_TOKEN", "another-servers")
    with hotplate.Server(EXAMPLES) as server:
        reply = server.call(
            "hello", body=b"", method="GET", path="/", query={"name": "x"}, headers={}
        )
        assert (reply.status, reply.json()) == (200, {"hello": "x"})
        assert server.url.startswith("http://127.0.0.1:")
        with urllib.request.urlopen(f"{server.url}/fn/upper", b"abc") as response:
            assert response.read() == b"ABC"
        listed = command("history", "--url", server.admin_url, "--token", server.token)
        assert reply.call_id in listed.out
        client = server.client
    assert server.token != "another-servers"
    with pytest.raises(hotplate.CallError, match="cannot reach"):
        client.call("hello")
    with pytest.raises(RuntimeError, match="not running"):
        server.call("hello")


def test_it_takes_nothing_over_and_leaves_nothing_behind(project, tmp_path, monkeypatch):
    write_files(project, {"bad/hotplate.yaml": "functions: ["})
    monkeypatch.setenv("TMPDIR", tempfile.mkdtemp(dir=tmp_path))
    program = [
        sys.executable,
        "-W",
        "error::ResourceWarning",
        "-c",
        textwrap.dedent(TIDY_GUEST),
        project,
    ]
    result = subprocess.run(program, capture_output=True, text=True, timeout=TIMEOUT)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


async def test_async_with_makes_the_methods_async(project):
    server = hotplate.Server(project)
    async with server as entered:
        assert entered is server
        assert isinstance(server.client, hotplate.AsyncClient)
        assert (await server.call("run", "1")).json() == 1
        assert (await (await server.submit("run", "2")).result()).json() == 2
        assert [reply.json() async for reply in server.map("run", ["3", "4"])] == [3, 4]
    with server:  # again, and blocking in a running loop, as in a notebook
        assert server.call("run", "5").json() == 5
        with pytest.raises(RuntimeError, match="already"), server:
            pass


def test_two_run_at_once_and_off_the_main_thread(project):
    both = threading.Barrier(2, timeout=TIMEOUT)

    def use(leaves_first):
        with hotplate.Server(project) as server:
            first = server.call("echo").status
            both.wait()
            if not leaves_first:
                both.wait()
                return first, server.call("run", "1").status
        both.wait()
        return first, 200

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(use, [True, False])) == [(200, 200)] * 2


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("absent", {}, "does not exist"),
        ("bad", {}, "not valid YAML"),
        ("project", {"backend": "steam"}, "steam"),
    ],
)
async def test_what_stops_a_start_is_raised_on_entering(project, path, settings, message):
    write_files(project.parent, {"bad/hotplate.yaml": "functions: ["})
    server = hotplate.Server(project.parent / path, **settings)
    with pytest.raises(hotplate.SetupError, match=message), server:
        pass
    with pytest.raises(hotplate.SetupError, match=message):
        async with server:
            pass


def test_settings_are_named_and_written_as_flags_are(project, tmp_path):
    with pytest.raises(TypeError, match="'max_size' is not a setting"):
        hotplate.Server(project, max_size=1)
    trustme.CA().issue_cert("a.example").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "pem"
    )
    server = hotplate.Server(
        str(project),
        state_dir=str(tmp_path / "state"),
        max_request_size="1Ki",
        drain_timeout="5s",
        admin_tls_cert=tmp_path / "pem",
        admin_tls_key=tmp_path / "pem",
        api_keys="one-key-that-is-long-enough",
    )
    with server:
        assert server.admin_url.startswith("https://")
        call = server.submit("echo", bytes(1024))
        assert call.result().status == 200
        with pytest.raises(hotplate.CallError) as raised:
            server.call("echo", bytes(1025))
        assert raised.value.reason == "too_large"
    with server:
        assert server.client.admin.get("background", call.id)["status"] == "succeeded"


def test_output_and_tracebacks_go_to_logging(project, caplog):
    with caplog.at_level(logging.INFO, "hotplate.calls"), hotplate.Server(project) as server:
        list(server.map("run", ["print('said \\x1b') or 1 / 0"], return_exceptions=True))
    assert "run | said \\x1b" in caplog.text
    assert 'run.py", line' in caplog.text


def test_leaving_lets_calls_finish(project, gate):
    with ThreadPoolExecutor(2) as threads:
        with hotplate.Server(project, drain_timeout=OUTLASTS_ANY_WAIT) as server:
            reply = threads.submit(server.call, "run", f"{gate.wait} or 'done'")
            eventually(lambda: running(server))

            def open_once_draining():
                def is_draining():
                    try:
                        urllib.request.urlopen(f"{server.admin_url}/readyz").close()
                    except OSError:
                        return True

                eventually(is_draining)
                gate.open()

            threads.submit(open_once_draining)
        assert reply.result().text == "done"


async def test_leaving_by_an_error_does_not_wait_for_calls(project):
    calls = []

    async def fail():
        async with hotplate.Server(project, drain_timeout=OUTLASTS_ANY_WAIT) as server:
            calls.append(asyncio.create_task(server.call("run", "asyncio.sleep(600)")))
            await soon(lambda: running(server))
            raise KeyError

    with pytest.raises(KeyError):
        await fail()
    with pytest.raises(hotplate.CallError) as raised:
        await calls[0]
    assert raised.value.reason == "shutting_down"


async def test_a_start_can_be_cancelled(project):
    before = set(threading.enumerate())
    starting = asyncio.create_task(hotplate.Server(project).__aenter__())
    await soon(lambda: set(threading.enumerate()) - before)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert not set(threading.enumerate()) - before


@needs("docker")
def test_a_container_backend_is_a_setting(tmp_path):
    write_files(tmp_path, {"typed.py": TYPED})
    with hotplate.Server(
        tmp_path, backend="docker", python_image=PYTHON_IMAGE, node_image=NODE_IMAGE
    ) as server:
        assert server.call("typed").json() == [True, False]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("port", 99999),
        ("admin_port", "abc"),
        ("image_refresh", 0),
        ("max_background_calls", 0),
        ("max_request_size", -1),
        ("stateless", "false"),
        ("state_dir", 3),
    ],
)
def test_a_value_that_a_flag_would_refuse_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"^{name}="):
        hotplate.Server(**{name: value})
