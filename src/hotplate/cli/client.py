"""The flags that say which server a command talks to."""

import functools
from collections.abc import Callable
from typing import Any

import click

from hotplate.cli.options import FILE, PATH, setting
from hotplate.client import blocking
from hotplate.client.errors import ClientReason
from hotplate.model.errors import CallError, Fault
from hotplate.terminal import printable, printable_lines


def server_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags to a command, and gives it a `Client` as its first argument."""

    @setting("--state-dir", type=PATH, help="The server's state folder. By default it is found.")
    @setting("--url", help="The server's admin address, in place of --state-dir.")
    @setting("--token", help="The admin token. As a variable it stays out of process lists.")
    @setting("--ca", type=FILE, help="A PEM file that vouches for an https --url.")
    @functools.wraps(command)
    def with_client(**options: Any) -> None:
        server = {name: options.pop(name) for name in ("url", "token", "state_dir", "ca")}
        try:
            client = blocking.Client(**server)
        except CallError as error:  # no server has been asked, so there is no reason to name
            raise click.ClickException("\n".join(printable_lines(error.message))) from None
        try:
            command(client, **options)
        except CallError as error:
            raise click.ClickException(explain(error)) from None

    return with_client


def explain(error: CallError) -> str:
    if isinstance(error.reason, ClientReason):
        return "\n".join(printable_lines(error.message))
    has_record = error.fault is Fault.FUNCTION and error.call_id
    advice = f"\nFor more: hotplate history {printable(str(error.call_id))}" if has_record else ""
    return printable(f"{error.reason}: {error.message}") + advice
