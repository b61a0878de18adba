"""Request bodies that stream to WSGI and ASGI apps."""

import contextlib
import hashlib
import http.client
import os
import signal
import sys

import psutil
import pytest

from tests.support.files import write_files
from tests.support.server import Response, Server
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.waiting import eventually

MIB = 2**20
APPS = """
    import hashlib, time

    def wsgi(environ, start):
        body, path = environ["wsgi.input"], environ["PATH_INFO"]
        start("200 OK", [])
        if path == "/lines":
            return iter(body.readline, b"")
        if path == "/ignore":
            return [b"ignored"]
        if path == "/sized":
            length = environ.get("CONTENT_LENGTH", "")
            return [hashlib.sha256(body.read(int(length) if length.isdigit() else 0)).digest()]
        if path == "/idle":
            return (time.sleep(0.01) or b"." for _ in iter(int, 1))
        digest = hashlib.sha256()
        try:
            while piece := body.read(50_000):
                digest.update(piece)
        except OSError:
            print("cut off")
            raise
        return [digest.digest()]

    async def asgi(scope, receive, send):
        if scope["type"] != "http":
            return
        path, digest, more = scope["path"].rpartition("/")[2], hashlib.sha256(), True
        await send({"type": "http.response.start", "status": 200})
        if path == "ignore":
            return await send({"type": "http.response.body", "body": b"ignored"})
        if path == "large":
            return await send({"type": "http.response.body", "body": bytes(4_000_000)})
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return print("cut off")
            more = message["more_body"]
            digest.update(message["body"])
            if path == "lines":
                await send(message | {"type": "http.response.body"})
        if path != "lines":
            await send({"type": "http.response.body", "body": digest.digest()})

    def handler(request):
        return hashlib.sha256(request.body).digest()
"""
CONFIG = """
    environments: {default: {pool_size: 0}}
    defaults: {memory: 64Mi}
    functions:
      wsgi: {app: "apps.py:wsgi"}
      threads: {app: "apps.py:wsgi", concurrency: 2}
      asgi: {app: "apps.py:asgi"}
"""
FRAMEWORKS = {
    "hotplate.yaml": f"""
        environments: {{default: {{python: {sys.executable}, pool_size: 0}}}}
        functions:
          flask: {{app: flask_app.py}}
          django: {{app: django_app.py}}
          fastapi: {{app: fastapi_app.py}}
          brief: {{app: "apps.py:wsgi", timeout: 500ms}}
          single: {{app: "apps.py:wsgi", max_instances: 1}}
          buffered: {{app: "apps.py:wsgi", max_instances: 1, buffer_requests: true}}
    """,
    "apps.py": APPS,
    "flask_app.py": """
        import flask, hashlib
        app = flask.Flask(__name__)
        app.post("/", endpoint="all")(lambda: hashlib.sha256(flask.request.get_data()).digest())
        app.post("/first", endpoint="first")(lambda: flask.request.stream.read(5))
    """,
    "django_app.py": """
        import hashlib
        from django import conf, http, urls
        from django.core.wsgi import get_wsgi_application
        conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
        urlpatterns = [urls.path("", lambda request: http.HttpResponse(hashlib.sha256(request.body).digest()))]
        app = get_wsgi_application()
    """,
    "fastapi_app.py": """
        import fastapi, hashlib
        app = fastapi.FastAPI()
        @app.post("/")
        async def digest(request: fastapi.Request):
            return fastapi.Response(hashlib.sha256(await request.body()).digest())
    """,
}


@pytest.fixture(scope="module", params=map(on, ("process", *CONTAINER_BACKENDS)))
def server(request, tmp_path_factory):
    files, flags = {"hotplate.yaml": CONFIG, "apps.py": APPS}, ("--max-request-size", "100Mi")
    with Server(
        tmp_path_factory.mktemp("uploads"), files, *flags, backend=request.param
    ) as running:
        yield running


@pytest.fixture(scope="module")
def frameworks(tmp_path_factory):
    flags = "--max-request-size", "2Mi", "--stall-timeout", "1500ms"
    with Server(tmp_path_factory.mktemp("frameworks"), FRAMEWORKS, *flags) as running:
        yield running


every_app = pytest.mark.parametrize("name", ["wsgi", "threads", "asgi"])


def digest(body):
    return hashlib.sha256(body).digest()


@contextlib.contextmanager
def upload(server, target, framing="Transfer-Encoding: chunked"):
    with server.connect() as connection:
        connection.sendall(f"POST /fn/{target} HTTP/1.1\r\nHost: x\r\n{framing}\r\n\r\n".encode())
        yield connection


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def reply_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


@every_app
def test_an_app_answers_each_piece_as_it_comes(server, name):
    with upload(server, f"{name}/lines") as connection, connection.makefile("rb") as replies:
        for line in (b"first\n", b"second\n"):
            connection.sendall(chunk(line))
            assert line in iter(replies.readline, b"")
        connection.sendall(chunk(b""))
        assert b"0\r\n" in iter(replies.readline, b"")


