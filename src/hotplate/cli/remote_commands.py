"""Commands that talk to a running server: invoke, ps, logs, history, top and dashboard."""

import contextlib
import html
import json
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from hotplate import terminal
from hotplate.cli.client import server_flags
from hotplate.cli.options import DURATION, RequestOptions, json_flag, request_options
from hotplate.cli.replies import ReplyPrinter
from hotplate.client.blocking import Client
from hotplate.client.messages import call_target, for_function
from hotplate.model.units import MIB, format_duration, format_size

_CALL_ID = re.compile(r"[0-9a-f]{20}")
_FOLLOW = {"wait": 30, "limit": 1000, "size": 4 * MIB}
_ROWS = click.IntRange(0, 100_000)
_SORTS = ("calls", "errors", "p95", "cold", "name")
_BROWSER_READS_WITHIN = 5.0
_SANDBOX_COLUMNS: terminal.Columns = {
    "SANDBOX": lambda row: row["id"],
    **terminal.keys("function", "state", "environment", "running", "calls"),
    "LIMIT": lambda row: format_size(row["memory"]),
    "AGE": lambda row: format_duration(round(row["age"])),
    "IDLE": lambda row: "" if row["idle"] is None else format_duration(round(row["idle"])),
    "WHERE": lambda row: row["location"],
}
_HISTORY_COLUMNS: terminal.Columns = {
    "TIME": lambda row: terminal.date_and_time(row["time"]),
    "CALL": lambda row: row["id"],
    **terminal.keys("function", "outcome"),
    "STATUS": lambda row: row["status"] or "",
    **terminal.keys("start", "sandbox"),
    **terminal.keys("queued", "starting", "running", show=format_duration),
    **terminal.keys("cause"),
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
    """List a running server's sandboxes. Functions that have a problem are named on stderr."""
    terminal.print_rows(client.admin.get("sandboxes"), _SANDBOX_COLUMNS, as_json)
    for function in () if as_json else client.admin.get("functions"):
        if problem := function["problem"]:
            click.echo(terminal.printable(f"{function['name']}: {problem}"), err=True)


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
        terminal.print_json(page["logs"])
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
        show = terminal.print_json if as_json else _print_call
        show(client.admin.get("calls", subject))
        return
    found = client.admin.get("calls", function=subject, failed=int(failed), limit=limit)
    if not found:
        _check_function(client, subject)
    terminal.print_rows(found, _HISTORY_COLUMNS, as_json)


@click.command()
@click.argument("search", required=False)
@click.option("--sort", type=click.Choice(_SORTS), default="calls", show_default=True)
@click.option("--window", type=click.Choice(("5m", "1h")), default="5m", show_default=True)
@click.option("-n", "--limit", type=click.IntRange(1, 500), help="How many functions.")
@click.option("--interval", type=DURATION, default="2s", show_default=True)
@json_flag
@server_flags
def top(client: Client, limit: int | None, interval: float, as_json: bool, **query: Any) -> None:
    """Watch functions' rates, errors and latency: all, or those with SEARCH in their names.

    With --json, or when not on a terminal, it prints once.
    """
    from hotplate.cli import top_screen

    def read(room: int = 50) -> Any:
        return client.admin.get("overview", limit=limit or room, **query)

    if as_json:
        terminal.print_json(read())
    elif sys.stdout.isatty():
        with contextlib.suppress(KeyboardInterrupt):
            top_screen.watch(read, interval)
    else:
        top_screen.print_once(read())


@click.command()
@click.option(
    "--open/--no-open",
    "opens",
    default=None,
    help="Whether to open it in a browser. By default it does on a terminal.",
)
@server_flags
def dashboard(client: Client, opens: bool | None) -> None:
    """Print the dashboard's address, which holds the admin token, and open it."""
    client.admin.get("status")  # so that a wrong address or token is reported here
    # A browser sends the fragment to no server, so the token is in nobody's log.
    address = f"{client.admin.url}/#token={quote(client.admin.token, safe='')}"
    print(address, flush=True)
    if sys.stdout.isatty() if opens is None else opens:
        with contextlib.suppress(KeyboardInterrupt):
            open_privately(address, _BROWSER_READS_WITHIN)


def open_privately(address: str, keep_for: float) -> None:
    """Opens an address through a private file, since anyone can read a browser's arguments."""
    import webbrowser

    with tempfile.TemporaryDirectory(prefix="hotplate-") as folder:
        file = Path(folder, "dashboard.html")
        file.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(address)}">\n')
        if webbrowser.open(file.as_uri()):
            time.sleep(keep_for)


def _print_call(record: dict[str, Any]) -> None:
    for heading, cell in _HISTORY_COLUMNS.items():
        print(f"{heading.lower():<9} {terminal.printable(str(cell(record))) or '-'}")
    for lines in (terminal.printable_lines(record["detail"]), map(_log_lines, record["logs"])):
        if part := "\n".join(lines):
            print(f"\n{part}")


def _check_function(client: Client, name: str | None) -> None:
    if name and all(function["name"] != name for function in client.admin.get("functions")):
        raise click.ClickException(f"there is no function named {name!r}")


def _log_lines(output: dict[str, Any]) -> str:
    source = f"{output['function'] or '-'} {output['call'] or output['sandbox']}"
    head = f"{terminal.clock(output['time'])} {terminal.printable(source)}"
    return "\n".join(f"{head} | {line}" for line in terminal.printable_lines(output["text"]))


COMMANDS = (invoke, ps, logs, history, top, dashboard)
