import json
import ssl
from urllib.request import urlopen

import pytest
import trustme

from tests.support.server import Server, hotplate

HEADERS = "def handler(request): return {k.lower(): v for k, v in request.headers.items()}"
WEB = """
import json
def app(environ, start):
    start("200 OK", [])
    return [json.dumps([name for name in environ if "KEY" in name or "AUTH" in name]).encode()]
"""
CONFIG = """
defaults: {auth: api_key}
functions: {a: {handler: f.py, route: /a}, b: {handler: f.py}, web: {app: web.py}, open: {handler: f.py, auth: none}}
"""
FILES = {"f.py": HEADERS, "web.py": WEB, "hotplate.yaml": CONFIG}
GIVEN = "a-key-from-the-variable"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags, env = ("--admin-name", "admin.example.com"), {"HOTPLATE_API_KEYS": f"other,{GIVEN}"}
    with Server(tmp_path_factory.mktemp("access"), FILES, *flags, env=env) as running:
        yield running


def test_a_key_opens_its_functions_until_it_is_revoked(server):
    key = server.cli("key", "create", "ci", "--function", "a").out.strip()
    bearer = {"Authorization": f"bearer {key}"}
    assert server.call("a", headers=bearer).status == 200
    refused = [
        server.call("a"),
        server.request("/a"),
        server.call("a", headers={"Prefer": "respond-async"}),
        server.call("a", headers={"X-API-Key": server.token}),
        server.call("b", headers=bearer),
    ]
    assert {each.error for each in refused} == {(401, "unauthorized")}
    assert server.ask("POST", "keys/ci").error == (409, "conflict")
    stored = b"".join(file.read_bytes() for file in server.state.glob("*.db*"))
    assert key not in server.cli("key", "list").out + server.log + stored.decode("latin-1")
    assert server.cli("key", "delete", "ci").returncode == 0
    assert server.call("a", headers=bearer).status == 401


def test_the_function_never_sees_the_key(server):
    seen = server.call("b", headers={"X-API-Key": GIVEN, "Authorization": "Basic own"}).json()
    assert (seen["authorization"], "x-api-key" in seen) == ("Basic own", False)
    both = {"X-API-Key": GIVEN, "Authorization": f"Bearer {GIVEN}"}
    assert GIVEN not in server.call("b", headers=both).text + server.call("open", headers=both).text
    assert server.call("web", headers={"Authorization": f"Bearer {GIVEN}"}).json() == []


def test_one_caller_s_idempotency_key_is_not_another_s(server):
    sent = {"Prefer": "respond-async", "Idempotency-Key": "1"}
    replies = [server.call("b", headers=sent | {"X-API-Key": key}) for key in (GIVEN, "other")]
    assert len({each.headers["Location"] for each in replies}) == 2


def test_the_admin_token_needs_no_key_and_passes_on_the_function_s_own_headers(server):
    done = server.cli("invoke", "a", "-H", "Host: shop.example", "-H", "Origin: https://x.example")
    seen = json.loads(done.out)
    assert (seen["host"], seen["origin"]) == ("shop.example", "https://x.example")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example.net:8081"}, 403),
        ({"Host": "127.0.0.1.example.net"}, 403),
        ({"Host": "["}, 400),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:8081"}, 200),
        ({"Host": "Admin.Example.com"}, 200),
        ({"Host": "hotplate-admin.prod.svc:8081"}, 200),
    ],
)
def test_the_admin_port_answers_only_its_own_names_and_pages(server, headers, status):
    assert server.ask("GET", "status", headers=headers).status == status
    assert server.admin("/metrics", headers=headers).status == status
    assert server.admin("/healthz", headers=headers).status == 200


def test_it_warns_of_open_functions_only_beyond_loopback(server, serve):
    assert "anyone who reaches it" not in server.log
    exposed = serve(FILES, "--host", "0.0.0.0")
    assert "which have no `auth: api_key`: open" in exposed.log
    assert "`hotplate key create`: a, b, web" in exposed.log


def test_both_ports_can_use_tls(serve, tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    flags = ("--tls-cert", "--tls-key", "--admin-tls-cert", "--admin-tls-key")
    server = serve({"f.py": HEADERS}, *(f"{flag}={pem}" for flag in flags))
    trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with urlopen(f"{server.url}/fn/f", context=trust) as reply:
        assert (reply.status, server.admin_url[:6]) == (200, "https:")
    assert server.cli("ps").returncode == 0
    remote = ("ps", "--url", server.admin_url, "--token", server.token)
    assert "CERTIFICATE_VERIFY_FAILED" in hotplate(*remote).err
    assert hotplate(*remote, "--ca", tmp_path / "ca.pem").returncode == 0
