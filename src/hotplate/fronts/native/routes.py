"""Which function a path leads to."""

from collections.abc import Collection

from hotplate.model.function import Function

PREFIX = "/fn/"
JOBS = "_calls"
"""The name under which background calls are found. No function can have it."""


class Routes:
    def __init__(self, functions: Collection[Function] = ()) -> None:
        self._names = {each.route.rstrip("/"): each.name for each in functions if each.route}
        self._longest = max(map(len, self._names), default=0)
        self.cors_policies = list(
            dict.fromkeys(each.web.cors for each in functions if each.web.cors)
        )

    def match(self, path: str) -> tuple[str, str] | None:
        """The function's name and the rest of the path. The longest route wins."""
        if path.startswith(PREFIX):
            named, _, rest = path[len(PREFIX) :].partition("/")
            return named, f"/{rest}"
        end = len(path) if len(path) <= self._longest else path.rfind("/", 0, self._longest + 1)
        while end >= 0:
            if name := self._names.get(path[:end]):
                return name, path[end:] or "/"
            end = path.rfind("/", 0, end)
        return None
