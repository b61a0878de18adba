"""Files that the server sends itself."""

import gzip
import os
import signal

import pytest

import hotplate
from hotplate.model.web import StaticFolder
from hotplate.web.static_files import find_file, list_folders
from tests.support.files import write_files
from tests.support.server import Server
from tests.support.waiting import eventually

LARGE = os.urandom(3_000_000)
CONFIG = """
volumes: {data: {}}
functions:
  site: {handler: site_handler.py, route: /site, static: {/static/: public/, /robots.txt: robots.txt}}
  files: {handler: site_handler.py, route: /, static: {/: public}, cors: "https://app.example"}
  built: {handler: site_handler.py, static: {/: out}, build: "mkdir out; echo made > out/a; ln -s ../robots.txt out/b"}
  mounting: {handler: site_handler.py, static: {/: public}, mounts: {public/docs/: data}}
  mistyped: {handler: site_handler.py, static: {/: pub}}
  locked: {handler: site_handler.py, auth: api_key, static: {/: public}}
"""
FILES = {
    "hotplate.yaml": CONFIG,
    "site_handler.py": "def handler(request): return 'function'",
    "robots.txt": "robots",
    "public/index.html": "home",
    "public/docs/index.html": "docs",
    "public/app.js": "script",
    "public/app.js.gz": gzip.compress(b"script"),
    "public/fonts/a b é.woff2": "font",
    "public/large.bin": LARGE,
    "public/empty.css": "",
    "public/.hidden": "hidden",
    "public/.well-known/security.txt": "contact",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("static"), {"HOTPLATE_API_KEYS": "k" * 32}
    with Server(folder, FILES, env=env) as running:
        yield running


@pytest.mark.parametrize(
    ("path", "text", "kind"),
    [
        ("/site/static/app.js?v=1", "script", "text/javascript; charset=utf-8"),
        ("/fn/site/static/app.js", "script", "text/javascript; charset=utf-8"),
        ("/site/robots.txt", "robots", "text/plain; charset=utf-8"),
        ("/site/static/", "home", "text/html; charset=utf-8"),
        ("/", "home", "text/html; charset=utf-8"),
        ("/docs/", "docs", "text/html; charset=utf-8"),
        ("/fonts/a%20b%20%C3%A9.woff2", "font", "font/woff2"),
        ("/empty.css", "", "text/css; charset=utf-8"),
        ("/.well-known/security.txt", "contact", "text/plain; charset=utf-8"),
    ],
)
def test_a_file_is_sent_with_no_call(server, path, text, kind):
    response = server.request(path)
    assert (response.status, response.text, response.headers["Content-Type"]) == (200, text, kind)
    assert response.id is None
    head = server.request(path, method="HEAD")
    assert (head.body, head.headers["Content-Length"]) == (b"", str(len(text)))


@pytest.mark.parametrize(
    "path",
    [
        *("absent", "fonts/", "fonts", "app.js/", "app.js/x", ".hidden", "%00", "%FF"),
        *("../robots.txt", "%2e%2e/robots.txt", "..%2Frobots.txt", "docs%2Findex.html"),
        *("..%5Crobots.txt", "/etc/passwd", "../staticx/app.js", "a" * 5000),
    ],
    ids=lambda path: path[:20],
)
def test_anything_else_goes_on_to_the_function(server, path):
    assert server.call(f"site/static/{path}").text == "function"


def test_a_build_s_output_is_served(server):
    eventually(lambda: server.call("built/a").text == "made\n")
    assert server.call("built/b").text == "function"


def test_files_that_a_mount_covers_are_left_to_the_function(server):
    assert [server.call(f"mounting/{each}").text for each in ("", "docs/")] == ["home", "function"]


def test_a_folder_that_is_not_there_is_named(server):
    assert server.call("mistyped/app.js").text == "function"
    eventually(lambda: "mistyped: `static` names pub," in server.log)


def test_the_client_gets_a_file(server):
    client = hotplate.Client(server.admin_url, server.token)
    assert client.call("locked", path="/app.js").text == "script"


def test_other_methods_go_on_to_the_function(server):
    assert server.call("site/static/app.js", b"").text == "function"


@pytest.mark.parametrize(
    ("path", "location"),
    [("/docs?a=1", "./docs/?a=1"), ("/site/static", "./static/"), ("/fn/files", "./files/")],
)
def test_a_folder_gets_its_slash(server, path, location):
    response = server.request(path)
    assert (response.status, response.headers["Location"]) == (307, location)


def test_ranges_and_conditions(server):
    def get(**headers):
        response = server.request(
            "/large.bin", headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        return response.status, response.body

    etag = server.request("/large.bin", method="HEAD").headers["ETag"]
    assert get() == get(Range="bytes=0-1,5-6") == get(Range="é") == (200, LARGE)
    assert get(Range="bytes=5-9") == get(Range="bytes=5-9", If_Range=etag) == (206, LARGE[5:10])
    assert get(Range="bytes=5-9", If_Range='"old"') == (200, LARGE)
    assert (
        get(Range="bytes=-3") == get(Range=f"bytes={len(LARGE) - 3}-9999999") == (206, LARGE[-3:])
    )
    assert get(Range="bytes=1-") == (206, LARGE[1:])
    assert get(Range="bytes=-9999999") == (206, LARGE)
    assert {get(Range=f"bytes={each}")[0] for each in ("4000000-", "9-5", "-0", "-")} == {416}
    part = server.request("/large.bin", method="HEAD", headers={"Range": "bytes=5-9"}).headers
    assert (part["Content-Range"], part["Content-Length"]) == (f"bytes 5-9/{len(LARGE)}", "5")
    assert get(If_None_Match=f'"old", W/{etag}') == (304, b"")
    assert get(If_Match='"old"') == (412, b"")
    assert get(If_Modified_Since="Fri, 01 Jan 2100 00:00:00 GMT") == (200, LARGE)


def test_a_connection_serves_one_file_after_another(server):
    with server.connect() as connection, connection.makefile("rb") as replies:
        request = b"GET /app.js HTTP/1.1\r\nHost: x\r\n"
        connection.sendall(request + b"\r\n" + request + b"Connection: close\r\n\r\n")
        assert replies.read().count(b"\r\n\r\nscript") == 2


def test_a_compressed_copy_is_sent_to_whoever_takes_it(server):
    origin = {"Origin": "https://app.example"}
    packed = server.request("/app.js", headers=origin | {"Accept-Encoding": "br, gzip;q=0.5"})
    plain = server.request("/app.js", headers={"Accept-Encoding": "gzip;q=0"})
    assert (gzip.decompress(packed.body), packed.headers["Content-Encoding"]) == (
        plain.body,
        "gzip",
    )
    assert packed.headers["ETag"] != plain.headers["ETag"]
    assert packed.headers.get_all("Vary") == ["Origin", "Accept-Encoding"]
    assert packed.headers["Access-Control-Allow-Origin"] == origin["Origin"]


def test_files_need_the_function_s_key(server):
    assert server.call("locked/app.js").error == (401, "unauthorized")
    assert server.call("locked/app.js", headers={"X-API-Key": "k" * 32}).text == "script"
    assert server.sandboxes("locked") == []


def test_a_reload_applies_new_keys_and_a_changed_file_is_never_a_304(server):
    def reload(files):
        write_files(server.project, files)
        server.process.send_signal(signal.SIGHUP)

    sandbox = server.call("site").sandbox
    added = "cors: '*', background: always, static: {/more/: public/docs, /static/"
    reload({"hotplate.yaml": CONFIG.replace("static: {/static/", added)})
    eventually(lambda: server.call("site/more/").text == "docs")
    queued = server.call("site")
    assert (queued.status, queued.headers["Access-Control-Allow-Origin"]) == (202, "*")
    assert [each["id"] for each in server.sandboxes("site")] == [sandbox]

    known = {"If-None-Match": server.request("/").headers["ETag"]}
    assert server.request("/", headers=known).status == 304
    unchanged = {"If-None-Match": server.request("/docs/").headers["ETag"]}
    reload({"hotplate.yaml": CONFIG, "public/index.html": "HOME"})
    eventually(lambda: server.request("/", headers=known).text == "HOME")
    assert server.request("/docs/", headers=unchanged).status == 304
    reload(FILES)
    eventually(lambda: server.request("/site/static/").text == server.request("/").text == "home")


def test_a_link_is_followed_only_within_its_folder(tmp_path):
    write_files(tmp_path, {"outside/a": "", "code/secret": "", "code/public/sub/a.css": ""})
    code = tmp_path / "code"
    links = {
        "public/file": "sub/a.css",
        "public/sub/top": "..",
        "alias": "public",
        "public/up": "..",
        "public/secret": "../secret",
        "public/far": tmp_path / "outside",
        "public/loop": "loop",
        "public/index.html": "../secret",
        "away": "../outside",
    }
    for name, target in links.items():
        (code / name).symlink_to(target)
    os.mkfifo(code / "public/pipe")
    folders = (
        StaticFolder("/away", "away"),
        StaticFolder("/no", "absent"),
        StaticFolder("", "alias"),
    )
    listing = list_folders(str(code), folders)
    for path in ("/file", "/sub/top/sub/top/file"):
        assert find_file(listing, path, "").path == str(code / "public/sub/a.css")
    for path in ("/up/secret", "/secret", "/far/a", "/loop", "/", "/away/a", "/pipe", "/no"):
        assert find_file(listing, path, "") is None
