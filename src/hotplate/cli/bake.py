"""`hotplate bake`: shows the installers' output, and then what the bake holds."""

import asyncio
import signal
import sys
from collections.abc import Collection

import click
import uvloop

from hotplate.app.bake import bake_project
from hotplate.engine.observer import Observer
from hotplate.model.errors import CallError
from hotplate.model.record import Output
from hotplate.model.units import format_size
from hotplate.settings import RunSettings
from hotplate.terminal import printable, printable_lines


class _Progress(Observer):
    def function_wrote(self, output: Output) -> None:
        for line in printable_lines(output.text):
            print(line, file=sys.stderr)


def bake_and_report(settings: RunSettings, *, fresh: bool, skip_builds: Collection[str]) -> None:
    try:
        uvloop.run(_bake(settings, fresh, skip_builds))
    except CallError as error:
        raise click.ClickException(printable(error.message)) from None
    except asyncio.CancelledError:
        raise click.Abort from None


async def _bake(settings: RunSettings, fresh: bool, skip_builds: Collection[str]) -> None:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    folder, baked = await bake_project(
        settings, _Progress(), _warn, fresh=fresh, skip_builds=skip_builds
    )
    for each in baked:
        what = f"{each.artifact}, for {each.artifact.target.description}"
        print(f"{'baked' if each.is_new else 'kept'} {printable(what)}: {format_size(each.size)}")
    print(f"The bake is in {folder}" if baked else "No function has packages or a build to bake")


def _warn(warning: str) -> None:
    print(f"warning: {printable(warning)}", file=sys.stderr)
