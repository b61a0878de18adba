"""Commands that show a running server at work: top and dashboard."""

import contextlib
import html
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from hotplate.cli.client import server_flags
from hotplate.cli.options import DURATION, json_flag
from hotplate.client.blocking import Client
from hotplate.terminal import print_json

_SORTS = ("calls", "errors", "p95", "cold", "name")
_BROWSER_READS_WITHIN = 5.0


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
        print_json(read())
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


COMMANDS = (top, dashboard)