@every_app
@pytest.mark.thorough("threads")
def test_a_body_larger_than_the_sandbox_s_memory_passes_through(server, name):
    piece, process = os.urandom(MIB), psutil.Process(server.process.pid)
    server.call(name)
    before, expected = process.memory_info().rss, hashlib.sha256()
    with upload(server, name, f"Content-Length: {80 * MIB}") as connection:
        for _ in range(80):
            connection.sendall(piece)
            expected.update(piece)
            assert process.memory_info().rss < before + 20 * MIB
        assert reply_on(connection).body == expected.digest()


def test_a_caller_cannot_outrun_an_app(server):
    with upload(server, "wsgi/idle", f"Content-Length: {80 * MIB}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        connection.settimeout(0.3)
        with pytest.raises(TimeoutError):
            connection.sendall(bytes(40 * MIB))


@every_app
def test_an_app_may_leave_a_body_unread(server, name):
    with upload(server, f"{name}/ignore", f"Content-Length: {MIB}") as connection:
        assert reply_on(connection).text == "ignored"
        connection.sendall(bytes(MIB) + f"GET /fn/{name} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert reply_on(connection).body == digest(b"")


def test_a_large_reply_reaches_a_caller_that_sends_all_before_it_reads(server):
    assert server.call("asgi/large", bytes(20 * MIB)).body == bytes(4_000_000)


@every_app
def test_a_body_that_is_cut_off_never_passes_for_whole(server, name):
    eventually(lambda: not server.running(name))
    with upload(server, name) as connection:
        connection.sendall(chunk(b"half"))
        eventually(lambda: server.running(name))
    eventually(lambda: "cut off" in str(server.api(f"logs?function={name}")))
    eventually(lambda: not server.running(name))
    assert server.call(name).headers["Hotplate-Start"] == "warm"


def test_continue_comes_before_a_reply_that_begins_early(server):
    framing = "Transfer-Encoding: chunked\r\nExpect: 100-continue"
    with upload(server, "asgi/lines", framing) as connection:
        assert connection.recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(chunk(b"body") + chunk(b""))
        assert reply_on(connection).text == "body"


@pytest.mark.parametrize("target", ["flask/", "django/", "fastapi/", "single/sized"])
def test_frameworks_read_a_large_body_with_or_without_a_length(frameworks, target):
    body = os.urandom(1_500_000)
    assert frameworks.call(target, body).body == digest(body)
    assert frameworks.call(target, iter([body[:5], body[5:]])).body == digest(body)
    too_much = frameworks.call(target, iter([body, body]))
    assert too_much.error == (413, "too_large")


def test_flask_reads_a_chunked_body_before_its_end(frameworks):
    with upload(frameworks, "flask/first") as connection:
        connection.sendall(chunk(b"first"))
        assert reply_on(connection).text == "first"


def test_a_caller_that_stalls_is_blamed_and_the_sandbox_stays(frameworks):
    sandbox = frameworks.call("brief").sandbox
    with upload(frameworks, "brief") as connection:
        assert reply_on(connection).error == (408, "stalled")
    eventually(lambda: not frameworks.running("brief"))
    assert frameworks.call("brief").sandbox == sandbox


def test_a_small_body_holds_no_slot_until_it_is_whole(frameworks):
    with upload(frameworks, "single", "Content-Length: 4") as connection:
        connection.sendall(b"ab")
        assert frameworks.call("single").status == 200
        connection.sendall(b"cd")
        assert reply_on(connection).body == digest(b"abcd")


def test_an_upload_that_a_dead_sandbox_never_saw_goes_to_another(frameworks):
    first = frameworks.call("single")
    sandbox = psutil.Process(int(frameworks.sandboxes("single")[0]["location"].split()[1]))
    processes = [*sandbox.children(recursive=True), sandbox]
    for process in processes:
        process.suspend()
    with upload(frameworks, "single") as connection:
        connection.sendall(chunk(b"kept"))
        eventually(lambda: frameworks.running("single"))
        processes[0].kill()
        with contextlib.suppress(psutil.NoSuchProcess):
            sandbox.resume()
        connection.sendall(chunk(b""))
        reply = reply_on(connection)
    assert (reply.body, reply.sandbox != first.sandbox) == (digest(b"kept"), True)


def test_a_waiting_upload_is_whole_though_its_app_has_become_a_handler(serve):
    files = {"apps.py": APPS, "loading.py": "import signal; signal.pause()"}
    server = serve(files | {"hotplate.yaml": "functions: {f: {app: loading.py}}"})
    with upload(server, "f") as whole, upload(server, "f") as leaving:
        whole.sendall(chunk(b"before "))
        eventually(lambda: server.api("functions")[0]["waiting"] == 2)
        write_files(server.project, {"hotplate.yaml": "functions: {f: {handler: apps.py}}"})
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.running("f") == 2)
        leaving.close()
        whole.sendall(chunk(b"after") + chunk(b""))
        assert reply_on(whole).body == digest(b"before after")
    eventually(lambda: not server.running("f"))


def test_a_slow_upload_holds_no_slot_of_a_function_that_buffers(frameworks):
    frameworks.call("buffered")  # so that no start counts towards the stall timeout
    with upload(frameworks, "buffered", "Content-Length: 100000") as slow:
        slow.sendall(b"x")
        assert frameworks.call("buffered", b"quick").body == digest(b"quick")
        slow.sendall(b"x" * 99_999)
        with http.client.HTTPResponse(slow) as response:
            response.begin()
            assert response.read() == digest(b"x" * 100_000)
