"""Whose forwarding headers are believed."""

import contextlib
import http.client
import json
from urllib.parse import urlsplit

import pytest

from hotplate.web.trusted_proxies import TrustedProxies
from tests.support.server import hotplate
from tests.support.takeover import get

APP = """
    import json
    def app(environ, start_response):
        start_response("200 OK", [])
        names = ("REMOTE_ADDR", "wsgi.url_scheme", "HTTP_X_FORWARDED_HOST")
        names += ("HTTP_X_REAL_IP", "HTTP_FORWARDED", "HTTP_X_FORWARDED_PORT")
        return [json.dumps([environ[name] for name in names if name in environ]).encode()]
"""
FILES = {"hotplate.yaml": "functions: {app: {app: 'f.py:app'}}", "f.py": APP}
MADE_UP = {"X-Real-IP": "192.0.2.6", "Forwarded": "for=192.0.2.6", "X-Forwarded-Port": "6"}


@pytest.mark.parametrize(
    ("chain", "caller"),
    [
        ("", "10.0.0.1"),
        ("203.0.113.7", "203.0.113.7"),
        ("198.51.100.1, 203.0.113.7, 10.2.3.4,127.0.0.1", "203.0.113.7"),
        ("10.9.9.9, 10.2.3.4", "10.9.9.9"),
        ("203.0.113.7, unknown, 10.2.3.4", "10.2.3.4"),
        ("203.0.113.7:4711, [fd00::1]:80", "203.0.113.7"),
        ("2001:db8::7, ::ffff:10.2.3.4", "2001:db8::7"),
    ],
)
def test_the_caller_is_the_nearest_address_that_is_not_trusted(chain, caller):
    assert TrustedProxies(["10.0.0.0/8", "fd00::/8"]).caller(chain, "10.0.0.1") == caller


def test_only_a_trusted_proxy_is_believed(serve):
    server = serve(FILES, env={"HOTPLATE_TRUSTED_PROXY": "127.0.1.0/24, 10.0.0.1"})
    address = urlsplit(server.url).netloc
    claims = {
        "X-Forwarded-For": "198.51.100.1, 203.0.113.7, 10.0.0.1",
        "X-Forwarded-Proto": "https, http",
        "X-Forwarded-Host": "shop.example",
    }

    def seen_from(peer, headers=claims):
        connection = http.client.HTTPConnection(address, source_address=(peer, 0))
        with contextlib.closing(connection):
            return json.loads(get(connection, "/fn/app", headers | MADE_UP)[2])

    believed = ["203.0.113.7", "https", "shop.example", "203.0.113.7"]
    assert seen_from("127.0.1.5") == seen_from("127.0.0.1") == believed
    assert seen_from("127.0.2.5") == ["127.0.2.5", "http", address, "127.0.2.5"]
    assert seen_from("127.0.1.5", {}) == ["127.0.1.5", "http", address, "127.0.1.5"]


def test_with_no_proxy_named_the_other_headers_from_loopback_are_passed_on(serve):
    assert json.loads(serve(FILES).call("app", headers=MADE_UP).text)[3:] == [*MADE_UP.values()]


def test_a_name_is_not_a_proxy_s_address():
    refused = hotplate("serve", "--trusted-proxy", "nginx")
    assert refused.returncode == 2
    assert "'nginx' is not an address, or a range" in refused.err
