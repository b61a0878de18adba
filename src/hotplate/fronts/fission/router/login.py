"""The router's optional log-in, which gives a bearer token for its public port."""

import hmac
import json
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import jwt
from aiohttp import web

from hotplate.model.errors import SetupError
from hotplate.web.request import Request

PATH = "/auth/login"

_VARIABLES = ("AUTH_USERNAME", "AUTH_PASSWORD", "JWT_SIGNING_KEY")


@dataclass(frozen=True, slots=True)
class Login:
    username: bytes
    password: bytes = field(repr=False)
    key: bytes = field(repr=False)
    lifetime: float

    @classmethod
    def from_variables(cls, variables: Mapping[str, str], lifetime: float) -> "Login | None":
        """None without the variables, which Fission's chart sets only if authentication is on."""
        if "JWT_SIGNING_KEY" not in variables:
            return None
        if not all(variables.get(name) for name in _VARIABLES):
            raise SetupError(f"log-in needs all of {', '.join(_VARIABLES)}")
        # The chart's own key is shorter than PyJWT would like.
        warnings.filterwarnings("ignore", module="jwt")
        username, password, key = (_bytes(variables[name]) for name in _VARIABLES)
        return cls(username, password, key, lifetime)

    def answer(self, body: bytes) -> web.Response:
        try:
            given = {name.lower(): value for name, value in json.loads(body).items()}
            pairs = (given.get("username"), self.username), (given.get("password"), self.password)
            matches = [hmac.compare_digest(_bytes(theirs or ""), ours) for theirs, ours in pairs]
        except (ValueError, AttributeError, RecursionError):
            return web.Response(status=400, text="send JSON with a username and a password\n")
        if not all(matches):
            return web.Response(status=401, text="unauthorized: invalid username or password\n")
        now = int(time.time())
        claims = {"iss": "fission", "nbf": now, "exp": now + int(self.lifetime)}
        token = {"accesstoken": jwt.encode(claims, self.key, "HS256"), "tokentype": "Bearer"}
        return web.json_response(token, status=201)

    def refusal(self, request: Request) -> web.Response | None:
        token = request.header(b"authorization").partition("Bearer ")[2]
        try:
            # Fission checks no claim but the times, and users may sign their own tokens.
            unchecked = {"verify_aud": False, "verify_sub": False, "verify_jti": False}
            jwt.decode(_bytes(token), self.key, ["HS256", "HS384", "HS512"], unchecked)  # type: ignore[arg-type]
        except (jwt.ExpiredSignatureError, jwt.ImmatureSignatureError):
            text = "unauthorized: token is either expired or not active yet\n"
            return web.Response(status=401, text=text)
        except jwt.InvalidTokenError:
            return web.Response(status=401, text=f"unauthorized: get a token from {PATH}\n")
        return None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
