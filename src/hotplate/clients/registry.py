"""Reads what a registry says of an image, or pulls its layers. Every answer is untrusted."""

import asyncio
import contextlib
import hashlib
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import aiohttp
import msgspec
from yarl import URL

from hotplate.clients.credentials import DockerLogins, RegistryLogin, docker_folder
from hotplate.clients.proxies import is_loopback, proxy_for
from hotplate.clients.replies import ReplyTooLarge, read_reply
from hotplate.clients.trust import trusting
from hotplate.model.errors import SetupError
from hotplate.model.image import DOCKER_HUB, Image, Platform, Reference, is_digest
from hotplate.model.units import format_size

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 5
_MAX_PAGES = 100
_MAX_LAYERS = 256
_MAX_DOCUMENT_SIZE = 8 * 1024 * 1024
_MAX_LISTING_SIZE = 16 * 1024 * 1024
_TIMEOUT = aiohttp.ClientTimeout(total=15, sock_connect=4)
_PULL_TIMEOUT = aiohttp.ClientTimeout(total=600, sock_connect=4, sock_read=30)
_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^,\s]*))')

_Save = Callable[[aiohttp.ClientResponse], Awaitable[bytes]]


class RegistryError(Exception):
    """A look-up has failed. The message names the registry and the cause."""


class ImageNotFound(RegistryError):
    """The registry says that it has no such image."""


class RegistryDown(RegistryError):
    """The registry gave no usable answer, so an earlier one is still the best there is."""


@dataclass(frozen=True, slots=True)
class RegistrySettings:
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The server's environment, for Docker's configuration, credential helpers and proxies."""
    authorities: Collection[Path] = ()
    insecure: Collection[str] = ()
    """Hosts that may speak plain HTTP, as those on loopback may."""
    logins: Path | None = None
    """A file like Docker's config.json, which is tried before that."""


class _Descriptor(msgspec.Struct):
    digest: str
    size: int = 0
    platform: dict[str, object] = {}


class _Manifest(msgspec.Struct):
    manifests: list[_Descriptor] | None = None
    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None


class _Process(msgspec.Struct, rename="pascal"):
    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    env: tuple[str, ...] | None = None
    user: str | None = None


class _Config(msgspec.Struct):
    config: _Process | None = None


class _Tags(msgspec.Struct):
    tags: list[str] | None = None


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


@dataclass(frozen=True, slots=True)
class _Response:
    url: URL
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: URL | None


def image_from(digest: str, process: object) -> Image:
    """Makes an `Image` from the `config` of an image's configuration, given as JSON values."""
    given = process if isinstance(process, _Process) else msgspec.convert(process or {}, _Process)
    return Image(digest, given.entrypoint or (), given.cmd or (), given.env or (), given.user or "")


