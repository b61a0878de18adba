"""The `hotplate` command."""

import logging
import sys
from typing import Any

import click

from hotplate import __version__
from hotplate.cli import background_commands, deploy_commands, remote_commands, secret_commands
from hotplate.model.errors import SetupError


class _Commands(click.Group):
    """Adds the commands that run functions only on demand, so that `ps` need not import them."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except SetupError as error:
            click.ClickException(str(error)).show()
            sys.exit(1)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._complete()
        return super().list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            self._complete()
        return super().get_command(ctx, cmd_name)

    def _complete(self) -> None:
        from hotplate import plugins
        from hotplate.cli import backup_commands, local_commands
        from hotplate.cli.porch_commands import porch
        from hotplate.cli.server_commands import fission, front_command, openwhisk, serve
        from hotplate.cli.simulate_command import simulate

        if serve.name in self.commands:
            return
        fronts = (serve, porch, fission, openwhisk)
        for command in (*fronts, *local_commands.COMMANDS, *backup_commands.COMMANDS, simulate):
            self.add_command(command)
        for name in plugins.names(plugins.FRONTS):
            if name not in self.commands:
                self.add_command(front_command(name))
            elif self.commands[name] not in fronts:
                click.echo(f"warning: the front {name!r} is ignored: that is a command", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="hotplate", message="%(prog)s %(version)s")
def hotplate() -> None:
    """Runs functions from warm pools of isolated sandboxes.

    Flags can also be set as variables: --admin-port is HOTPLATE_ADMIN_PORT.
    """


for module in (remote_commands, deploy_commands, secret_commands, background_commands):
    for command in module.COMMANDS:
        hotplate.add_command(command)


def main() -> None:
    # These libraries log failures that hotplate retries, or reports in its own words.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    logging.getLogger("kubernetes_asyncio").setLevel(logging.ERROR)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    hotplate(prog_name="hotplate")
