"""Web actions: a request becomes parameters, and a result becomes a response."""

import base64
import hmac
import re
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
from aiohttp import web
from multidict import CIMultiDict

from hotplate.fronts.openwhisk.couch import is_base64
from hotplate.fronts.openwhisk.standalone import rest
from hotplate.fronts.openwhisk.standalone.action_store import Entry
from hotplate.fronts.openwhisk.standalone.rest import RestError

_TYPES = {"text": "text/plain", "html": "text/html", "svg": "image/svg+xml"}
EXTENSIONS = ("http", "json", *_TYPES)
FAILED = "There was an error processing your request."

_RESERVED = {"__ow_method", "__ow_headers", "__ow_path", "__ow_user", "__ow_query", "__ow_body"}
_TEXTUAL = re.compile(r"text/|application/(json|xml|javascript|x-www-form)|.*\+(json|xml)")
_HAS_CHARSET = re.compile(r"text/.*|application/(xml|javascript|.*\+xml)")
_HEADER = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+: [^\x00-\x08\x0a-\x1f\x7f]*")
_FRAMING = ("content-length", "transfer-encoding", "connection")
_SECRET = "x-require-whisk-auth"
_JSON = re.compile(r"application/json|.*\+json")
_MISMATCH = "Response type in header did not match generated content type."
_USUAL_HEADERS = "Authorization, Origin, X-Requested-With, Content-Type, Accept, User-Agent"


def admits(request: web.BaseRequest, entry: Entry, *, is_user: bool) -> bool:
    if request.method == "OPTIONS":  # a browser asks first, and without credentials
        return True
    match entry.annotation("require-whisk-auth", False), request.headers.get(_SECRET):
        case bool(is_required), _:
            return is_user or not is_required
        case str() | int() | float() as secret, str(given):
            return hmac.compare_digest(given.encode(errors="surrogateescape"), str(secret).encode())
    return False


def cors_headers(request: web.BaseRequest) -> dict[str, str]:
    asked = request.headers.get("Access-Control-Request-Headers", "")
    return {
        "Access-Control-Allow-Origin": "*",
        "Access-Control-Allow-Methods": "OPTIONS, GET, DELETE, POST, PUT, HEAD, PATCH",
        "Access-Control-Allow-Headers": asked if asked and asked.isascii() else _USUAL_HEADERS,
    }


def parameters_of(request: web.BaseRequest, body: bytes, entry: Entry, path: str) -> dict[str, Any]:
    """Raises `RestError`."""
    headers = {
        name.decode().lower(): text.decode(errors="replace") for name, text in request.raw_headers
    }
    headers.pop("content-length", None)  # the controller's server keeps it to itself
    own = {"__ow_method": request.method.lower(), "__ow_headers": headers, "__ow_path": path}
    query, kind = _text(request.rel_url.raw_query_string), request.content_type
    is_text = _TEXTUAL.match(kind) and kind != "application/json"
    as_text = body.decode(errors="replace") if is_text else base64.b64encode(body).decode()
    if entry.annotation("raw-http") is True:
        return own | {"__ow_query": _normalized(query), "__ow_body": as_text}
    given: dict[str, Any] = dict(parse_qsl(query, keep_blank_values=True))
    if body and kind == "application/x-www-form-urlencoded":
        given |= dict(parse_qsl(as_text, keep_blank_values=True))
    elif body and not _JSON.fullmatch(kind):
        own["__ow_body"] = as_text
    elif isinstance(fields := rest.decoded(body, Any), dict):
        given |= fields
    else:
        own["__ow_body"] = fields
    # One of these would stay in the sandbox's environment, for every later caller.
    for_init = {each["key"] for each in entry.public["parameters"] if each.get("init")}
    if given.keys() & (_RESERVED | entry.immutable | for_init):
        raise RestError(400, rest.RESERVED)
    return own | given


def response_to(result: Any, extension: str) -> web.Response:
    """Raises `RestError`."""
    if extension == "http":
        return _http(result)
    if extension == "json":
        if not isinstance(result, dict | list):
            raise _invalid("application/json")
        return rest.reply(result)
    if isinstance(result, dict):
        if extension == "text" and not result.keys() & {"body", "text"}:
            raise RestError(404, "Response does not include requested property.")
        result = result.get("body", result.get(extension))
    if extension != "text" and not isinstance(result, str):
        raise _invalid(_TYPES[extension])
    kind = _TYPES[extension] + ("" if extension == "svg" else "; charset=UTF-8")
    return web.Response(body=_as_text(result).encode(), headers={"Content-Type": kind})


def _http(result: Any) -> web.Response:
    if not isinstance(result, dict):
        raise _invalid()
    headers, body = _headers(result.get("headers") or {}), result.get("body")
    status = str(result.get("statusCode") or (204 if body in (None, "") else 200))
    if not re.fullmatch(r"[2-5][0-9][0-9]", status):
        raise _invalid()
    if body in (None, ""):
        headers.popall("Content-Type", None)
        return web.Response(status=int(status), headers=headers)
    usual = _TYPES["html"] if isinstance(body, str) else "application/json"
    given = headers.setdefault("Content-Type", usual)
    kind = given.partition(";")[0].strip().lower()
    if _HAS_CHARSET.fullmatch(kind) and "charset=" not in given.lower():
        headers["Content-Type"] = f"{given}; charset=UTF-8"
    return web.Response(body=_encoded(body, kind), status=int(status), headers=headers)


def _encoded(body: object, kind: str) -> bytes:
    is_json = _JSON.fullmatch(kind)
    if not isinstance(body, str):
        if is_json:
            return msgspec.json.encode(body)
    elif _TEXTUAL.match(kind) and not is_json:
        return body.encode()
    elif is_base64(body):
        return base64.b64decode(body)
    elif is_json:
        return body.encode()
    raise RestError(400, _MISMATCH)


def _headers(given: object) -> CIMultiDict[str]:
    if not isinstance(given, dict):
        raise _invalid()
    headers: CIMultiDict[str] = CIMultiDict()
    for name, values in given.items():
        for value in values if isinstance(values, list) else [values]:
            text = _as_text(value)
            if isinstance(value, dict) or ":" in name or not _HEADER.fullmatch(f"{name}: {text}"):
                raise _invalid()
            if name.lower() not in _FRAMING:
                headers.add(name, text)
    return headers


def _normalized(query: str) -> str:
    """A query as the controller writes it again: a space is a plus, and a bare name stays bare."""
    pairs = ((part, parse_qsl(part, keep_blank_values=True)) for part in query.split("&"))
    written = ((part, urlencode(pair, safe="/?:@!$'()*,")) for part, pair in pairs)
    return "&".join(new if "=" in old else new.removesuffix("=") for old, new in written)


def _text(raw: str) -> str:
    return raw.encode(errors="surrogateescape").decode(errors="replace")


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _invalid(kind: str = "message/http") -> RestError:
    return RestError(400, f"Response is not valid '{kind}'.")