class Registries:
    def __init__(self, settings: RegistrySettings) -> None:
        """Raises `SetupError` if an authority's certificate cannot be read."""
        _add_authorities(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), settings.authorities)
        self.logins = DockerLogins(settings.variables, settings.logins)
        self.pull_logins: Callable[[Reference], Awaitable[list[RegistryLogin]]] | None = None
        """Gives an image's own logins, which are tried before the server's."""
        self._settings = settings

    async def describe(
        self, reference: Reference, platform: Platform, last: Image | None = None
    ) -> Image:
        """Looks up an image. `last` is what its tag stood for before. Raises `RegistryError`."""
        for login in await self.pull_logins(reference) if self.pull_logins else ():
            try:
                return await self._describe(reference, platform, last, login)
            except RegistryDown:
                raise
            except RegistryError:  # as on a node, the next login may do
                continue
        return await self._describe(reference, platform, last, None)

    async def _describe(
        self,
        reference: Reference,
        platform: Platform,
        last: Image | None,
        login: RegistryLogin | None,
    ) -> Image:
        async with self._client_for(reference, login) as client:
            if last and await client.current_digest() == last.digest:
                return last
            return await client.describe(platform)

    async def pull(
        self,
        reference: Reference,
        platform: Platform,
        folder: Path,
        limit: int,
        logins: Sequence[RegistryLogin] = (),
    ) -> list[Path]:
        """Saves an image's layers, lowest first, if they fit the limit. Raises `RegistryError`."""
        errors = []
        for login in (*logins, None):
            try:
                async with self._client_for(reference, login) as client:
                    return await client.pull(platform, folder, limit)
            except RegistryError as error:
                errors.append(error)
        raise errors[0]  # of the login that was meant for the image

    async def tags(self, reference: Reference) -> list[str]:
        """Lists a repository's tags. Raises `RegistryError`."""
        async with self._client_for(reference) as client:
            return await client.tags()

    @contextlib.asynccontextmanager
    async def _client_for(
        self, reference: Reference, login: RegistryLogin | None = None
    ) -> AsyncIterator["_ImageClient"]:
        registry = reference.registry
        try:
            context = await asyncio.to_thread(self._ssl_context, registry)
            connector, jar = aiohttp.TCPConnector(ssl=context), aiohttp.DummyCookieJar()
            async with aiohttp.ClientSession(
                connector=connector, timeout=_TIMEOUT, cookie_jar=jar
            ) as session:
                yield _ImageClient(session, reference, self._settings, login)
        except aiohttp.ClientConnectorCertificateError as error:
            why = getattr(error.certificate_error, "verify_message", error)
            message = f"the certificate of {error.host} is not trusted ({why}); see --registry-ca"
            raise RegistryError(message) from None
        except aiohttp.ClientSSLError:
            message = f"{registry} does not speak TLS; see --insecure-registry"
            raise RegistryError(message) from None
        except aiohttp.ClientHttpProxyError as error:
            raise RegistryDown(f"the proxy answered {error.status} for {registry}") from None
        except aiohttp.ClientProxyConnectionError as error:
            raise RegistryDown(f"cannot reach the proxy {error.host}: {error.strerror}") from None
        except (aiohttp.ClientError, OSError) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            raise RegistryDown(f"cannot reach {registry}: {why}") from None
        except SetupError as error:
            raise RegistryError(str(error)) from None
        except ValueError:
            raise RegistryError(f"{registry} gave an answer that is not valid") from None

    def _ssl_context(self, registry: str) -> ssl.SSLContext:
        context = trusting()
        folders = (Path("/etc/docker"), docker_folder(self._settings.variables))
        own = [file for each in folders for file in (each / "certs.d" / registry).glob("*.crt")]
        _add_authorities(context, [*self._settings.authorities, *own])
        return context


