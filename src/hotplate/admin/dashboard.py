"""The dashboard's files. They hold no data, so they need no token."""

import functools
from importlib import resources

from aiohttp import web

_TYPES = {
    "html": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{what} 'none'" for what in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no policy allowed, the browser refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def page(path: str) -> web.Response:
    body, kind = pages()[path]
    return web.Response(body=body, headers={**_HEADERS, "Content-Type": kind})


@functools.cache
def pages() -> dict[str, tuple[bytes, str]]:
    """Each static file's content and type, by the path that it is served at."""
    return {
        "/" if file.name == "index.html" else f"/static/{file.name}": (file.read_bytes(), kind)
        for file in (resources.files(__package__) / "static").iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }
