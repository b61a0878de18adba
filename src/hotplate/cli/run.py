"""`hotplate run`: one call, isolated like any other, with no server."""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from hotplate.app import factory
from hotplate.app.settings import RunSettings
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.cli.options import RequestOptions
from hotplate.cli.replies import ReplyPrinter
from hotplate.engine.core import Engine
from hotplate.engine.observer import Observer
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Strategy
from hotplate.model.invocation import Invocation
from hotplate.model.record import Output
from hotplate.model.revision import with_stored_secrets
from hotplate.model.units import format_size
from hotplate.project.load import Project
from hotplate.store.secrets import SecretStore
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import default_state_folder
from hotplate.terminal import printable, printable_lines


class _LogsToStderr(Observer):
    def function_wrote(self, output: Output) -> None:
        _complain(output.text)


async def run_once(settings: RunSettings, name: str | None, request: RequestOptions) -> None:
    this_task = asyncio.current_task()
    assert this_task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, this_task.cancel)
    with tempfile.TemporaryDirectory(prefix="hotplate-") as folder:
        state = StateFolder(Path(folder))
        project = factory.load(settings, state)
        for warning in project.warnings:
            _complain(f"warning: {warning}")
        function = _choose(project, name)
        # Caches are the project's, so that the next run need not install anything again.
        folders = factory.Folders(
            state, StateFolder(default_state_folder(settings.path)), project.private
        )
        stored: dict[str, str] = {}
        if function.stored_secrets and folders.caches.secrets.exists():
            async with SecretStore(folders.caches.secrets) as store:
                stored = store.values
        function = with_stored_secrets(function, stored, state.key())
        in_use = [each for used in project.functions for each in used.environment.dependencies]
        DependencySets(folders.caches.dependency_sets).prune(in_use)
        running = factory.running_engine(settings, folders, [_LogsToStderr()])
        try:
            async with running as (engine, backend):
                [function] = await backend.fit([function])
                for each in backend.protections:
                    if each.required and not each.active:
                        _complain(f"warning: missing {each.name}: {each.detail}")
                if not function.defect:
                    await backend.ready_for(function.environment)
                await _call(engine, function, request, settings.limits.request_size)
        except CallError as error:
            _complain(error.detail)
            raise click.ClickException(printable(f"{error.reason}: {error.message}")) from None
        except asyncio.CancelledError:
            raise click.Abort from None


async def _call(engine: Engine, function: Function, request: RequestOptions, largest: int) -> None:
    if len(request.body) > largest:
        raise CallError(
            Reason.TOO_LARGE, f"the request is over the limit of {format_size(largest)}"
        )
    just_one = replace(function.scaling, min_instances=0, warm_up=0, strategy=Strategy.POOL)
    engine.define(replace(function, scaling=just_one))
    headers = [(name.encode(), os.fsencode(value)) for name, value in request.headers]
    reply = await engine.invoke(
        Invocation(
            function.name, request.body, request.method, request.path, request.query, headers
        )
    )
    printer = ReplyPrinter()
    printer.write(reply.body)
    if reply.stream:
        with contextlib.closing(reply.stream):
            async for chunk in reply.stream:
                printer.write(chunk)
    printer.finish(reply.status)


def _choose(project: Project, name: str | None) -> Function:
    functions = {function.name: function for function in project.functions}
    if name is None and len(functions) == 1:
        return project.functions[0]
    if name in functions:
        return functions[name]
    known = ", ".join(list(functions)[:20]) + (", ..." if len(functions) > 20 else "")
    if name is None:
        raise click.UsageError(f"say which function to call: {known}")
    raise click.ClickException(f"there is no function named {name!r}; there is {known}")


def _complain(text: str) -> None:
    for line in printable_lines(text):
        print(line, file=sys.stderr)
