"""Commands that change what a running server serves, and that list its versions."""

import json
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from hotplate import terminal
from hotplate.cli.client import server_flags
from hotplate.cli.options import PATH, json_flag
from hotplate.client.admin import target
from hotplate.client.blocking import Client
from hotplate.model.errors import CallError, Reason
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import state_home

_COLUMNS: terminal.Columns = {
    **terminal.keys("function", "version", "revision"),
    "DEPLOYED": lambda row: terminal.date_and_time(row["time"]),
    "SERVING": lambda row: "yes" if row["current"] else "",
    "PROJECT": lambda row: row.get("project", ""),
}


@click.command()
@click.argument("path", type=PATH)
@click.option("--name", help="The project's name, which its web app gets too.")
@click.option("--replace", is_flag=True, help="Replace functions that other projects have.")
@json_flag
@server_flags
def deploy(client: Client, path: Path, name: str | None, replace: bool, as_json: bool) -> None:
    """Send a folder's functions to a running server. If one fails to load, none changes."""
    from hotplate.artifacts import zips
    from hotplate.artifacts.snapshots import is_large
    from hotplate.artifacts.source import file_digest
    from hotplate.fronts.native.ownership import DeployRequest
    from hotplate.model.limits import Limits
    from hotplate.project.origin import origin_of
    from hotplate.project.upload import files_to_send

    folder, entry = (path, "") if path.is_dir() else (path.parent, path.name)
    state = StateFolder(click.get_current_context().params["state_dir"] or state_home())
    files = files_to_send(path, [state_home(), state.path, *state.parts()], Limits(), _warn)
    request = DeployRequest(entry, name, origin_of(folder), replace)
    with tempfile.NamedTemporaryFile(suffix=".zip") as archive:
        try:
            large = {file.name: file_digest(file.path) for file in files if is_large(file)}
            known = _known_files(client, large.values(), name)
            unsent = {file: digest for file, digest in large.items() if digest in known}
            zips.pack(files, Path(archive.name), compress=True, references=unsent)
        except (OSError, UnicodeError) as error:
            raise click.ClickException(f"cannot pack {path}: {error}") from None
        body = archive.read()
    query = {"entry": entry or None, "name": name, "replace": "true" if replace else None}
    _follow(client, target("deploys", **query, **asdict(request.origin)), body, as_json)


def _warn(warning: str) -> None:
    print(f"warning: {terminal.printable(warning)}", file=sys.stderr)


def _known_files(client: Client, digests: Iterable[str], name: str | None) -> set[str]:
    """Which of these files the server has. One of an earlier release cannot say."""
    question = json.dumps({"files": list(digests)}).encode()
    try:
        return set(client.admin.send("POST", "uploads", "known", body=question)["files"])
    except CallError as error:
        if error.reason is not Reason.NOT_FOUND:
            raise
    if name:  # which that server would ignore
        raise click.ClickException("this server cannot deploy with --name; it may be too old")
    return set()


class _UnlessWhole(click.Argument):
    """An argument that is required, except with --deploy."""

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        try:
            return super().process_value(ctx, value)
        except click.MissingParameter:
            if not ctx.params.get("is_whole"):
                raise
            return None


@click.command()
@click.argument("name", cls=_UnlessWhole)
@click.argument("version", required=False)
@click.option("--deploy", "is_whole", is_flag=True, is_eager=True, help="Undo a whole deploy.")
@json_flag
@server_flags
def rollback(
    client: Client, name: str | None, version: str | None, is_whole: bool, as_json: bool
) -> None:
    """Return a deployed function to the version that it replaced, or to a number or a revision.

    With --deploy, undo the latest deploy, or the latest of the project or function NAME.
    """
    if is_whole and version:
        raise click.UsageError("--deploy takes no VERSION; repeat it to go further back")
    if is_whole:
        _follow(client, target("rollback", name=name), b"", as_json)
    else:
        _follow(client, target("deploys", name or "", "rollback", to=version), b"", as_json)


@click.command()
@click.argument("name")
@server_flags
def restart(client: Client, name: str) -> None:
    """Replace a function's sandboxes. No call fails, and if it cannot load, the old ones stay."""
    client.admin.send("POST", "functions", name, "restart")
    print(f"{name} is restarted")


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


COMMANDS = (deploy, rollback, restart, versions, delete)
