"""Keeps secret values out of everything that hotplate logs, stores or answers with."""

import base64
import html
import json
import re
import shlex
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from hotplate.model.errors import CallError

MASK = "[secret]"

_SHORTEST_LINE = 4
_SHORTEST_ENCODED = 8
"""A shorter value's base64 is likely to be part of something else."""
_LONGEST_MESSAGE = 2_000
_LONGEST_DETAIL = 64_000


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings: set[str] = set()
        for secret in secrets:
            spellings |= _spellings(secret)
            # Output is handled a line at a time.
            lines = map(str.strip, secret.splitlines())
            spellings |= {line for line in lines if len(line) >= _SHORTEST_LINE}
        self._spellings = sorted(filter(None, spellings), key=len, reverse=True)
        self.longest = len(self._spellings[0]) if self._spellings else 0

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def error(self, error: CallError) -> CallError:
        """Redacts an error and then shortens it, so that no cut falls inside a secret."""
        message, detail = self.text(error.message), self.text(error.detail)
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE] + "..."
        if len(detail) > _LONGEST_DETAIL:
            half = _LONGEST_DETAIL // 2
            detail = f"{detail[:half]}\n...\n{detail[-half:]}"
        redacted = error.copy()  # which keeps its type
        redacted.message, redacted.detail, redacted.args = message, detail, (message,)
        return redacted


def _spellings(secret: str) -> set[str]:
    """The ways in which tracebacks, loggers, URLs, pages and shells write a secret."""
    data = secret.encode(errors="surrogateescape")
    found = {secret}
    if len(data) >= _SHORTEST_ENCODED:
        # Without the padding, which not every encoder writes.
        encoded = base64.b64encode(data), base64.urlsafe_b64encode(data)
        found |= {each.decode().rstrip("=") for each in encoded}
    if re.fullmatch(r"[\w.-]*", secret, re.ASCII):
        return found
    quoted = _quoted(secret)
    # A structured logger quotes a message that has quoted the value already.
    found |= quoted | {again for each in quoted for again in _quoted(each)}
    as_json = json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
    for each in as_json:
        found.add(each.replace("/", "\\/"))  # PHP
        found.add(re.sub("[<>&\u2028\u2029]", lambda sign: f"\\u{ord(sign[0]):04x}", each))  # Go
        found.add(re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda digits: digits[0].upper(), each))  # Java
    found |= {quote(data), quote(data, safe=""), quote_plus(data), quote(data, safe="!'()*")}
    found |= {html.escape(secret), html.escape(secret, quote=False)}
    found.add(html.escape(secret).replace("&#x27;", "&#39;").replace("&quot;", "&#34;"))  # Jinja
    found |= {secret.replace('"', '""'), secret.replace("'", "''")}  # CSV, and SQL or YAML
    if "'" in secret:
        found.add(shlex.quote(secret)[1:-1])
    return found


def _quoted(text: str) -> set[str]:
    """The text as JSON and Python quote it. Python escapes ' only in a text that has " too."""
    found = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    for each, end in ((text, -1), (f'{text}"', -2)):
        found |= {repr(each)[1:end], ascii(each)[1:end]}
        found.add(repr(each.encode(errors="surrogateescape"))[2:end])
    return found


NO_SECRETS = Redactor()
