"""Serves a Django project's static files while DEBUG is on, as `manage.py runserver` does."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any, Callable

from .asgi import is_asgi


def wrap(app: Callable[..., Any]) -> Callable[..., Any]:
    """Puts staticfiles' own handler in front of a Django app. Any other app is left as it is."""
    if "django.core.handlers.base" not in sys.modules:
        return app
    apps, settings = import_module("django.apps").apps, import_module("django.conf").settings
    if not (apps.ready and settings.DEBUG and apps.is_installed("django.contrib.staticfiles")):
        return app
    # As it was written: `settings.STATIC_URL` would keep, for good, the prefix that it sees first.
    url = settings._wrapped.STATIC_URL
    if not url or "//" in url:
        return app
    handlers = import_module("django.contrib.staticfiles.handlers")

    class BelowPrefix:
        """Django's handlers expect to be at the root, and an app is also at /fn/NAME."""

        def get_base_url(self) -> str:
            return f"/{url.lstrip('/')}"

        def serve(self: Any, request: Any) -> Any:
            return handlers.serve(request, self.file_path(request.path_info), insecure=True)

    if not is_asgi(app):
        handler = type("StaticFiles", (BelowPrefix, handlers.StaticFilesHandler), {})
        return handler(app)  # type: ignore[no-any-return]
    files = type("StaticFiles", (BelowPrefix, handlers.ASGIStaticFilesHandler), {})(app)

    async def route(scope: dict[str, Any], receive: Any, send: Any) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] == "http" and path.startswith(files.base_url.path):
            await handlers.ASGIHandler.__call__(files, scope, receive, send)
        else:
            await app(scope, receive, send)

    return route
