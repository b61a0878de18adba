"""Image metadata. The real registries have no tokens, redirects or TLS, so those are put in front."""

import asyncio
import contextlib
import json
import os
import ssl
from urllib.parse import quote

import aiohttp
import pytest
import trustme
from aiohttp import web

from hotplate.artifacts.images import ImageCatalog
from hotplate.clients.credentials import RegistryLogin
from hotplate.clients.registry import Registries, RegistryError, RegistrySettings
from hotplate.model.image import Platform, Reference
from tests.support.files import write_files
from tests.support.images import HERE, Repository
from tests.support.services import CONTAINER_BACKENDS, REGISTRY, needs

real = needs(*CONTAINER_BACKENDS)
DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("python", "docker.io/library/python:latest"),
        ("index.docker.io/a/b:V_1.0", "docker.io/a/b:V_1.0"),
        ("localhost/a", "localhost/a:latest"),
        ("a:5000", "docker.io/library/a:5000"),
        (f"[::1]:5000/a__b/c-d:1@{DIGEST}", f"[::1]:5000/a__b/c-d:1@{DIGEST}"),
    ],
)
def test_a_name_is_read_as_docker_reads_it(text, whole):
    assert str(Reference.parse(text)) == whole


@pytest.mark.parametrize(
    "text", ["", "Python", "a:", "a/../b", "a@sha256:1", "https://a.b/c", "a b", "a" * 9999]
)
def test_what_is_not_a_name_is_refused(text):
    with pytest.raises(ValueError, match="is not an image"):
        Reference.parse(text)


def registries(folder, config=None, **settings):
    write_files(folder, {"config.json": json.dumps(config or {})})
    variables = {"DOCKER_CONFIG": str(folder), "PATH": f"{folder}:{os.defpath}"}
    return Registries(RegistrySettings(variables, **settings))


async def describe(client, name, platform=HERE):
    return await client.describe(Reference.parse(name), platform)


class Front:
    """Passes requests on to the real registry, unless `intercept` answers them."""

    def __init__(self):
        self.requests = []
        self.intercept = lambda request: None
        self.tamper = lambda body: body

    async def handle(self, request):
        self.requests.append(request)
        await request.post()
        if (answer := self.intercept(request)) is not None:
            return answer
        url, accept = f"http://{REGISTRY}{request.path}", {"Accept": request.headers["Accept"]}
        async with aiohttp.request("GET", url, headers=accept) as real:
            kept = {key: value for key, value in real.headers.items() if key.startswith("Docker")}
            return web.Response(
                status=real.status, body=self.tamper(await real.read()), headers=kept
            )


@pytest.fixture
async def front():
    async with contextlib.AsyncExitStack() as stack:

        async def start(context=None):
            made = Front()
            runner = web.ServerRunner(web.Server(made.handle))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
            made.host = f"127.0.0.1:{runner.addresses[0][1]}"
            made.image = f"{made.host}/lab/busybox"
            return made

        yield start


@real
async def test_an_index_gives_its_digest_and_the_platform_s_own_entrypoint(tmp_path):
    repository, client = Repository("index"), registries(tmp_path)
    each = [
        repository.push(name, {}, name, Entrypoint=[name], Cmd=["x"]) for name in ("arm64", "s390x")
    ]
    index = repository.push_index("all", each)
    image = await describe(client, f"{repository.name}:all", Platform("s390x"))
    assert (image.digest, image.entrypoint, image.command) == (index["digest"], ("s390x",), ("x",))
    with pytest.raises(
        RegistryError, match="is for linux/arm64, linux/s390x, and not for linux/386"
    ):
        await describe(client, f"{repository.name}@{index['digest']}", Platform("386"))
    with pytest.raises(RegistryError, match="does not have"):
        await describe(client, f"{repository.name}:absent")


