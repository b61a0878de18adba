"""Keeps secret values out of everything that hotplate logs, stores or answers with."""

import json
from collections.abc import Iterable

from hotplate.model.errors import CallError

MASK = "[secret]"

_SHORTEST_LINE = 4
_LONGEST_MESSAGE = 2_000
_LONGEST_DETAIL = 64_000


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings: set[str] = set()
        for secret in secrets:
            # Tracebacks quote values, and output is handled a line at a time.
            spellings |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}
            spellings.add(repr(secret.encode(errors="surrogateescape"))[2:-1])
            spellings |= {
                line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_LINE
            }
        self._spellings = sorted(filter(None, spellings), key=len, reverse=True)
        self.longest = len(self._spellings[0]) if self._spellings else 0

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def error(self, error: CallError) -> CallError:
        """Also bounds it, and only afterwards, so that no cut falls inside a secret."""
        message, detail = self.text(error.message), self.text(error.detail)
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE] + "..."
        if len(detail) > _LONGEST_DETAIL:
            half = _LONGEST_DETAIL // 2
            detail = f"{detail[:half]}\n...\n{detail[-half:]}"
        return CallError(error.reason, message, detail, error.retry_after)


NO_SECRETS = Redactor()
