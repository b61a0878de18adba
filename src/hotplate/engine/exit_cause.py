"""Picks, from the last output of a program that failed, the line that is likeliest to say why."""

import re

_LONGEST_LINE = 500
_CAUSES = (
    re.compile(r"([\w.]*(Error|Exception)|\w+(\.\w+)*\.exceptions\.\w+)( \[\w+\])?: |panic: "),
    re.compile(r".*\b(error|fatal|cannot|not found|no such|denied)\b", re.IGNORECASE),
    re.compile(r"."),
)
"""The best kind of line first. Each is matched at the start of a line."""
_AFTERWORDS = re.compile(
    r"Node\.js v\d|npm (error|ERR!)($| A complete log| To see| +npm run| Did you mean)"
    r"|note: run with|at |still waiting for |\S+ listens on \d+, not on "
)


def exit_cause(output: str) -> str:
    """A whole line or none. Servers often print more after the cause, so the last may not do."""
    lines = [line.strip() for line in reversed(output.splitlines())]
    lines = [line for line in lines if len(line) <= _LONGEST_LINE and not _AFTERWORDS.match(line)]
    return next((line for cause in _CAUSES for line in lines if cause.match(line)), "")
