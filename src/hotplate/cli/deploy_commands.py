"""Commands that change what a running server serves: deploy, versions, rollback and delete."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from hotplate.cli.client import Client, segment, server_flags, with_query
from hotplate.cli.options import PATH, json_flag
from hotplate.store.state_location import state_home
from hotplate.terminal import date_and_time, print_table, printable, printable_lines


@click.command()
@click.argument("path", type=PATH)
@json_flag
@server_flags
def deploy(path: Path, as_json: bool, **server: Any) -> None:
    """Send a folder's functions to a running server. If one fails to load, none changes."""
    from hotplate.artifacts import zips
    from hotplate.model.limits import Limits
    from hotplate.project.upload import files_to_send
    from hotplate.store.state_folder import StateFolder

    client = Client(**server)
    state = StateFolder(server["state_dir"] or state_home())
    files = files_to_send(path, [state_home(), state.path, *state.parts()], Limits())
    with tempfile.NamedTemporaryFile(suffix=".zip") as archive:
        try:
            zips.pack(files, Path(archive.name), compress=True)
        except (OSError, UnicodeError) as error:
            raise click.ClickException(f"cannot pack {path}: {error}") from None
        body = archive.read()
    target = with_query("deploys", entry=None if path.is_dir() else path.name)
    _follow(client, target, body, as_json=as_json)


@click.command()
@click.argument("name")
@click.argument("version", required=False)
@json_flag
@server_flags
def rollback(name: str, version: str | None, as_json: bool, **server: Any) -> None:
    """Return a deployed function to the version that it replaced, or to a number or a revision."""
    target = with_query(f"deploys/{segment(name)}/rollback", to=version)
    _follow(Client(**server), target, b"", as_json=as_json)


@click.command()
@click.argument("name", required=False)
@json_flag
@server_flags
def versions(name: str | None, as_json: bool, **server: Any) -> None:
    """List what has been deployed, and what can be rolled back to."""
    found = Client(**server).get("deploys", function=name)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print_table(
        ("FUNCTION", "VERSION", "REVISION", "DEPLOYED", "SERVING"),
        (
            (
                *(each[key] for key in ("function", "version", "revision")),
                date_and_time(each["time"]),
                "yes" if each["current"] else "",
            )
            for each in found
        ),
    )


@click.command()
@click.argument("name")
@server_flags
def delete(name: str, **server: Any) -> None:
    """Remove a deployed function and its versions. The calls that it has accepted finish."""
    done = Client(**server).send("DELETE", f"deploys/{segment(name)}")
    print(
        f"{name} is deleted" + ("" if done["drained"] else "; some of its calls are still running")
    )


def _follow(client: Client, target: str, body: bytes, *, as_json: bool) -> None:
    url = client.get("status")["url"]  # first, so that a wrong token costs no upload
    with client.request("POST", target, (), body, None) as response:
        client.expect_json(response)
        event: dict[str, Any] = {}
        for event in map(json.loads, response):
            for line in printable_lines(event.get("error", event).get("output", "")):
                print(line, file=sys.stderr, flush=True)
    if error := event.get("error"):
        raise click.ClickException(printable(f"nothing has changed: {error['detail']}"))
    if "deployed" not in event:
        raise click.ClickException("the server stopped; `hotplate versions` says what it has")
    if as_json:
        print(json.dumps(event["deployed"], indent=2))
        return
    for each in event["deployed"]:
        name = each["function"]
        print(f"{name}  version {each['version']}  revision {each['revision']}  {url}/fn/{name}")


COMMANDS = (deploy, rollback, versions, delete)
