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
        return [json.dumps([environ[name] for name in names]).encode()]
"""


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
    files = {"hotplate.yaml": "functions: {app: {app: 'f.py:app'}}", "f.py": APP}
    server = serve(files, env={"HOTPLATE_TRUSTED_PROXY": "127.0.1.0/24, 10.0.0.1"})
    address = urlsplit(server.url).netloc
    claims = {
        "X-Forwarded-For": "198.51.100.1, 203.0.113.7, 10.0.0.1",
        "X-Forwarded-Proto": "https, http",
        "X-Forwarded-Host": "shop.example",
    }

    def seen_from(peer):
        connection = http.client.HTTPConnection(address, source_address=(peer, 0))
        with contextlib.closing(connection):
            return json.loads(get(connection, "/fn/app", claims)[2])

    believed = ["203.0.113.7", "https", "shop.example"]
    assert seen_from("127.0.1.5") == seen_from("127.0.0.1") == believed
    assert seen_from("127.0.2.5") == ["127.0.2.5", "http", address]


def test_a_name_is_not_a_proxy_s_address():
    refused = hotplate("serve", "--trusted-proxy", "nginx")
    assert refused.returncode == 2
    assert "'nginx' is not an address, or a range" in refused.err
