"""Prints a reply's exact bytes, for `run` and `invoke`."""

import sys

import click


class ReplyPrinter:
    def __init__(self) -> None:
        self._mid_line = False

    def write(self, data: bytes) -> None:
        if data:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            self._mid_line = not data.endswith(b"\n")

    def finish(self, status: int) -> None:
        """Fails the command if the function has said that the call failed."""
        if self._mid_line and sys.stdout.isatty():
            print()
        if status >= 400:
            raise click.ClickException(f"the function answered with status {status}")
