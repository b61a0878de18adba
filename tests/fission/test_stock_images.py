"""Our agents, in the place of Fission's Python and Node.js images."""

import gzip
import json
import os
import shutil
import socket
import sys

import aiohttp
import pytest

from hotplate.artifacts.snapshots import Snapshots
from hotplate.fronts.fission.functions.runners import RunSpec
from hotplate.fronts.fission.packages import sources, stock_images
from hotplate.model.errors import SetupError
from hotplate.model.function import App, Environment
from tests.backends.test_process_isolation import NO_NAMESPACES
from tests.support.files import write_files
from tests.support.fission import (
    NODE,
    PYTHON,
    Fission,
    environment,
    function,
    literal,
    package,
    resource,
    with_triggers,
)
from tests.support.marks import needs_node
from tests.support.npm_registry import INSTALLED, npm_registry
from tests.support.packages import closure, repackaged, wheel
from tests.support.waiting import eventually

JSON = {"Content-Type": "application/json"}
PYTHON_FUNCTIONS = {
    "main.py": """
        import logging, os
        from flask import current_app, render_template, request
        HERE = os.path.dirname(__file__)
        current_app.template_folder = current_app.static_folder = HERE
        def page():
            logging.info("by the root")
            logging.getLogger("library").debug("in detail")
            current_app.logger.info("by the app")
            return render_template("page.html", name=request.args["name"])
        def files():
            open("made", "w").close()
            return [os.listdir(each) for each in (".", "/secrets", "/configs", f"{HERE}/empty")]
        def chat(ws, clients):
            while message := ws.receive():
                for each in clients:
                    each.send(message)
    """,
    "page.html": "Hello, {{ name }}",
    "empty/": "",
}
NODE_FUNCTIONS = {
    "promise": "module.exports = async ({request: r}) => ({status: 201, headers: {'X-A': 'b'}, body: [r.body, r.query, r.get('X-Fission-Function-Name')]})",
    "callback": "module.exports = (context, callback) => setImmediate(callback, 200, 'called back')",
    "direct": "module.exports = async (context) => { context.response.status(202).json({a: 1}) }",
    "module": "export default async () => ({status: 200, body: Buffer.from('bytes')})",
    "stream": "module.exports = () => ({status: 200, body: require('stream').Readable.from(['a', 'b'])})",
    "throws": "module.exports = async () => { throw new Error('oh dear') }",
    "named": {
        "lib.js": "exports.go = () => ({status: 200, body: require('fs').readFileSync('/secrets/default/s/k', 'utf8')})"
    },
    "found": {
        "a.js": "",
        "b.mjs": "export default () => ({status: 200, body: 'b'})",
        "package.json": '{"main": "b.mjs"}',
    },
    "parsed": "module.exports = async ({request: r}) => ({status: 200, body: [r.body, r.is('text/*')]})",
    "cookie": "module.exports = ({response}, _) => response.cookie('a', 'b c').cookie('d', 'e').redirect('/x')",
    "framework": """module.exports = ({request, response}, _) => require('http').createServer(
        (q, s) => q.pipe(s.writeHead(200, {'X-Version': q.httpVersion}))).emit('request', request, response)""",
    "socket": """module.exports = ({request: {socket, ip}}) => ({status: 200,
        headers: {'X-Long': 'a'.repeat(20000)}, body: [ip, socket.unref().address().port]})""",
    "untyped": "module.exports = ({response}, _) => response.end('<p>')",
    "files": """const fs = require('fs'); fs.writeFileSync('made', 'here')
        module.exports = () => ({status: 200, body: [fs.readdirSync('.'), fs.readdirSync('/configs')]})""",
    "large": "module.exports = ({request}) => ({status: 200, body: Buffer.concat(Array(4).fill(request.body))})",
    "endless": """let left = 0; module.exports = ({request, response}, done) => {
        if (request.query.left) return done(200, `${left}`)
        response.on('close', () => left++).write('begun') }""",
    "chat": "module.exports = (ws, clients) => ws.on('message', (m) => clients.forEach((c) => c.send(`${m}`)))",
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    gevent = {"container": {"env": [{"name": "WSGI_FRAMEWORK", "value": "GEVENT"}]}}
    resources = with_triggers(
        environment("env", PYTHON),
        environment("gevent", PYTHON, gevent, poolsize=0),
        package("code", PYTHON_FUNCTIONS),
        function("page", code="code", entry="page"),
        function("files", code="code", entry="files"),
        function("gevent-page", "gevent", "code", "page"),
        function("chat", "gevent", "code", "chat", requestsPerPod=2, concurrency=1),
        {"kind": "ArchiveUploadSpec", "name": "a", "include": ["main.py", "empty"]},
        resource("Package", "uploaded", spec={"deployment": {"url": "archive://a"}}),
        function("uploaded", entry="files"),
    )
    folder = tmp_path_factory.mktemp("python")
    (folder / "project/empty").mkdir(parents=True)
    with Fission(folder, resources, files={"main.py": PYTHON_FUNCTIONS["main.py"]}) as server:
        yield server


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    if not (INSTALLED / "express").exists() and not os.environ.get("CI"):
        pytest.skip("this needs `make sdk`")
    resources = [environment("env", NODE), resource("Secret", "s", stringData={"k": "hush"})]
    for name, code in NODE_FUNCTIONS.items():
        more = {"secrets": [{"name": "s"}], "requestsPerPod": 2, "concurrency": 1}
        entry = "lib.go" if name == "named" else ""
        resources += package(name, code), function(name, entry=entry, **more)
    source = {
        "package.json": json.dumps({"dependencies": {"express": "1.0.0"}}),
        "index.js": "module.exports = ({response}, _) => response.json(require('express'))",
    }
    resources += resource("Package", "own", spec={"source": literal(source)}), function("own")
    unused = stock_images.NODE_PACKAGES.keys() - {"express", "ws"}
    made = {(name, f"{stock_images.NODE_PACKAGES[name]}.0.0"): "" for name in unused}
    with npm_registry(made | {("express", "1.0.0"): "module.exports = 'its own'"}) as url:
        variables = {"NPM_CONFIG_REGISTRY": url, "NO_PROXY": "127.0.0.1"}
        with Fission(
            tmp_path_factory.mktemp("node"), with_triggers(*resources), env=variables
        ) as server:
            yield server


async def heard_by_two(url):
    async with aiohttp.ClientSession() as client, client.ws_connect(url) as one:
        async with client.ws_connect(url) as other:
            for message in ("short", "long" * 100_000):
                await other.send_str(message)
                assert [await each.receive_str(timeout=30) for each in (one, other)] == [
                    message
                ] * 2
        # Its slot is free again.
        async with client.ws_connect(url) as third:
            await third.send_str("again")
            return await third.receive_str(timeout=30)


def test_a_module_is_imported_in_flask_s_context_and_all_its_logging_is_kept(python):
    response = python.request("/page?name=you")
    assert response.text == "Hello, you"
    for line in ("INFO:root:by the root", "DEBUG:library:in detail", " - INFO - by the app"):
        assert line in python.logs_of(response)
    assert python.request("/page/static/page.html").text == PYTHON_FUNCTIONS["page.html"]


@pytest.mark.parametrize("name", ["files", "uploaded"])
def test_the_working_folder_is_writable_and_empty_folders_are_there(python, name):
    assert python.request(f"/{name}").json() == [["made"], [], [], []]


async def test_python_has_websockets_with_gevent_alone(python):
    assert await heard_by_two(f"{python.url}/chat") == "again"
    assert python.request("/gevent-page?name=too").text == "Hello, too"
    refused = python.request("/page", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    assert (refused.status, "WSGI_FRAMEWORK=GEVENT" in refused.text) == (400, True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems never have namespaces")
def test_python_functions_run_without_namespaces(fission):
    code = package("page", PYTHON_FUNCTIONS), function("page", entry="page")
    server = fission(with_triggers(environment("env", PYTHON), *code), command=NO_NAMESPACES)
    assert server.request("/page?name=you").text == "Hello, you"


def test_only_what_the_image_has_is_left_out_of_requirements():
    had = (
        "# note \\\nSix==1.0\r\nZope.Interface \\\r\n  --hash=sha256:00\n\nflask ; os_name == 'a'\n"
    )
    others = ["bjoern", "requests[socks]", "flask-cors>=1", "six @ file:six.whl", "-r more.txt"]
    assert stock_images.beyond_the_image(had + "\n".join(others)) == others
    assert stock_images.overridden(had + "\n".join(others)) == ["Six==1.0"]


def test_the_python_packages_that_a_release_installed_are_still_the_needed_ones(tmp_path):
    needed, _ = stock_images.packages_of("python", Snapshots(tmp_path))
    assert needed.digest == "d8a78a3ee3ef8b74594bc576"


def test_python_runs_without_the_packages_that_cannot_be_installed(fission, tmp_path):
    made = [wheel(name, "1.0", "") for name in ("httplib2", "python_dateutil", "redis", "requests")]
    wheels = repackaged("flask") | {f"wheels/{name}": data for name, data in made}
    hooked = "import flask\nflask.current_app.before_request(lambda: None)\ndef main(): return 'ok'"
    code = package("plain", hooked), package("needy", "import gevent")
    resources = with_triggers(environment("env", PYTHON), *code, *map(function, ("plain", "needy")))
    variables = {"UV_FIND_LINKS": str(tmp_path / "project/wheels"), "UV_OFFLINE": "1"}
    server = fission(resources, files=wheels, env=variables, python=False)
    assert server.request("/plain").text == "ok"
    assert "gevent" in server.request("/needy").text
    assert server.log.count("functions run without python-env/optional.txt") == 1


@needs_node
@pytest.mark.skipif(sys.platform != "linux", reason="other systems never have namespaces")
def test_node_runs_without_a_registry_and_only_what_needs_express_fails(fission):
    names = ("callback", "module", "stream", "untyped", "promise")
    code = [each for n in names for each in (package(n, NODE_FUNCTIONS[n]), function(n))]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        server = fission(
            with_triggers(environment("env", NODE), *code),
            env={"NPM_CONFIG_REGISTRY": url, "NO_PROXY": "127.0.0.1"},
            command=NO_NAMESPACES,  # which allows no Unix socket
        )
        *plain, needy = (server.request(f"/{name}") for name in names)
    assert [each.text for each in plain] == ["called back", "bytes", "ab", "<p>"]
    assert (needy.status, "body needs Express" in server.logs_of(needy)) == (500, True)
    assert server.log.count("functions run without node-env/package.json") == 1


@pytest.mark.parametrize("name", ["../pipe", "{}/pipe", "file://{}/pipe", "../absent"])
def test_a_source_package_s_manifest_has_nothing_outside_it_read(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")  # which a reader would wait on
    folder = write_files(tmp_path / "source", {"requirements.txt": f"-r {name.format(tmp_path)}"})
    with pytest.raises(SetupError, match="outside the package"):
        sources.dependencies(
            folder, "p", sources.Build("python"), Snapshots(tmp_path / "snapshots")
        )


def test_a_source_package_gets_its_requirements_after_what_the_image_has(fission, tmp_path):
    real = {each.name.lower() for each in closure("flask")}
    names = {name.replace("-", "_") for name in {*stock_images.PYTHON_PACKAGES, "extra"} - real}
    made = [wheel(name, "1.0", f"NAME = {name!r}") for name in names]
    wheels = repackaged("flask") | {f"wheels/{name}": data for name, data in made}
    older, data = wheel("redis", "0.1", "NAME = 'its own'")
    source = {
        "requirements.txt": f"Flask==0.1\nextra\nsix\n./{older}",
        older: data,
        "app.py": "import extra, redis, six\ndef go(): return [extra.NAME, redis.NAME, six.NAME]",
    }
    resources = with_triggers(
        environment("env", PYTHON),
        resource("Package", "f", spec={"source": literal(source), "buildcmd": "./build.sh"}),
        package("plain", "import chardet, gevent\ndef main(): return chardet.NAME + gevent.NAME"),
        function("f", entry="app.go"),
        function("plain"),
    )
    variables = {"UV_FIND_LINKS": str(tmp_path / "project/wheels"), "UV_OFFLINE": "1"}
    server = fission(resources, files=wheels, env=variables, python=False)
    assert server.request("/f").json() == ["extra", "redis", "six"]
    assert server.request("/plain").text == "chardetgevent"
    assert "not acted on: Package spec.buildcmd" in server.log
    assert server.log.count("the image's versions come first: 'Flask==0.1'") == 1
    server.process.terminate()
    server.process.wait()
    shutil.rmtree(tmp_path / "project/wheels")  # so that what was installed has to be kept
    restarted = fission(resources, env=variables, python=False)
    assert restarted.request("/f").json() == ["extra", "redis", "six"]


@needs_node
def test_node_functions_are_called_as_fission_s_image_calls_them(node):
    posted = node.request("/promise?a=1&a=2", '{"x": 1}', headers=JSON)
    assert (posted.status, posted.headers["X-A"]) == (201, "b")
    assert posted.json() == [{"x": 1}, {"a": ["1", "2"]}, "promise"]
    assert node.request("/promise", "{", headers=JSON).status == 400
    expected = {
        "callback": (200, "called back"),
        "direct": (202, '{"a":1}'),
        "module": (200, "bytes"),
        "stream": (200, "ab"),
        "throws": (500, "Internal server error"),
        "named": (200, "hush"),
        "found": (200, "b"),
        "files": (200, '[["made"],[]]'),
        "own": (200, '"its own"'),
    }
    replies = {name: node.request(f"/{name}") for name in expected}
    assert {name: (each.status, each.text) for name, each in replies.items()} == expected
    assert "oh dear" in node.logs_of(replies["throws"])


@needs_node
def test_the_request_and_the_response_are_express_s_own(node):
    packed = {"Content-Type": "text/csv", "Content-Encoding": "gzip"}
    parsed = node.request("/parsed", gzip.compress(b"a,b"), headers=packed)
    assert parsed.json() == ["a,b", "text/csv"]
    cookies = node.request("/cookie").headers.get_all("Set-Cookie")
    assert cookies == ["a=b%20c; Path=/", "d=e; Path=/"]
    data = os.urandom(900_000)
    piped = node.request("/framework", data, headers={"Content-Type": "image/png"})
    assert (piped.body, piped.headers["X-Version"]) == (data, "1.1")
    connected = node.request("/socket")
    assert (connected.json(), len(connected.headers["X-Long"])) == (["127.0.0.1", 8888], 20000)
    assert "Content-Type" not in node.request("/untyped").headers
    raw = {"Content-Type": "application/octet-stream"}
    assert node.request("/large", data, headers=raw).body == data * 4
    assert node.request("/large", data * 2, headers=raw).status == 413


@needs_node
def test_a_node_function_hears_that_its_caller_has_left(node):
    with node.open("/endless") as stream:
        assert stream.read(5) == b"begun"
    eventually(lambda: node.request("/endless?left=1").text == "1")


@needs_node
async def test_node_has_websockets(node):
    assert await heard_by_two(f"{node.url}/chat") == "again"


@pytest.mark.parametrize(("python", "options"), [(None, ("-S",)), ("/own/python", ())])
def test_gevent_sees_an_interpreter_s_own_packages_only_if_it_was_named(python, options):
    runner = RunSpec(Environment("env", interpreter=python), App("entry.py", "app"))
    assert runner.entry_with({"WSGI_FRAMEWORK": "GEVENT"}).argv[1:-1] == options
