"""Commands that work on a project or on this machine: serve, run, check, doctor and bundle."""

import sys
from pathlib import Path
from typing import Any

import click

from hotplate.cli.options import (
    PATH,
    PORT,
    SIZE,
    RequestOptions,
    json_flag,
    request_options,
    setting,
)
from hotplate.cli.server_options import (
    backend_options,
    background_options,
    limit_options,
    server_options,
    serving_options,
    tls_options,
)
from hotplate.extras import require_extra


@click.command()
@click.argument("path", type=PATH, required=False)
@setting("--host", default="127.0.0.1", help="The address for functions.")
@setting("--port", type=PORT, default=8080, help="0 picks a free one.")
@tls_options
@server_options
@setting("--watch", is_flag=True, help="Reload when the project's files change.")
@setting("--stateless", is_flag=True, help="It is one of several, or its state does not last.")
@backend_options
@limit_options
@setting("--max-archive-size", type=SIZE, default="256Mi", help="Per deploy, compressed.")
@serving_options
@background_options
def serve(**options: Any) -> None:
    """Serve a file or a folder of functions, and those that have been deployed.

    SIGTERM or Ctrl-C lets calls finish, and a second one stops at once. SIGHUP reloads.
    """
    import uvloop

    from hotplate.app.settings import ServeSettings
    from hotplate.fronts.native.app import NativeSettings, Server

    own = NativeSettings.from_options(options)
    if not own.has_project and (options["watch"] or own.is_stateless):
        raise click.UsageError("--watch and --stateless need a PATH to serve")
    options["path"] = options["path"] or Path()
    uvloop.run(Server(ServeSettings.from_options(options), own).run())


@click.command()
@click.argument("path", type=PATH)
@click.argument("name", required=False)
@request_options
@backend_options
@limit_options
def run(name: str | None, **options: Any) -> None:
    """Make one call, with no server. The reply goes to stdout and the logs to stderr."""
    import uvloop

    from hotplate.app.settings import RunSettings
    from hotplate.cli.run import run_once

    request = RequestOptions.from_options(options)
    uvloop.run(run_once(RunSettings.from_options(options), name, request))


@click.command()
@click.argument("path", type=PATH)
@json_flag
@limit_options
def check(path: Path, as_json: bool, **options: Any) -> None:
    """Validate a project, and print what it resolves to."""
    from hotplate.app.settings import limits_from
    from hotplate.cli.check import check_project

    sys.exit(0 if check_project(path, limits_from(options), as_json=as_json) else 1)


@click.command()
@json_flag
def doctor(as_json: bool) -> None:
    """Say what this machine offers, what it lacks, and how to get that."""
    import uvloop

    from hotplate.cli.doctor import examine

    uvloop.run(examine(as_json=as_json))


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


COMMANDS = (serve, run, check, doctor, bundle)