@real
async def test_a_password_comes_from_the_file_or_from_a_helper(tmp_path):
    private = Repository("metadata", private=True)
    pushed, name = private.push("1", {}), f"{private.name}:1"
    with pytest.raises(RegistryError, match=f"docker login {private.host}"):
        await describe(registries(tmp_path), name)
    login = {
        "Username": os.environ["LAB_REGISTRY_USER"],
        "Secret": os.environ["LAB_REGISTRY_PASSWORD"],
    }
    script = f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {private.host}' ] && echo '{json.dumps(login)}'"
    (write_files(tmp_path, {"docker-credential-own": script}) / "docker-credential-own").chmod(
        0o755
    )
    for config in (
        {"auths": {f"https://{private.host}/v1/": {"auth": private.auth}}},
        {"credsStore": "own"},
        {"credsStore": "absent", "credHelpers": {private.host: "own"}},
    ):
        assert (await describe(registries(tmp_path, config), name)).digest == pushed["digest"]


@real
@pytest.mark.parametrize("stored", [{"auth": "YTpi"}, {"identitytoken": "refresh"}, {}], ids=str)
async def test_a_token_is_fetched_and_never_follows_a_redirect(tmp_path, front, stored):
    registry, issuer, storage = await front(), await front(), await front()
    challenge = {"WWW-Authenticate": f'Bearer realm="http://{issuer.host}/token",service="lab"'}

    def guard(request):
        if request.headers.get("Authorization") != "Bearer ticket":
            return web.Response(status=401, headers=challenge)
        elsewhere = {"Location": f"http://{storage.host}{request.path}"}
        return web.Response(status=307, headers=elsewhere) if "blobs" in request.path else None

    registry.intercept = guard
    issuer.intercept = lambda _: web.json_response({"access_token": "ticket"})
    client = registries(tmp_path, {"auths": {registry.host: stored}})
    assert (await describe(client, registry.image)).command == ("sh",)
    [asked], [followed] = issuer.requests, storage.requests
    given = dict(asked.query) | dict(await asked.post())
    assert given["scope"] == "repository:lab/busybox:pull"
    assert given.get("refresh_token") == stored.get("identitytoken")
    assert asked.headers.get("Authorization") == (
        RegistryLogin("a", "b").basic if "auth" in stored else None
    )
    assert "Authorization" not in followed.headers


@real
async def test_a_public_image_is_found_though_the_credential_helper_is_missing(tmp_path, front):
    registry, issuer = await front(), await front()
    challenge = {"WWW-Authenticate": f'Bearer realm="http://{issuer.host}/token"'}
    registry.intercept = lambda request: (
        None if "Authorization" in request.headers else web.Response(status=401, headers=challenge)
    )
    issuer.intercept = lambda _: web.json_response({"token": "anybody's"})
    client = registries(tmp_path, {"credsStore": "absent"})
    assert (await describe(client, registry.image)).command == ("sh",)
    issuer.intercept = lambda _: web.Response(status=401)
    with pytest.raises(RegistryError, match=r"refused access.*cannot run docker-credential-absent"):
        await describe(client, registry.image)


@real
async def test_a_challenge_from_behind_a_redirect_gets_no_password(tmp_path, front):
    registry, other = await front(), await front()
    registry.intercept = lambda _: web.Response(
        status=302, headers={"Location": f"http://{other.host}/"}
    )
    other.intercept = lambda _: web.Response(
        status=401, headers={"WWW-Authenticate": f'Bearer realm="http://{other.host}/token"'}
    )
    with pytest.raises(RegistryError, match="refused access"):
        await describe(
            registries(tmp_path, {"auths": {registry.host: {"auth": "YTpi"}}}), registry.image
        )
    assert [request.headers.get("Authorization") for request in other.requests] == [None]


@real
@pytest.mark.parametrize("part", [b"schemaVersion", b"rootfs"], ids=["manifest", "configuration"])
async def test_what_does_not_match_its_digest_is_refused(tmp_path, front, part):
    registry = await front()
    registry.tamper = lambda body: body + b" " if part in body else body
    with pytest.raises(RegistryError, match="does not match its digest"):
        await describe(registries(tmp_path), registry.image)


@real
async def test_a_private_authority_has_to_be_named(tmp_path, front):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    registry = await front(context)
    with pytest.raises(
        RegistryError, match=r"certificate of 127\.0\.0\.1.* not trusted.*--registry-ca"
    ):
        await describe(registries(tmp_path), registry.image)
    write_files(
        tmp_path, {"ca.pem": b"\xef\xbb\xbf" + authority.cert_pem.bytes().replace(b"\n", b"\r\n")}
    )
    assert await describe(registries(tmp_path, authorities=[tmp_path / "ca.pem"]), registry.image)
    write_files(tmp_path, {f"certs.d/{registry.host}/ca.crt": authority.cert_pem.bytes()})
    assert await describe(registries(tmp_path), registry.image)


