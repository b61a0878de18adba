"""Commands that talk to a running server: invoke, ps, logs and history."""

import contextlib
import json
import re
from typing import Any

import click

from hotplate.cli import observing_commands
from hotplate.cli.client import Client, segment, server_flags
from hotplate.cli.options import RequestOptions, json_flag, request_options
from hotplate.cli.replies import ReplyPrinter
from hotplate.model.units import MIB, format_duration, format_size
from hotplate.terminal import clock, date_and_time, print_table, printable, printable_lines

_CALL_ID = re.compile(r"[0-9a-f]{20}")
_HISTORY = (
    *("TIME", "CALL", "FUNCTION", "OUTCOME", "STATUS", "START", "SANDBOX"),
    *("QUEUED", "STARTING", "RUNNING", "CAUSE"),
)
_ADMIN_HEADERS = ("authorization", "host", "origin")
_FOLLOW_WAIT = 30
_PAGE = {"limit": 1000, "size": 4 * MIB}
_ROWS = click.IntRange(0, 100_000)


@click.command()
@click.argument("name")
@request_options
@server_flags
def invoke(name: str, **options: Any) -> None:
    """Call a function on a running server."""
    request = RequestOptions.from_options(options)
    sent = [
        (f"Hotplate-{header}" if header.lower() in _ADMIN_HEADERS else header, value)
        for header, value in request.headers
    ]
    address = f"invoke/{segment(name)}{request.path}?{request.query}"
    printer = ReplyPrinter()
    with Client(**options).request(request.method, address, sent, request.body, None) as response:
        while chunk := response.read1():
            printer.write(chunk)
    printer.finish(response.status)


@click.command()
@json_flag
@server_flags
def ps(as_json: bool, **server: Any) -> None:
    """List a running server's sandboxes."""
    sandboxes = Client(**server).get("sandboxes")
    if as_json:
        print(json.dumps(sandboxes, indent=2))
        return
    columns = ("id", "function", "state", "environment", "running", "calls")
    print_table(
        ["SANDBOX", *map(str.upper, columns[1:]), "LIMIT", "AGE", "IDLE", "WHERE"],
        (
            [
                *(sandbox[column] for column in columns),
                format_size(sandbox["memory"]),
                format_duration(round(sandbox["age"])),
                "" if sandbox["idle"] is None else format_duration(round(sandbox["idle"])),
                sandbox["location"],
            ]
            for sandbox in sandboxes
        ),
    )


@click.command()
@click.argument("subject", metavar="[FUNCTION | CALL]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing as more comes.")
@click.option("-n", "--limit", type=_ROWS, default=100, help="How many entries to begin with.")
@json_flag
@server_flags
def logs(subject: str | None, follow: bool, limit: int, as_json: bool, **server: Any) -> None:
    """Print what functions have written. With --follow, --json gives an object a line."""
    client = Client(**server)
    which = {"call" if subject and _CALL_ID.fullmatch(subject) else "function": subject}
    page = client.get("logs", limit=limit, **which)
    if not page["logs"] and which.get("function"):
        _check_function(client, subject)
    if as_json and not follow:
        print(json.dumps(page["logs"], indent=2))
        return
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            for output in page["logs"]:
                print(json.dumps(output) if as_json else _log_lines(output), flush=True)
            if not follow:
                return
            page = client.get("logs", after=page["after"], wait=_FOLLOW_WAIT, **_PAGE, **which)


@click.command()
@click.argument("subject", metavar="[FUNCTION | CALL]", required=False)
@click.option("--failed", is_flag=True, help="Only calls that ended in an error.")
@click.option("-n", "--limit", type=_ROWS, default=20, help="How many calls.")
@json_flag
@server_flags
def history(subject: str | None, failed: bool, limit: int, as_json: bool, **server: Any) -> None:
    """List the latest calls, newest first, or show one with its traceback and logs."""
    client = Client(**server)
    is_one_call = bool(subject and _CALL_ID.fullmatch(subject))
    if is_one_call:
        found = client.get(f"calls/{subject}")
    else:
        found = client.get("calls", function=subject, failed=int(failed), limit=limit)
        if not found:
            _check_function(client, subject)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    if not is_one_call:
        print_table(_HISTORY, map(_history_row, found))
        return
    for heading, value in zip(_HISTORY, _history_row(found), strict=True):
        print(f"{heading.lower():<9} {printable(str(value)) or '-'}")
    for part in (
        "\n".join(printable_lines(found["detail"])),
        "\n".join(map(_log_lines, found["logs"])),
    ):
        if part:
            print(f"\n{part}")


def _check_function(client: Client, name: str | None) -> None:
    if name and all(function["name"] != name for function in client.get("functions")):
        raise click.ClickException(f"there is no function named {name!r}")


def _history_row(record: dict[str, Any]) -> list[object]:
    return [
        date_and_time(record["time"]),
        *(record[key] or "" for key in ("id", "function", "outcome", "status", "start", "sandbox")),
        *(format_duration(record[key]) for key in ("queued", "starting", "running")),
        record["cause"],
    ]


def _log_lines(output: dict[str, Any]) -> str:
    head = (
        f"{clock(output['time'])} {output['function'] or '-'} {output['call'] or output['sandbox']}"
    )
    head = printable(head)
    return "\n".join(f"{head} | {line}" for line in printable_lines(output["text"]))


COMMANDS = (invoke, ps, logs, history, *observing_commands.COMMANDS)
