"""Commands for a running server's stored secrets and API keys."""

import json
import sys
from collections.abc import Mapping

import click

from hotplate.cli.client import server_flags
from hotplate.cli.options import json_flag
from hotplate.client.blocking import Client
from hotplate.terminal import Columns, date_and_time, print_rows

_MAX_READ = 128 * 1024
"""The most that is read from stdin. A secret is smaller, so the server refuses one cut short."""


@click.group()
def secret() -> None:
    """Keep secrets on the server, for `from_store`. None can be read back."""


class _NameAlone(click.Command):
    """Refuses a value among the arguments, before any server is looked for."""

    def invoke(self, ctx: click.Context) -> object:
        if ctx.args or "=" in ctx.params["name"]:
            # Not click's own message, which would repeat it.
            ctx.fail("pipe the value in, or type it when asked: others can see arguments")
        return super().invoke(ctx)


@secret.command("set", cls=_NameAlone, context_settings={"allow_extra_args": True})
@click.argument("name")
@server_flags
def set_secret(client: Client, name: str) -> None:
    """Store what is piped in or typed, and move the functions that use it to the new value."""
    if sys.stdin.isatty():
        value = click.prompt(name, hide_input=True, err=True).encode(errors="surrogateescape")
    else:
        value = sys.stdin.buffer.read(_MAX_READ)
    done = client.admin.send("PUT", "secrets", name, body=value)
    if behind := ", ".join(done["behind"]):
        raise click.ClickException(
            f"{name} is stored, but {behind} did not load with it; the server's log says why"
        )
    users = ", ".join(done["functions"])
    print(f"{name} is stored" + (f", and in use by {users}" if users else ""))


@secret.command("list")
@json_flag
@server_flags
def list_secrets(client: Client, as_json: bool) -> None:
    """List their names, the functions that use them, and how each is kept."""
    print_rows(client.admin.get("secrets"), {**_columns("SET", ""), "KEPT": _how_kept}, as_json)


@secret.command("encrypt")
@server_flags
def encrypt_secrets(client: Client) -> None:
    """Encrypt them all with the server's first key, so that its other keys can be dropped."""
    rows = client.admin.send("POST", "secrets", "encrypt")
    if left := ", ".join(row["name"] for row in rows if row["key"] != 1):
        raise click.ClickException(
            f"the server's first key does not open {left}; keep the other keys, and see "
            "`hotplate secret list`. Any other secrets are encrypted"
        )
    print(f"all stored secrets ({len(rows)}) are encrypted with the first key")


@secret.command("delete")
@click.argument("name")
@server_flags
def delete_secret(client: Client, name: str) -> None:
    """Remove one that no function uses."""
    client.admin.send("DELETE", "secrets", name)
    print(f"{name} is deleted")


@click.group()
def key() -> None:
    """Manage the keys for functions that have `auth: api_key`."""


@key.command("create")
@click.argument("name")
@click.option("--function", "functions", multiple=True, help="One that it opens. By default, all.")
@server_flags
def create_key(client: Client, name: str, functions: tuple[str, ...]) -> None:
    """Make a key and print it. It is never shown again."""
    body = json.dumps({"functions": functions}).encode()
    print(client.admin.send("POST", "keys", name, body=body)["key"])
    for absent in set(functions) - {each["name"] for each in client.admin.get("functions")}:
        print(f"warning: there is no function named {absent} yet", file=sys.stderr)


@key.command("list")
@json_flag
@server_flags
def list_keys(client: Client, as_json: bool) -> None:
    """List their names, and the functions that they open."""
    print_rows(client.admin.get("keys"), _columns("MADE", "all"), as_json)


@key.command("delete")
@click.argument("name")
@server_flags
def delete_key(client: Client, name: str) -> None:
    """Revoke a key, at once."""
    client.admin.send("DELETE", "keys", name)
    print(f"{name} is deleted")


def _columns(time_heading: str, if_none: str) -> Columns:
    return {
        "NAME": lambda row: row["name"],
        time_heading: lambda row: date_and_time(row["time"]),
        "FUNCTIONS": lambda row: ", ".join(row["functions"]) or if_none,
    }


def _how_kept(row: Mapping[str, object]) -> str:
    if not row.get("encrypted"):
        return "unencrypted"
    return f"encrypted, key {row['key']}" if row["key"] else "encrypted, key missing"


COMMANDS = (secret, key)
