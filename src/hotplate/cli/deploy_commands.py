"""Commands that change what a running server serves: deploy, versions, rollback and delete."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from hotplate import terminal
from hotplate.cli.client import server_flags
from hotplate.cli.options import PATH, json_flag
from hotplate.client.admin import target
from hotplate.client.blocking import Client
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import state_home

_COLUMNS: terminal.Columns = {
    **terminal.keys("function", "version", "revision"),
    "DEPLOYED": lambda row: terminal.date_and_time(row["time"]),
    "SERVING": lambda row: "yes" if row["current"] else "",
}


@click.command()
@click.argument("path", type=PATH)
@json_flag
@server_flags
def deploy(client: Client, path: Path, as_json: bool) -> None:
    """Send a folder's functions to a running server. If one fails to load, none changes."""
    from hotplate.artifacts import zips
    from hotplate.model.limits import Limits
    from hotplate.project.upload import files_to_send

    state = StateFolder(click.get_current_context().params["state_dir"] or state_home())
    files = files_to_send(path, [state_home(), state.path, *state.parts()], Limits())
    with tempfile.NamedTemporaryFile(suffix=".zip") as archive:
        try:
            zips.pack(files, Path(archive.name), compress=True)
        except (OSError, UnicodeError) as error:
            raise click.ClickException(f"cannot pack {path}: {error}") from None
        body = archive.read()
    _follow(client, target("deploys", entry=None if path.is_dir() else path.name), body, as_json)


@click.command()
@click.argument("name")
@click.argument("version", required=False)
@json_flag
@server_flags
def rollback(client: Client, name: str, version: str | None, as_json: bool) -> None:
    """Return a deployed function to the version that it replaced, or to a number or a revision."""
    _follow(client, target("deploys", name, "rollback", to=version), b"", as_json)


@click.command()
@click.argument("name", required=False)
@json_flag
@server_flags
def versions(client: Client, name: str | None, as_json: bool) -> None:
    """List what has been deployed, and what can be rolled back to."""
    terminal.print_rows(client.admin.get("deploys", function=name), _COLUMNS, as_json)


@click.command()
@click.argument("name")
@server_flags
def delete(client: Client, name: str) -> None:
    """Remove a deployed function and its versions. The calls that it has accepted finish."""
    is_drained = client.admin.send("DELETE", "deploys", name)["drained"]
    print(f"{name} is deleted" + ("" if is_drained else "; some of its calls are still running"))


def _follow(client: Client, change: str, body: bytes, as_json: bool) -> None:
    """Posts a deploy or a rollback, and prints its output as it comes."""
    url = client.admin.get("status")["url"]  # first, so that a wrong token costs no upload
    with client.admin.open("POST", change, (), body) as response:
        event: dict[str, Any] = {}
        for event in map(json.loads, client.admin.expect_json(response)):
            for line in terminal.printable_lines(event.get("error", event).get("output", "")):
                print(line, file=sys.stderr, flush=True)
    if error := event.get("error"):
        raise click.ClickException(terminal.printable(f"nothing has changed: {error['detail']}"))
    if "deployed" not in event:
        raise click.ClickException("the server stopped; `hotplate versions` says what it has")
    if as_json:
        terminal.print_json(event["deployed"])
        return
    for each in event["deployed"]:
        name = each["function"]
        print(f"{name}  version {each['version']}  revision {each['revision']}  {url}/fn/{name}")


COMMANDS = (deploy, rollback, versions, delete)
