import asyncio

import pytest

from hotplate.clients.proxies import proxy_for
from hotplate.clients.registry import Registries, RegistryError, RegistrySettings
from hotplate.model.errors import SetupError
from hotplate.model.image import Reference


@pytest.mark.parametrize(
    ("exempt", "direct", "proxied"),
    [
        ("", ["localhost:5000", "127.0.0.2", "[::1]"], ["a.test"]),
        ("*", ["a.test", "10.0.0.1"], []),
        ("a.test", ["a.test", "A.Test.", "b.a.test:5000"], ["ba.test", "a.test.org"]),
        (".a.test", ["a.test", "c.b.a.test"], ["ba.test"]),
        ("*.A.test", ["b.a.test", "c.b.a.test"], ["a.test", "ba.test"]),
        ("a.test:443, *.b.test:5000", ["a.test", "c.b.test:5000"], ["a.test:5000", "c.b.test"]),
        ("x,,10.1.2.3/16 fd00::/8", ["10.1.9.9:1", "[fd00::1]"], ["10.2.0.1", "[fc00::1]", "a"]),
        (
            "10.0.0.1,[fd00::1]:5000,fd00:0::2",
            ["10.0.0.1", "[fd00::1]:5000", "[fd00::2]"],
            ["10.0.0.10", "[fd00::1]"],
        ),
        ("192.168.*,.,10.0.0.0/99", ["192.168.0.1"], ["192.169.0.1", "10.0.0.1"]),
    ],
)
@pytest.mark.parametrize("spell", [str.upper, str.lower])
def test_no_proxy_takes_names_wildcards_ranges_and_ports(exempt, direct, proxied, spell):
    variables = {spell("https_proxy"): "proxy.test:3128", spell("no_proxy"): exempt}
    found = {host: proxy_for(f"https://{host}/v2", variables) for host in (*direct, *proxied)}
    assert found == dict.fromkeys(direct) | dict.fromkeys(proxied, "http://proxy.test:3128")


def test_each_scheme_has_its_variable_and_capitals_win():
    variables = {
        "HTTPS_PROXY": "https://a",
        "https_proxy": "b",
        "HTTP_PROXY": "",
        "http_proxy": "u:p@c:1",
    }
    assert proxy_for("https://x.test", variables) == "https://a"
    assert proxy_for("http://x.test", variables) == "http://u:p@c:1"


@pytest.mark.parametrize("given", ["socks5://u:secret@a:1", "u:secret@a:b", "http://", "[::1"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(given):
    with pytest.raises(
        SetupError, match=r"^HTTPS_PROXY must be HOST:PORT, or an http:// or https:// URL$"
    ):
        proxy_for("https://a.test", {"HTTPS_PROXY": given})


async def test_a_registry_is_reached_through_a_proxy_that_is_given_as_host_and_port():
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        variables = {"HTTPS_PROXY": f"u:p@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"}
        with pytest.raises(RegistryError, match=r"the proxy answered 407 for r\.test"):
            await Registries(RegistrySettings(variables)).tags(Reference.parse("r.test/a"))
    assert asked[0].startswith(b"CONNECT r.test:443 ")
    assert b"Proxy-Authorization: Basic dTpw" in asked[0]