class _ImageClient:
    """The requests for one image."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        reference: Reference,
        settings: RegistrySettings,
        login: RegistryLogin | None,
    ) -> None:
        self._session, self._settings, self._login = session, settings, login
        self._logins = DockerLogins(settings.variables, settings.logins)
        self._reference, self._registry = reference, reference.registry
        host = "registry-1.docker.io" if self._registry == DOCKER_HUB else self._registry
        self._origin = URL(f"https://{host}")
        self._authorization: str | None = None
        self._advice = f"check the name, and `docker login {self._registry}`"

    async def current_digest(self) -> str | None:
        """The tag's digest, by HEAD, since Docker Hub counts a GET of a manifest as a pull."""
        response = await self._call("HEAD", self._url(f"manifests/{self._reference.tag or ''}"))
        return response.headers.get("Docker-Content-Digest") if response.status == 200 else None

    async def describe(self, platform: Platform) -> Image:
        digest, config, _ = await self._manifest(platform)
        document = await self._follow("blobs", config)
        return image_from(digest, msgspec.json.decode(document, type=_Config).config)

    async def pull(self, platform: Platform, folder: Path, limit: int) -> list[Path]:
        *_, layers = await self._manifest(platform)
        if sum(abs(each.size) for each in layers) > limit or len(layers) > _MAX_LAYERS:
            most = f"{format_size(limit)} or {_MAX_LAYERS} layers"
            raise RegistryError(f"{self._reference} has over {most}")
        files = [folder / f"layer-{number}" for number in range(len(layers))]
        for layer, file in zip(layers, files, strict=True):
            if not is_digest(layer.digest):
                raise ValueError
            save = partial(_save, layer, file)
            self._checked(await self._call("GET", self._url(f"blobs/{layer.digest}"), save))
        return files

    async def _manifest(self, platform: Platform) -> tuple[str, _Descriptor, list[_Descriptor]]:
        """The digest that the reference stands for, and the platform's configuration and layers."""
        reference = self._reference
        document = await self._fetch("manifests", reference.digest or reference.tag or "")
        digest = reference.digest or f"sha256:{hashlib.sha256(document).hexdigest()}"
        manifest = msgspec.json.decode(document, type=_Manifest)
        if manifest.manifests is not None:
            chosen = self._choose(manifest.manifests, platform)
            manifest = msgspec.json.decode(await self._follow("manifests", chosen), type=_Manifest)
        if manifest.config is None:
            raise RegistryError(f"{reference} is not an image in a current format")
        return digest, manifest.config, manifest.layers or []

    async def tags(self) -> list[str]:
        tags: list[str] = []
        size, url = 0, self._url("tags/list").with_query(n=1000)
        for _ in range(_MAX_PAGES):
            response = self._checked(await self._call("GET", url))
            if (size := size + len(response.body)) > _MAX_LISTING_SIZE:
                break
            tags += msgspec.json.decode(response.body, type=_Tags).tags or []
            if (link := response.next_page) is None:
                return tags
            # A registry behind a proxy may give another host's name. Only its cursor is taken then.
            is_own = link.origin() == self._origin.origin()
            url = link.relative() if is_own else url.with_query(link.query)
        raise RegistryError(f"{self._reference.name} has too many tags to list")

    def _choose(self, manifests: list[_Descriptor], platform: Platform) -> _Descriptor:
        offered = {
            f"{each.platform.get('os')}/{each.platform.get('architecture')}": each
            for each in reversed(manifests)
        }
        if str(platform) not in offered:
            others = ", ".join(sorted(offered.keys() - {"unknown/unknown"}))[:200]
            raise RegistryError(f"{self._reference} is for {others}, and not for {platform}")
        return offered[str(platform)]

    async def _follow(self, kind: str, descriptor: _Descriptor) -> bytes:
        if not is_digest(descriptor.digest):
            raise ValueError
        return await self._fetch(kind, descriptor.digest)

    async def _fetch(self, kind: str, name: str) -> bytes:
        response = self._checked(await self._call("GET", self._url(f"{kind}/{name}")))
        # For a tag, all that there is to check against is the registry's own word.
        claimed = name if is_digest(name) else response.headers.get("Docker-Content-Digest", "")
        algorithm, _, expected = claimed.partition(":")
        if is_digest(claimed) and hashlib.new(algorithm, response.body).hexdigest() != expected:
            raise RegistryError(f"what {self._registry} sent does not match its digest, {claimed}")
        return response.body

    def _url(self, path: str) -> URL:
        return URL("/v2") / self._reference.repository / path

    async def _call(self, method: str, relative: URL, save: _Save | None = None) -> _Response:
        url = self._origin.join(relative)
        try:
            response = await self._request(method, url, self._authorization, save=save)
        except aiohttp.ClientConnectorError as error:
            is_untrusted = isinstance(error, aiohttp.ClientConnectorCertificateError)
            is_local = is_loopback(self._origin.host or "")
            may_be_plain = is_local or self._registry in self._settings.insecure
            if is_untrusted or self._origin.scheme == "http" or not may_be_plain:
                raise
            self._origin = URL(f"http://{self._origin.authority}")
            return await self._call(method, relative, save)
        # A challenge from where a redirect has led is not the registry's.
        if response.status == 401 and response.url.origin() == self._origin.origin():
            challenge = response.headers.get("WWW-Authenticate", "")
            self._authorization = await self._authorize(challenge)
            if self._authorization:
                return await self._request(method, url, self._authorization, save=save)
        return response

    async def _authorize(self, challenge: str) -> str | None:
        try:
            login = self._login or await self._logins.find(self._registry)
        except SetupError as error:  # a public image needs none
            login, self._advice = None, str(error)
        if login and login.token:
            return f"Bearer {login.token}"
        basic = login.basic if login else None
        if not challenge.lower().startswith("bearer"):
            return basic
        given = {key.lower(): a or b for key, a, b in _PARAMETER.findall(challenge)}
        realm = URL(given.get("realm", ""))
        if realm.scheme not in ("https", self._origin.scheme):
            raise RegistryError(f"{self._registry} asks for a login without TLS")
        scope = f"repository:{self._reference.repository}:pull"
        query = {"service": given.get("service", ""), "scope": scope}
        if login and login.refresh_token:
            query |= {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
            response = await self._request("POST", realm, None, query | {"client_id": "hotplate"})
        else:
            response = await self._request("GET", realm.update_query(query), basic)
        token = msgspec.json.decode(self._checked(response).body, type=_Token)
        return f"Bearer {token.token or token.access_token}"

    async def _request(
        self,
        method: str,
        url: URL,
        authorization: str | None,
        form: dict[str, str] | None = None,
        save: _Save | None = None,
    ) -> _Response:
        home = url.origin()
        for _ in range(_MAX_REDIRECTS + 1):
            headers, at_home = {"Accept": _MANIFEST_TYPES}, url.origin() == home
            if authorization and at_home:
                headers["Authorization"] = authorization
            async with self._session.request(
                method,
                url,
                headers=headers,
                data=form if at_home else None,
                allow_redirects=False,
                proxy=proxy_for(str(url), self._settings.variables),
                timeout=_PULL_TIMEOUT if save else self._session.timeout,
            ) as response:
                if response.status not in _REDIRECTS:
                    read = save if save and response.status == 200 else _read
                    body, link = await read(response), response.links.get("next")
                    next_page = URL(link["url"]) if link else None
                    return _Response(url, response.status, response.headers, body, next_page)
                # As it came, since the address of a blob is often signed.
                url = url.join(URL(response.headers.get("Location", ""), encoded=True))
        raise RegistryError(f"{self._registry} redirects without end")

    def _checked(self, response: _Response) -> _Response:
        registry, reference, status = self._registry, self._reference, response.status
        if status == 200:
            return response
        if status in (401, 403):
            message = f"{registry} refused access to {reference.repository}"
            raise RegistryError(f"{message}; {self._advice}")
        if status == 404:
            raise ImageNotFound(f"{registry} does not have {reference}")
        kind = RegistryDown if status == 429 or status >= 500 else RegistryError
        raise kind(f"{registry} answered with status {status}")


def _add_authorities(context: ssl.SSLContext, files: Collection[Path]) -> None:
    for file in files:
        try:
            context.load_verify_locations(cadata=file.read_text("ascii", "ignore"))
        except (OSError, ValueError):
            raise SetupError(f"cannot read a PEM certificate from {file}") from None


async def _read(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await read_reply(response, _MAX_DOCUMENT_SIZE)
    except ReplyTooLarge:
        raise RegistryError(f"{response.url.host} sent a document of over 8 MiB") from None


async def _save(layer: _Descriptor, file: Path, response: aiohttp.ClientResponse) -> bytes:
    algorithm, _, expected = layer.digest.partition(":")
    digest = hashlib.new(algorithm)
    with file.open("wb") as copy:
        async for piece in response.content.iter_any():
            if copy.tell() + len(piece) > layer.size:
                raise RegistryError(
                    f"{response.url.host} sent more than the size of {layer.digest}"
                )
            digest.update(piece)
            copy.write(piece)
    if digest.hexdigest() != expected:
        raise RegistryError(f"what {response.url.host} sent does not match {layer.digest}")
    return b""
