"""Commands for a running server's stored secrets and API keys."""

import json
import sys
from typing import Any

import click

from hotplate.cli.client import Client, segment, server_flags
from hotplate.cli.options import json_flag
from hotplate.terminal import date_and_time, print_table

_MOST_READ = 128 * 1024
"""More than a secret may be, so the server refuses what is cut short here."""


@click.group()
def secret() -> None:
    """Keep secrets on the server, for `from_store`. None can be read back."""


@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@server_flags
def set_secret(name: str, **server: Any) -> None:
    """Store what is piped in or typed, and move the functions that use it to the new value."""
    if click.get_current_context().args or "=" in name:
        # Not click's own message, which would repeat it.
        raise click.UsageError("pipe the value in, or type it when asked: others can see arguments")
    client = Client(**server)
    if sys.stdin.isatty():
        value = click.prompt(name, hide_input=True, err=True).encode(errors="surrogateescape")
    else:
        value = sys.stdin.buffer.read(_MOST_READ)
    done = client.send("PUT", f"secrets/{segment(name)}", value)
    if behind := ", ".join(done["behind"]):
        raise click.ClickException(
            f"{name} is stored, but {behind} did not load with it; the server's log says why"
        )
    users = ", ".join(done["functions"])
    print(f"{name} is stored" + (f", and in use by {users}" if users else ""))


@secret.command("list")
@json_flag
@server_flags
def list_secrets(as_json: bool, **server: Any) -> None:
    """List their names, and the functions that use them."""
    _list(Client(**server).get("secrets"), "SET", "", as_json=as_json)


@secret.command("delete")
@click.argument("name")
@server_flags
def delete_secret(name: str, **server: Any) -> None:
    """Remove one that no function uses."""
    Client(**server).send("DELETE", f"secrets/{segment(name)}")
    print(f"{name} is deleted")


@click.group()
def key() -> None:
    """Manage the keys for functions that have `auth: api_key`."""


@key.command("create")
@click.argument("name")
@click.option("--function", "functions", multiple=True, help="One that it opens. By default, all.")
@server_flags
def create_key(name: str, functions: tuple[str, ...], **server: Any) -> None:
    """Make a key and print it. It is never shown again."""
    client, body = Client(**server), json.dumps({"functions": functions}).encode()
    print(client.send("POST", f"keys/{segment(name)}", body)["key"])
    for absent in set(functions) - {each["name"] for each in client.get("functions")}:
        print(f"warning: there is no function named {absent} yet", file=sys.stderr)


@key.command("list")
@json_flag
@server_flags
def list_keys(as_json: bool, **server: Any) -> None:
    """List their names, and the functions that they open."""
    _list(Client(**server).get("keys"), "MADE", "all", as_json=as_json)


@key.command("delete")
@click.argument("name")
@server_flags
def delete_key(name: str, **server: Any) -> None:
    """Revoke a key, at once."""
    Client(**server).send("DELETE", f"keys/{segment(name)}")
    print(f"{name} is deleted")


def _list(found: list[dict[str, Any]], when: str, if_none: str, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(found, indent=2))
        return
    rows = (
        (each["name"], date_and_time(each["time"]), ", ".join(each["functions"]) or if_none)
        for each in found
    )
    print_table(("NAME", when, "FUNCTIONS"), rows)


COMMANDS = (secret, key)
