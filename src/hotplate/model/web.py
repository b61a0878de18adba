"""What the server does with a function's HTTP requests before any sandbox sees them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class WebOptions:
    """These apply at once when they change, so they are no part of a revision."""
