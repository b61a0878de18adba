"""Commands that talk to a running server: invoke, ps, logs and history."""

import contextlib
import json
import re
from typing import Any

import click

from hotplate.cli import observing_commands
from hotplate.cli.client import server_flags
from hotplate.cli.options import RequestOptions, json_flag, request_options
from hotplate.cli.replies import ReplyPrinter
from hotplate.client.blocking import Client
from hotplate.client.messages import call_target, for_function
from hotplate.model.units import MIB, format_duration, format_size
from hotplate.terminal import (
    Columns,
    clock,
    date_and_time,
    keys,
    print_json,
    print_rows,
    printable,
    printable_lines,
)

_CALL_ID = re.compile(r"[0-9a-f]{20}")
_FOLLOW = {"wait": 30, "limit": 1000, "size": 4 * MIB}
_ROWS = click.IntRange(0, 100_000)
_SANDBOX_COLUMNS: Columns = {
    "SANDBOX": lambda row: row["id"],
    **keys("function", "state", "environment", "running", "calls"),
    "LIMIT": lambda row: format_size(row["memory"]),
    "AGE": lambda row: format_duration(round(row["age"])),
    "IDLE": lambda row: "" if row["idle"] is None else format_duration(round(row["idle"])),
    "WHERE": lambda row: row["location"],
}
_HISTORY_COLUMNS: Columns = {
    "TIME": lambda row: date_and_time(row["time"]),
    "CALL": lambda row: row["id"],
    **keys("function", "outcome"),
    "STATUS": lambda row: row["status"] or "",
    **keys("start", "sandbox"),
    **keys("queued", "starting", "running", show=format_duration),
    **keys("cause"),
}

_subject = click.argument("subject", metavar="[FUNCTION | CALL]", required=False)


@click.command()
@click.argument("name")
@request_options
@server_flags
def invoke(client: Client, name: str, **options: Any) -> None:
    """Call a function on a running server."""
    request, printer = RequestOptions.from_options(options), ReplyPrinter()
    target, headers = call_target(name, request.path, request.query), for_function(request.headers)
    with client.admin.open(request.method, target, headers, request.body) as response:
        while chunk := response.read1():
            printer.write(chunk)
    printer.finish(response.status)


@click.command()
@json_flag
@server_flags
def ps(client: Client, as_json: bool) -> None:
    """List a running server's sandboxes."""
    print_rows(client.admin.get("sandboxes"), _SANDBOX_COLUMNS, as_json)


@click.command()
@_subject
@click.option("-f", "--follow", is_flag=True, help="Keep printing as more comes.")
@click.option("-n", "--limit", type=_ROWS, default=100, help="How many entries to begin with.")
@json_flag
@server_flags
def logs(client: Client, subject: str | None, follow: bool, limit: int, as_json: bool) -> None:
    """Print what functions have written. With --follow, --json gives an object a line."""
    which = {"call" if subject and _CALL_ID.fullmatch(subject) else "function": subject}
    page = client.admin.get("logs", limit=limit, **which)
    if not page["logs"] and which.get("function"):
        _check_function(client, subject)
    if as_json and not follow:
        print_json(page["logs"])
        return
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            for output in page["logs"]:
                print(json.dumps(output) if as_json else _log_lines(output), flush=True)
            if not follow:
                return
            page = client.admin.get("logs", after=page["after"], **_FOLLOW, **which)


@click.command()
@_subject
@click.option("--failed", is_flag=True, help="Only calls that ended in an error.")
@click.option("-n", "--limit", type=_ROWS, default=20, help="How many calls.")
@json_flag
@server_flags
def history(client: Client, subject: str | None, failed: bool, limit: int, as_json: bool) -> None:
    """List the latest calls, newest first, or show one with its traceback and logs."""
    if subject and _CALL_ID.fullmatch(subject):
        (print_json if as_json else _print_call)(client.admin.get("calls", subject))
        return
    found = client.admin.get("calls", function=subject, failed=int(failed), limit=limit)
    if not found:
        _check_function(client, subject)
    print_rows(found, _HISTORY_COLUMNS, as_json)


def _print_call(record: dict[str, Any]) -> None:
    for heading, cell in _HISTORY_COLUMNS.items():
        print(f"{heading.lower():<9} {printable(str(cell(record))) or '-'}")
    for lines in (printable_lines(record["detail"]), map(_log_lines, record["logs"])):
        if part := "\n".join(lines):
            print(f"\n{part}")


def _check_function(client: Client, name: str | None) -> None:
    if name and all(function["name"] != name for function in client.admin.get("functions")):
        raise click.ClickException(f"there is no function named {name!r}")


def _log_lines(output: dict[str, Any]) -> str:
    source = f"{output['function'] or '-'} {output['call'] or output['sandbox']}"
    head = f"{clock(output['time'])} {printable(source)}"
    return "\n".join(f"{head} | {line}" for line in printable_lines(output["text"]))


COMMANDS = (invoke, ps, logs, history, *observing_commands.COMMANDS)
