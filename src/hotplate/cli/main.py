"""The `hotplate` command."""

import sys
from typing import Any

import click

from hotplate import __version__
from hotplate.cli import (
    background_commands,
    deploy_commands,
    fission_command,
    local_commands,
    openwhisk_command,
    porch_commands,
    remote_commands,
    secret_commands,
    simulate_command,
)
from hotplate.model.errors import SetupError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="hotplate", message="%(prog)s %(version)s")
def hotplate() -> None:
    """Runs functions from warm pools of isolated sandboxes.

    Flags can also be set as variables: --admin-port is HOTPLATE_ADMIN_PORT.
    """


_FRONTS = porch_commands.porch, fission_command.fission, openwhisk_command.openwhisk

_CLIENTS = (
    *remote_commands.COMMANDS,
    *deploy_commands.COMMANDS,
    *secret_commands.COMMANDS,
    *background_commands.COMMANDS,
)

for command in (*local_commands.COMMANDS, *_CLIENTS, *_FRONTS, simulate_command.simulate):
    hotplate.add_command(command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    hotplate(prog_name="hotplate")
