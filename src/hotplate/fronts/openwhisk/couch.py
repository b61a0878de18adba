"""CouchDB: actions and their attachments, the namespace blocklist, and records in bulk."""

import base64
import logging
import ssl
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from hotplate.aio.retry import retry
from hotplate.fronts.openwhisk import actions
from hotplate.fronts.openwhisk.actions import ActionNotFound, InvalidAction, StoreUnavailable
from hotplate.fronts.openwhisk.dialects import Dialect
from hotplate.fronts.openwhisk.metrics import WhiskMetrics
from hotplate.fronts.openwhisk.settings import CouchSettings
from hotplate.model.backoff import Backoff

log = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(total=60, connect=5, sock_read=20)
_BACKOFF = Backoff(0.1, 5.0)
_BLOCKED = "_design/namespaceThrottlings/_view/blockedNamespaces?reduce=false"
_TOO_LARGE = 413
_PERMANENT = ("forbidden", "bad_request", "doc_validation", "illegal_docid", "document_too_large")


class Couch:
    def __init__(
        self, settings: CouchSettings, dialect: Dialect, tls: ssl.SSLContext, metrics: WhiskMetrics
    ) -> None:
        self._settings, self._dialect, self._metrics = settings, dialect, metrics
        headers = {"Content-Type": "application/json"}
        if settings.login:
            login = base64.b64encode(":".join(settings.login).encode()).decode()
            headers["Authorization"] = f"Basic {login}"
        connector = aiohttp.TCPConnector(ssl=tls)
        self._session = aiohttp.ClientSession(
            connector=connector, headers=headers, timeout=_TIMEOUT
        )

    async def close(self) -> None:
        await self._session.close()

    async def action(self, action_id: str, revision: str | None) -> actions.Action:
        try:
            return await self._action(action_id, revision)
        except ActionNotFound:
            # The revision has been compacted away, or replaced between the two requests.
            return await self._action(action_id, None)

    async def blocked_namespaces(self) -> set[str]:
        """The namespaces whose activations are not run. Raises `StoreUnavailable`."""
        status, body = await self._request("GET", self._settings.subjects, _BLOCKED)
        try:
            return {row["key"] for row in msgspec.json.decode(body)["rows"]}
        except (ValueError, LookupError, TypeError):
            raise StoreUnavailable(f"CouchDB answered {status}") from None

    async def save(self, documents: Sequence[bytes]) -> list[bool]:
        """Says which documents are stored, or can never be. Raises `StoreUnavailable`."""
        database = self._settings.activations
        body = b'{"docs":[%b]}' % b",".join(documents)
        with self._metrics.timing("saveDocumentBulk"):
            status, reply = await self._request("POST", database, "_bulk_docs", body)
            if status not in (201, 202, 400, _TOO_LARGE):
                raise StoreUnavailable(f"CouchDB answered {status} for {database}")
        self._metrics.observe("database_batchSize_counter", len(documents))
        if status >= 400 and len(documents) > 1:  # one of them has spoiled it for all
            half = len(documents) // 2
            return await self.save(documents[:half]) + await self.save(documents[half:])
        if status >= 400:
            log.error("CouchDB refused a record: status %s", status)
            return [True]
        try:
            results = msgspec.json.decode(reply, type=list[dict[str, Any]])
            return [_is_settled(each) for each, _ in zip(results, documents, strict=True)]
        except ValueError:
            raise StoreUnavailable("CouchDB's verdicts cannot be read") from None

    async def _action(self, action_id: str, revision: str | None) -> actions.Action:
        path = quote(action_id, safe="")
        body = await self._get("getDocument", path, revision)
        try:
            document = msgspec.json.decode(body, type=actions.Document)
        except (ValueError, RecursionError):
            raise InvalidAction from None
        code = document.exec.code or ""
        if isinstance(code, actions.AttachmentStub):
            data = await self._attachment(path, document.revision, code.attachment_name)
            is_binary = code.attachment_type.startswith("application/octet-stream")
            document.exec.binary = document.exec.binary or is_binary
            code = base64.b64encode(data).decode() if is_binary else data.decode(errors="replace")
        elif document.exec.binary is None:
            document.exec.binary = is_base64(code)
        return actions.Action.of(action_id, document, code)

    async def _attachment(self, path: str, revision: str, name: str) -> bytes:
        scheme, colon, rest = name.partition(":")
        if colon and scheme == "mem":
            try:
                return base64.urlsafe_b64decode(rest)
            except ValueError:
                raise InvalidAction from None
        if colon and scheme != "couch":
            raise StoreUnavailable(f"attachments in {scheme} are not supported")
        file = quote(rest if colon else name, safe="")
        return await self._get("getDocumentAttachment", f"{path}/{file}", revision)

    async def _get(self, operation: str, path: str, revision: str | None) -> bytes:
        path += f"?rev={quote(revision, safe='')}" if revision else ""
        request = partial(self._request, "GET", self._settings.actions, path)
        timeout = self._dialect.fetch_timeout
        with self._metrics.timing(operation):
            status, body = await retry(request, StoreUnavailable, _BACKOFF, timeout=timeout)
            # A missing database is the operator's fault, and only CouchDB's `reason` tells of it.
            is_missing = status in (400, 404) and b"Database does not exist" not in body
            if status != 200 and not is_missing:
                raise StoreUnavailable(f"CouchDB answered {status} for {self._settings.actions}")
        if is_missing:
            raise ActionNotFound
        return body

    async def _request(
        self, method: str, database: str, path: str, body: bytes | None = None
    ) -> tuple[int, bytes]:
        server = self._settings.url
        url = URL(f"{server}/{quote(database, safe='')}/{path}", encoded=True)
        try:
            async with self._session.request(method, url, data=body) as response:
                return response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise StoreUnavailable(f"cannot reach CouchDB at {server}: {cause}") from None


def is_base64(code: str) -> bool:
    try:
        return bool(base64.b64decode(code.strip(), validate=True))
    except ValueError:
        return False


def _is_settled(result: dict[str, Any]) -> bool:
    if (error := result.get("error")) in _PERMANENT:
        why = f"{result.get('id')}: {error}: {result.get('reason')}"
        log.error("CouchDB refused a record: %s", why)
    # A conflict means that an earlier attempt got through.
    return error in (None, "conflict", *_PERMANENT)
