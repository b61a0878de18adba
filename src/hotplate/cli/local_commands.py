"""Commands that work on a project or on this machine: run, check, bake, doctor and bundle."""

import dataclasses
import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

import click

from hotplate import __version__
from hotplate.cli.options import PATH, RequestOptions, json_flag, request_options, setting
from hotplate.cli.server_options import (
    BACKEND,
    backend_options,
    base_url_option,
    defaults_from,
    limit_options,
)
from hotplate.extras import require_extra
from hotplate.model.facility import Facility
from hotplate.model.units import format_size
from hotplate.settings import RunSettings
from hotplate.terminal import printable


@defaults_from(RunSettings)
@click.command()
@click.argument("path", type=PATH)
@click.argument("name", required=False)
@request_options
@base_url_option
@backend_options
@limit_options
def run(name: str | None, **flags: Any) -> None:
    """Make one call, with no server. The reply goes to stdout and the logs to stderr."""
    from hotplate.cli.run import run_once

    request = RequestOptions.from_options(flags)
    run_once(RunSettings(**flags), name, request)


@defaults_from(RunSettings)
@click.command()
@click.argument("path", type=PATH)
@json_flag
@setting("--backend", type=BACKEND, help="The one that the project is to run on.")
@limit_options
def check(as_json: bool, **flags: Any) -> None:
    """Validate a project, and print what it resolves to."""
    from hotplate.app.check import as_yaml, describe, load_without_copying

    project = load_without_copying(RunSettings(**flags))
    resolved = describe(project)
    print(json.dumps(resolved, indent=2) + "\n" if as_json else as_yaml(resolved), end="")
    for warning in project.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    for name, problem in project.problems().items():
        print(f"Error: {name} cannot run: {printable(problem)}", file=sys.stderr)
    sys.exit(1 if project.problems() else 0)


@defaults_from(RunSettings)
@click.command()
@click.argument("path", type=PATH)
@click.option("--fresh", is_flag=True, help="Install and build again what is baked already.")
@click.option(
    "--skip-build", metavar="NAME", multiple=True, help="Leave this function's build to servers."
)
@backend_options
@limit_options
def bake(fresh: bool, skip_build: tuple[str, ...], **flags: Any) -> None:
    """Put a project's packages and built code in its folder, so that servers need no index.

    Give it the backend and the images that the servers have. What --backend docker bakes also
    suits --backend kubernetes.
    """
    from hotplate.cli.bake import bake_and_report

    bake_and_report(RunSettings(**flags), fresh=fresh, skip_builds=skip_build)


@click.command()
@json_flag
@setting("--backend", type=BACKEND, help="By default the running server's, or else all of them.")
@setting("--state-dir", type=PATH, help="The server's state folder. By default it is found.")
def doctor(as_json: bool, backend: str | None, state_dir: Path | None) -> None:
    """Say what this machine offers, what it lacks, and how to get that.

    With HOTPLATE_DATABASE set, it checks the database too.
    """
    import uvloop

    from hotplate.app.doctor import examine, with_running_server

    variables = with_running_server(os.environ, state_dir)
    backend = backend or variables.get("HOTPLATE_BACKEND") or None
    report = uvloop.run(examine(variables, backend))
    if as_json:
        found = {"isolation": report.isolation, "tools": report.tools, **report.backends}
        found |= {"database": report.database} if report.database else {}
        whole = {"version": __version__, "memory": report.memory, **found}
        print(json.dumps(whole, indent=2, default=dataclasses.asdict))
        return
    system = f"{platform.system()} {platform.release()}, {platform.machine()}"
    print(f"hotplate {__version__} on Python {platform.python_version()}, {system}")
    if report.isolation:
        memory, budget = format_size(report.memory), format_size(report.budget)
        print(f"{memory} of usable memory, so the default budget is {budget}\n")
        _print_facilities([*report.isolation, *report.tools])
        enough = all(each.active for each in report.isolation if each.required)
        print(f"\n--require-isolation would {'start' if enough else 'refuse to start'} here.")
    for name, facilities in report.backends.items():
        print(f"\nFor --backend {name}:")
        _print_facilities(facilities)
    if report.database:
        print("\nFor --database:")
        _print_facilities(report.database)
    if backend:
        print(f"\nThe backend in use is {backend}; --backend reports on another.")


def _print_facilities(facilities: list[Facility]) -> None:
    for each in facilities:
        print(f"{'ok' if each.active else 'missing':<8} {each.name:<18} {printable(each.detail)}")
        if not each.active:
            print(f"{'':<27} remedy: {each.remedy}")


@click.command()
@click.argument("folder", type=PATH)
@click.option("--wrapper-server", is_flag=True, help="For Porch's pods, in place of the agent.")
def bundle(folder: Path, wrapper_server: bool) -> None:
    """Write the portable bundle to a new folder, for an image that is to be --agent-image."""
    from hotplate.artifacts.bundle import make
    from hotplate.fronts.porch import wrapper_bundle
    from hotplate.model.errors import CallError

    if wrapper_server:
        require_extra("porch", "grpc")
    if folder.exists():
        raise click.ClickException(f"{folder} exists already")
    try:
        (wrapper_bundle.make if wrapper_server else make)(folder)
    except CallError as error:
        raise click.ClickException(error.message) from None


COMMANDS = (run, check, bake, doctor, bundle)
