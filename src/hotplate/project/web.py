"""The keys `cors`, `static` and `background`."""

import posixpath
import re
from pathlib import PurePosixPath
from typing import Annotated, Any, TypedDict

from hotplate.model.units import format_duration, parse_duration
from hotplate.model.web import ANY, Background, CorsPolicy, StaticFolder, WebOptions
from hotplate.project import readers as read
from hotplate.project.sections import Section, Settings

_ORIGIN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://"
    r"(?P<host>(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])"
    r"(:(?P<port>\*|[1-9][0-9]{0,4}))?/?"
)
_DEFAULT_PORTS = {"http": "80", "https": "443"}
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def _items(value: object) -> list[str]:
    """A list, or text with commas between its items, as in a header."""
    return [item.strip() for each in read.words(value) for item in each.split(",")]


def _origin(text: str) -> str:
    if text == ANY:
        return text
    if not text.isascii():
        raise ValueError(f"write {text!r} as browsers send it, with its host in Punycode (xn--)")
    if not (found := _ORIGIN.fullmatch(text.lower())):
        examples = "https://app.example, https://*.example.org or http://localhost:*"
        raise ValueError(f"expected an origin with no path, like {examples}, not {text!r}")
    scheme, host, port = found.group("scheme", "host", "port")
    is_implied = port in (None, _DEFAULT_PORTS.get(scheme))
    return f"{scheme}://{host}" if is_implied else f"{scheme}://{host}:{port}"


def _origins(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_origin, _items(value))))


def _names(value: object) -> tuple[str, ...]:
    for name in (names := _items(value)):
        if not _TOKEN.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of a method or a header")
    return tuple(names)


def _methods(value: object) -> tuple[str, ...]:
    return tuple(map(str.upper, _names(value)))


class _CorsKeys(TypedDict, total=False):
    origins: Annotated[tuple[str, ...], _origins]
    methods: Annotated[tuple[str, ...], _methods]
    headers: Annotated[tuple[str, ...], _names]
    expose: Annotated[tuple[str, ...], _names]
    credentials: read.Flag
    max_age: Annotated[float, read.text, parse_duration]


def _cors(value: object) -> CorsPolicy | None:
    if isinstance(value, dict):
        given = read.section(value, _CorsKeys)
    elif isinstance(value, list) or not read.word(value).isalpha():
        given = {"origins": _origins(value)}
    elif read.word(value).lower() in ("false", "no", "off"):
        return None
    else:
        given = {}
    if not given.get("origins"):
        raise ValueError(
            'name the origins, like {origins: ["https://app.example"]}, or "*" for all'
        )
    policy = CorsPolicy(**given)
    if policy.credentials and ANY in policy.origins:
        raise ValueError("with credentials, name the origins: * would let any site act as a user")
    if policy.credentials and ANY in policy.expose:
        raise ValueError("with credentials, name the headers to expose: browsers then ignore *")
    return policy


def _prefix(value: object) -> str:
    prefix = read.word(value)
    segments = prefix.removesuffix("/").split("/")
    if segments[0] or {"", ".", ".."} & set(segments[1:]) or re.search(r"[?#%*\\]", prefix):
        raise ValueError(f"expected a plain path, like /static/, not {prefix!r}")
    return prefix


def _folder(value: object) -> str:
    folder = posixpath.normpath(read.word(value).replace("\\", "/"))
    if folder.partition("/")[0] in ("", ".."):
        raise ValueError(f"expected a folder within the function's source, not {str(value)!r}")
    return folder


_Folders = dict[Annotated[str, _prefix], Annotated[str, _folder]]


def _static(value: object) -> tuple[StaticFolder, ...]:
    if not isinstance(value, dict):
        raise ValueError("give each path a folder, like {/static/: staticfiles/}")
    folders: dict[str, str] = {}
    for prefix, path in read.section(value, _Folders).items():
        if folders.setdefault(prefix.removesuffix("/"), path) != path:
            raise ValueError(f"{prefix} is given two folders")
    longest_first = sorted(folders, key=len, reverse=True)
    return tuple(StaticFolder(prefix, folders[prefix]) for prefix in longest_first)


class WebKeys(TypedDict, total=False):
    cors: Annotated[CorsPolicy | None, _cors]
    static: Annotated[tuple[StaticFolder, ...], _static]
    background: Annotated[Background, read.choice(Background)]
    buffer_requests: read.Flag


def web_options(settings: Settings, section: Section) -> WebOptions:
    """Raises `SetupError`."""
    given = {key: settings[key] for key in WebKeys.__annotations__ if key in settings}
    if "image" in settings:
        if section.settings.get("static"):
            raise section.node.error("static serves a function's source, and an image has none")
        given.pop("static", None)
    options = WebOptions(**given)
    for folder in options.static:
        for key in ("mounts", "writable"):
            if any(map(PurePosixPath(folder.path).is_relative_to, settings.get(key, ()))):
                raise section.node.error(
                    f"static cannot serve {folder.path}, which is under `{key}`: it serves only "
                    "the source and what `build` makes. Have the app serve these files"
                )
    return options


def web_settings(options: WebOptions) -> dict[str, Any]:
    """The options that are set, in the words of hotplate.yaml."""
    settings: dict[str, Any] = {}
    if cors := options.cors:
        settings["cors"] = {key: getattr(cors, key) for key in _CorsKeys.__annotations__}
        settings["cors"]["max_age"] = format_duration(cors.max_age)
    if options.static:
        settings["static"] = {each.prefix or "/": each.path for each in options.static}
    if options.background is not Background.ALLOW:
        settings["background"] = options.background
    if options.buffer_requests:
        settings["buffer_requests"] = True
    return settings
