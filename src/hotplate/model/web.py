"""What the server does with a function's HTTP requests before any sandbox sees them."""

from dataclasses import dataclass
from enum import StrEnum

ANY = "*"


class Background(StrEnum):
    """Whether a request is queued as a background call."""

    ALLOW = "allow"
    ALWAYS = "always"
    NEVER = "never"


@dataclass(frozen=True, slots=True)
class CorsPolicy:
    """What pages on other origins may do. Each list may hold `ANY`."""

    origins: tuple[str, ...]
    """As a browser spells them. A host may begin with `*.`, and a port may be `*`."""
    methods: tuple[str, ...] = (ANY,)
    headers: tuple[str, ...] = (ANY,)
    expose: tuple[str, ...] = ()
    credentials: bool = False
    max_age: float = 600.0


@dataclass(frozen=True, slots=True)
class StaticFolder:
    prefix: str
    """The path that it is served at, below the function's own, with no `/` at the end."""
    path: str
    """A folder or one file, relative to the function's code and normalized. It may be `.`."""


@dataclass(frozen=True, slots=True)
class WebOptions:
    """These apply at once when they change, so they are no part of a revision."""

    cors: CorsPolicy | None = None
    static: tuple[StaticFolder, ...] = ()
    """The longest prefix comes first."""
    background: Background = Background.ALLOW
    buffer_requests: bool = False
    """Whether an app or a server gets no call until the whole body has come."""