@real
async def test_answers_are_shared_kept_and_used_while_the_registry_is_down(tmp_path, front):
    registry = await front()
    tag, catalog = Reference.parse(registry.image), ImageCatalog(registries(tmp_path), tmp_path)
    [image] = set(await asyncio.gather(*(catalog.describe(tag, HERE) for _ in range(20))))
    assert await catalog.describe(tag, HERE) == await catalog.describe(
        tag.pinned(image.digest), HERE
    )
    assert [request.method for request in registry.requests] == ["GET", "GET"]
    restarted = ImageCatalog(registries(tmp_path), tmp_path, lifetime=0)
    assert await restarted.describe(tag, HERE) == image
    assert [request.method for request in registry.requests[2:]] == ["HEAD"]
    registry.intercept = lambda _: web.Response(status=503)
    assert await restarted.describe(tag, HERE) == image
    registry.intercept = lambda _: web.Response(status=404)
    with pytest.raises(RegistryError, match="does not have"):
        await restarted.describe(tag, HERE)


async def test_an_endless_answer_and_a_broken_login_are_refused(tmp_path, front):
    registry = await front()
    registry.intercept = lambda _: web.Response(body=bytes(9_000_000))
    with pytest.raises(RegistryError, match="over 8 MiB"):
        await describe(registries(tmp_path), registry.image)
    registry.intercept = lambda _: web.Response(status=401)
    with pytest.raises(RegistryError, match="log in again"):
        await describe(
            registries(tmp_path, {"auths": {registry.host: {"auth": "x"}}}), registry.image
        )


@pytest.mark.parametrize(
    "link",
    [
        '<http://{host}/v2/lab/busybox/tags/list?cursor={cursor}>; rel="next"',
        '</v2/lab/busybox/tags/list?cursor={cursor}>; rel="next"',
        '<?cursor=x>; rel="prev", <?cursor={cursor}>; rel=next',
        '</v2/lab/busybox/tags/more?cursor={cursor}>; rel="next"',
        '<http://127.0.0.1:1/behind/a/proxy?cursor={cursor}>; rel="next"',
    ],
)
async def test_a_listing_of_tags_follows_the_registry_s_own_cursor(tmp_path, front, link):
    registry = await front()
    pages = {None: (["b"], "a+/b=="), "a+/b==": ([], "c&d e"), "c&d e": (["a"], None)}

    def answer(request):
        tags, cursor = pages[request.query.get("cursor")]
        onward = cursor and link.format(host=registry.host, cursor=quote(cursor, safe=""))
        return web.json_response({"tags": tags}, headers={"Link": onward or '<?next>; rel="prev"'})

    registry.intercept = answer
    assert await registries(tmp_path).tags(Reference.parse(registry.image)) == ["b", "a"]
    assert registry.requests[-1].path.endswith("more" if "more" in link else "list")


async def test_a_listing_of_tags_is_bounded_over_all_its_pages(tmp_path, front):
    registry, page = await front(), json.dumps({"tags": ["a" * 100] * 60_000})
    registry.intercept = lambda _: web.Response(text=page, headers={"Link": '<?a>; rel="next"'})
    with pytest.raises(RegistryError, match="too many tags"):
        await registries(tmp_path).tags(Reference.parse(registry.image))
    assert len(registry.requests) == 3


@real
async def test_the_catalog_keeps_only_so_many_answers(tmp_path, front, monkeypatch):
    monkeypatch.setattr("hotplate.artifacts.images._MAX_IN_MEMORY", 2)
    monkeypatch.setattr("hotplate.artifacts.images._MAX_ON_DISK", 4 * 4096)
    catalog = ImageCatalog(registries(tmp_path), tmp_path / "cache")
    for _ in range(5):
        await catalog.describe(Reference.parse((await front()).image), HERE)
    assert (len(catalog._images.done), len(list(tmp_path.glob("cache/*")))) == (2, 4)
