"""Web actions: a request becomes parameters, and a result becomes a response."""

import base64
import hmac
import re
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from aiohttp import web
from multidict import CIMultiDict

from hotplate.fronts.openwhisk.standalone import rest
from hotplate.fronts.openwhisk.standalone.library import Entry
from hotplate.fronts.openwhisk.standalone.rest import Refusal

_TYPES = {"text": "text/plain", "html": "text/html", "svg": "image/svg+xml"}
EXTENSIONS = ("http", "json", *_TYPES)
FAILED = "There was an error processing your request."

_RESERVED = {"__ow_method", "__ow_headers", "__ow_path", "__ow_user", "__ow_query", "__ow_body"}
_TEXTUAL = re.compile(r"text/|application/(json|xml|javascript|x-www-form)|.*\+(json|xml)")
_HEADER = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+: [^\x00-\x08\x0a-\x1f\x7f]*")
_FRAMING = ("content-length", "transfer-encoding", "connection")
_INVALID = "Response is not valid 'message/http'."
_USUAL_HEADERS = "Authorization, Origin, X-Requested-With, Content-Type, Accept, User-Agent"


def has_secret(request: web.BaseRequest, secret: object) -> bool:
    given = request.headers.get("x-require-whisk-auth", "")
    return hmac.compare_digest(given.encode(errors="surrogateescape"), str(secret).encode())


def cors_headers(request: web.BaseRequest) -> dict[str, str]:
    asked = request.headers.get("Access-Control-Request-Headers", "")
    return {
        "Access-Control-Allow-Origin": "*",
        "Access-Control-Allow-Methods": "OPTIONS, GET, DELETE, POST, PUT, HEAD, PATCH",
        "Access-Control-Allow-Headers": asked if asked and asked.isascii() else _USUAL_HEADERS,
    }


def parameters_of(request: web.BaseRequest, body: bytes, entry: Entry, path: str) -> dict[str, Any]:
    """Raises `Refusal`."""
    headers = {
        name.decode().lower(): text.decode(errors="replace") for name, text in request.raw_headers
    }
    own = {"__ow_method": request.method.lower(), "__ow_headers": headers, "__ow_path": path}
    query, kind = _text(request.rel_url.raw_query_string), request.content_type
    is_text = _TEXTUAL.match(kind) and kind != "application/json"
    as_text = body.decode(errors="replace") if is_text else base64.b64encode(body).decode()
    if entry.annotation("raw-http") is True:
        return own | {"__ow_query": query, "__ow_body": as_text}
    given: dict[str, Any] = dict(parse_qsl(query, keep_blank_values=True))
    if body and kind == "application/x-www-form-urlencoded":
        given |= dict(parse_qsl(as_text, keep_blank_values=True))
    elif body and kind != "application/json":
        own["__ow_body"] = as_text
    elif isinstance(fields := rest.decoded(body, Any), dict):
        given |= fields
    else:
        own["__ow_body"] = fields
    is_final = entry.annotation("final") is True
    bound = {each["key"] for each in entry.public["parameters"] if is_final or each.get("init")}
    if given.keys() & (_RESERVED | bound):
        raise Refusal(400, rest.RESERVED)
    return own | given


def response_to(result: Any, extension: str) -> web.Response:
    """Raises `Refusal`."""
    if extension == "json":
        return rest.reply(result)
    if not isinstance(result, dict):
        raise Refusal(400, _INVALID)
    if extension == "http":
        return _http(result)
    value = result.get(extension, result.get("body"))
    if value is None:
        raise Refusal(404, "Response does not include requested property.")
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return web.Response(text=text, content_type=_TYPES[extension])


def _http(result: dict[str, Any]) -> web.Response:
    headers, body = _headers(result.get("headers") or {}), result.get("body")
    status = str(result.get("statusCode") or (204 if body in (None, "") else 200))
    if not re.fullmatch(r"[2-5][0-9][0-9]", status):
        raise Refusal(400, _INVALID)
    if body in (None, ""):
        return web.Response(status=int(status), headers=headers)
    usual = "text/html; charset=UTF-8" if isinstance(body, str) else "application/json"
    kind = headers.setdefault("Content-Type", usual).lower()
    try:
        if not isinstance(body, str):
            data = msgspec.json.encode(body)
        else:
            data = body.encode() if _TEXTUAL.match(kind) else base64.b64decode(body, validate=True)
    except ValueError:
        raise Refusal(
            400, "Response type in header did not match generated content type."
        ) from None
    return web.Response(body=data, status=int(status), headers=headers)


def _headers(given: object) -> CIMultiDict[str]:
    if not isinstance(given, dict):
        raise Refusal(400, _INVALID)
    headers: CIMultiDict[str] = CIMultiDict()
    for name, values in given.items():
        for value in values if isinstance(values, list) else [values]:
            text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            if isinstance(value, dict) or ":" in name or not _HEADER.fullmatch(f"{name}: {text}"):
                raise Refusal(400, _INVALID)
            if name.lower() not in _FRAMING:
                headers.add(name, text)
    return headers


def _text(raw: str) -> str:
    return raw.encode(errors="surrogateescape").decode(errors="replace")
