"""Commands for a running server's background calls and dead letters."""

import re

import click

from hotplate.cli.client import server_flags
from hotplate.cli.options import json_flag
from hotplate.client.blocking import Client
from hotplate.model.background import JobStatus
from hotplate.terminal import Columns, date_and_time, keys, print_rows, printable

_STATUSES = [each.value for each in JobStatus]
_MAX_ROWS = 100_000
_COLUMNS: Columns = {
    **keys("accepted", show=date_and_time),
    **keys("id", "function", "status", "attempts", "call"),
    "CAUSE": lambda row: (row["error"] or {}).get("detail", ""),
}

_ids = click.argument("ids", metavar="[ID]...", nargs=-1)
_all_dead = click.option("--dead", "of", metavar="FUNCTION", help="All of its dead letters.")


@click.group()
def background() -> None:
    """List, cancel and resend background calls."""


@background.command("list")
@click.argument("function", required=False)
@click.option("--status", type=click.Choice(_STATUSES), help="`dead` lists the dead letters.")
@click.option("-n", "--limit", type=click.IntRange(0, _MAX_ROWS), default=20, help="How many.")
@json_flag
@server_flags
def list_calls(
    client: Client, function: str | None, status: str | None, limit: int, as_json: bool
) -> None:
    """List the latest, newest first."""
    found = client.admin.get("background", function=function, status=status, limit=limit)
    print_rows(found, _COLUMNS, as_json)


@background.command()
@_ids
@_all_dead
@server_flags
def retry(client: Client, ids: tuple[str, ...], of: str | None) -> None:
    """Send dead letters again."""
    _for_each(client, ids, of, "POST", "retry")


@background.command()
@_ids
@_all_dead
@server_flags
def cancel(client: Client, ids: tuple[str, ...], of: str | None) -> None:
    """Cancel calls that have not ended, or discard dead letters."""
    _for_each(client, ids, of, "DELETE")


def _for_each(
    client: Client, ids: tuple[str, ...], of: str | None, method: str, *action: str
) -> None:
    if bool(ids) == bool(of):
        raise click.UsageError("give the calls' ids, or --dead and a function")
    dead = client.admin.get("background", function=of, status="dead", limit=_MAX_ROWS) if of else []
    if of and not dead:
        print(f"{printable(of)} has no dead letters")
    # A call's address may be given in place of the id that it holds.
    given = (found[0] if (found := re.search(r"\bbg[0-9a-f]+", each)) else each for each in ids)
    for job_id in (*given, *(each["id"] for each in reversed(dead))):
        job = client.admin.send(method, "background", job_id, *action)
        print(f"{job['id']} is {job['status']}")


COMMANDS = (background,)
