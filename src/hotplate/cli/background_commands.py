"""Commands for a running server's background calls and dead letters."""

import json
import re
from typing import Any

import click

from hotplate.cli.client import Client, segment, server_flags
from hotplate.cli.options import json_flag
from hotplate.terminal import date_and_time, print_table, printable

_STATUSES = ("queued", "running", "succeeded", "dead", "cancelled")
_MOST = 100_000

_which = click.argument("ids", metavar="[ID]...", nargs=-1)
_all_dead = click.option("--dead", "of", metavar="FUNCTION", help="All of its dead letters.")


@click.group()
def background() -> None:
    """List, cancel and resend background calls."""


@background.command("list")
@click.argument("function", required=False)
@click.option("--status", type=click.Choice(_STATUSES), help="`dead` lists the dead letters.")
@click.option("-n", "--limit", type=click.IntRange(0, _MOST), default=20, help="How many.")
@json_flag
@server_flags
def list_calls(
    function: str | None, status: str | None, limit: int, as_json: bool, **server: Any
) -> None:
    """List the latest, newest first."""
    found = Client(**server).get("background", function=function, status=status, limit=limit)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print_table(
        ("ACCEPTED", "ID", "FUNCTION", "STATUS", "ATTEMPTS", "CALL", "CAUSE"),
        (
            (
                date_and_time(each["accepted"]),
                *(each[key] for key in ("id", "function", "status", "attempts")),
                each["call"] or "",
                (each["error"] or {}).get("detail", ""),
            )
            for each in found
        ),
    )


@background.command()
@_which
@_all_dead
@server_flags
def retry(ids: tuple[str, ...], of: str | None, **server: Any) -> None:
    """Send dead letters again."""
    _for_each(Client(**server), "POST", "/retry", ids, of)


@background.command()
@_which
@_all_dead
@server_flags
def cancel(ids: tuple[str, ...], of: str | None, **server: Any) -> None:
    """Cancel calls that have not ended, or discard dead letters."""
    _for_each(Client(**server), "DELETE", "", ids, of)


def _for_each(
    client: Client, method: str, action: str, ids: tuple[str, ...], of: str | None
) -> None:
    if bool(ids) == bool(of):
        raise click.UsageError("give the calls' ids, or --dead and a function")
    dead = client.get("background", function=of, status="dead", limit=_MOST) if of else []
    if of and not dead:
        print(f"{printable(of)} has no dead letters")
    # An address holds the id.
    given = (found[0] if (found := re.search(r"\bbg[0-9a-f]+", each)) else each for each in ids)
    for job_id in (*given, *(each["id"] for each in reversed(dead))):
        job = client.send(method, f"background/{segment(job_id)}{action}")
        print(f"{job['id']} is {job['status']}")


COMMANDS = (background,)
