"""A trigger's answers to browsers on other origins."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import web

from hotplate.fronts.fission.resources.schema import CorsConfig
from hotplate.model.units import parse_go_duration
from hotplate.web.cors import cors_lines
from hotplate.web.request import Request
from hotplate.web.responses import header_pairs

_ORIGIN = re.compile(r"\*|[A-Za-z][A-Za-z0-9+.-]*://[^/?#@\s]+")


class InvalidCors(ValueError):
    pass


def refusal() -> web.Response:
    return web.Response(status=403, text="cross-origin requests not permitted\n")


@dataclass(frozen=True, slots=True)
class Cors:
    origins: frozenset[str]
    preflight_lines: str
    reply_lines: str

    @classmethod
    def of(cls, config: CorsConfig, methods: Sequence[str]) -> "Cors":
        """The policy of a trigger's corsConfig. Raises `InvalidCors`."""
        if config.allow_credentials and "*" in config.allow_origins:
            raise InvalidCors("allowCredentials cannot go with an origin of *")
        if odd := [each for each in config.allow_origins if not _ORIGIN.fullmatch(each)]:
            raise InvalidCors(
                f"the origin {odd[0]!r} must be * or SCHEME://HOST[:PORT], with no path"
            )
        credentials = {"Allow-Credentials": "true" if config.allow_credentials else ""}
        try:
            age = int(parse_go_duration(config.max_age or "0s"))
        except ValueError as error:
            raise InvalidCors(str(error)) from None
        preflight_lines = credentials | {
            "Allow-Methods": ", ".join(config.allow_methods or methods),
            "Allow-Headers": ", ".join(config.allow_headers),
            "Max-Age": str(age or ""),
        }
        reply_lines = credentials | {"Expose-Headers": ", ".join(config.expose_headers)}
        texts = [*config.allow_origins, *preflight_lines.values(), *reply_lines.values()]
        if not "".join(texts).isprintable():
            raise InvalidCors("its corsConfig has a character that a header cannot")
        return cls(
            frozenset(config.allow_origins), cors_lines(preflight_lines), cors_lines(reply_lines)
        )

    def preflight(self, request: Request) -> web.Response:
        if not (allowed := self._allowed(request)):
            return refusal()
        lines = allowed + self.preflight_lines
        return web.Response(status=204, headers=header_pairs(lines))

    def lines_for(self, request: Request) -> str:
        allowed = self._allowed(request)
        return allowed and allowed + self.reply_lines

    def _allowed(self, request: Request) -> str:
        origin = request.header(b"origin")
        allowed = origin if origin in self.origins else "*" if "*" in self.origins else ""
        return cors_lines({"Allow-Origin": origin and allowed})
