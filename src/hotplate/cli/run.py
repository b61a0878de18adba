"""`hotplate run`: prints the reply and the logs of one call."""

import asyncio
import contextlib
import os
import signal
import sys
from functools import partial

import click
import uvloop

from hotplate.app.run import single_function
from hotplate.cli.options import RequestOptions
from hotplate.cli.prompt import find_terminal
from hotplate.cli.replies import ReplyPrinter
from hotplate.engine.observer import Observer
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.model.invocation import Invocation
from hotplate.model.record import Output
from hotplate.model.units import format_size
from hotplate.project.load import Project
from hotplate.settings import RunSettings
from hotplate.terminal import printable, printable_lines


class _LogsToStderr(Observer):
    def function_wrote(self, output: Output) -> None:
        _to_stderr(output.text)


def run_once(settings: RunSettings, name: str | None, request: RequestOptions) -> None:
    try:
        uvloop.run(_call(settings, name, request))
    except CallError as error:
        _to_stderr(error.detail)
        raise click.ClickException(printable(f"{error.reason}: {error.message}")) from None
    except asyncio.CancelledError:
        raise click.Abort from None


async def _call(settings: RunSettings, name: str | None, request: RequestOptions) -> None:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    if len(request.body) > settings.max_request_size:
        limit = format_size(settings.max_request_size)
        raise CallError(Reason.TOO_LARGE, f"the request is over the limit of {limit}")
    headers = [(key.encode(), os.fsencode(value)) for key, value in request.headers]
    choose = partial(_choose, name)
    running = single_function(settings, choose, _LogsToStderr(), _warn, find_terminal())
    async with running as (engine, function):
        invocation = Invocation(
            function.name, request.body, request.method, request.path, request.query, headers
        )
        reply = await engine.invoke(invocation)
        printer = ReplyPrinter()
        printer.write(reply.body)
        if reply.stream:
            with contextlib.closing(reply.stream):
                async for chunk in reply.stream:
                    printer.write(chunk)
        printer.finish(reply.status)


def _warn(warning: str) -> None:
    _to_stderr(f"warning: {warning}")


def _choose(name: str | None, project: Project) -> Function:
    functions = {function.name: function for function in project.functions}
    if name is None and len(functions) == 1:
        return project.functions[0]
    if name in functions:
        return functions[name]
    known = ", ".join(list(functions)[:20]) + (", ..." if len(functions) > 20 else "")
    if name is None:
        raise click.UsageError(f"say which function to call: {known}")
    raise click.ClickException(f"there is no function named {name!r}; there is {known}")


def _to_stderr(text: str) -> None:
    for line in printable_lines(text):
        print(line, file=sys.stderr)
