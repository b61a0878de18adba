"""Commands that work on a project or on this machine: serve, run, check, doctor and bundle."""

import sys
from pathlib import Path
from typing import Any

import click

from hotplate.cli.options import (
    DURATION,
    FILE,
    HOST,
    IMAGE,
    LABEL,
    PATH,
    PORT,
    SIZE,
    Request,
    group,
    json_flag,
    request_options,
    setting,
)

_backend_options = group(
    setting("--backend", type=click.Choice(["process", "docker", "kubernetes"]), default="process"),
    setting(
        "--require-isolation", is_flag=True, help="Refuse to run with less than full isolation."
    ),
    setting("--python-image", type=IMAGE, default="python:3.13-slim", help="If none is named."),
    setting("--node-image", type=IMAGE, default="node:22-slim", help="Likewise."),
    setting("--image-refresh", type=DURATION, default="5m", help="How long a tag's digest holds."),
    setting("--registry-ca", type=FILE, multiple=True, help="A PEM file of authorities to trust."),
    setting(
        "--insecure-registry", type=HOST, multiple=True, help="A host that may speak plain HTTP."
    ),
    setting("--docker-runtime", help="An OCI runtime that the engine has, such as runsc."),
    setting(
        "--docker-reach",
        type=click.Choice(["auto", "address", "loopback"]),
        default="auto",
        help="Reach containers at their addresses, or through ports on loopback.",
    ),
    setting("--max-parallel-starts", type=click.IntRange(1), default=4, help="Of containers."),
    setting(
        "--agent-image", type=IMAGE, help="hotplate's own image, which pods get the agent from."
    ),
    setting("--namespace", type=LABEL, help="By default, that of the kubeconfig or of this pod."),
    setting("--installation", type=LABEL, default="hotplate", help="Replicas have the same one."),
    setting("--pod-template", type=FILE, help="YAML to lay over each function's pod."),
    setting("--pod-services", is_flag=True, help="Reach each pod through a Service of its own."),
    setting("--hold-for", type=DURATION, default="90s", help="How long a pod outlasts its server."),
)

_limit_options = group(
    setting("--max-request-size", type=SIZE, default="32Mi", help="Per request body."),
    setting("--max-reply-size", type=SIZE, default="32Mi", help="Per reply that is not streamed."),
    setting("--max-log-size", type=SIZE, default="1Mi", help="Output kept per call."),
    setting("--max-source-size", type=SIZE, default="1Gi", help="Per source folder."),
    setting("--max-source-files", type=click.IntRange(1), default=100_000, help="Likewise."),
)


@click.command()
@click.argument("path", type=PATH)
@setting("--host", default="127.0.0.1", help="The address for functions.")
@setting("--port", type=PORT, default=8080, help="0 picks a free one.")
@setting("--admin-host", default="127.0.0.1", help="The address for health, metrics and the API.")
@setting("--admin-port", type=PORT, default=8081)
@setting("--state-dir", type=PATH, help="By default, one per project in the user's state folder.")
@setting("--watch", is_flag=True, help="Reload when the project's files change.")
@setting("--memory-budget", type=SIZE, help="For all sandboxes' limits together.")
@_backend_options
@_limit_options
@setting("--max-buffered-size", type=SIZE, default="512Mi", help="For all waiting requests.")
@setting("--stall-timeout", type=DURATION, default="30s", help="For a caller that goes silent.")
@setting("--drain-timeout", type=DURATION, default="60s", help="For calls to finish at shutdown.")
@setting("--keep-records", type=click.IntRange(1), default=500_000, help="Records to keep.")
@setting("--keep-for", type=DURATION, default="14d", help="How long to keep records and logs.")
@setting("--keep-size", type=SIZE, default="512Mi", help="Disk space for records and logs.")
@setting("--log-format", type=click.Choice(["text", "json"]), default="text")
def serve(**options: Any) -> None:
    """Serve a file or a folder of functions.

    SIGTERM or Ctrl-C lets calls finish, and a second one stops at once. SIGHUP reloads.
    """
    import uvloop

    from hotplate.cli.server import Server
    from hotplate.cli.settings import ServeSettings

    uvloop.run(Server(ServeSettings.from_options(options)).run())


@click.command()
@click.argument("path", type=PATH)
@click.argument("name", required=False)
@request_options
@_backend_options
@_limit_options
def run(name: str | None, **options: Any) -> None:
    """Make one call, with no server. The reply goes to stdout and the logs to stderr."""
    import uvloop

    from hotplate.cli.one_call import run_once
    from hotplate.cli.settings import RunSettings

    request = Request.from_options(options)
    uvloop.run(run_once(RunSettings.from_options(options), name, request))


@click.command()
@click.argument("path", type=PATH)
@json_flag
@_limit_options
def check(path: Path, as_json: bool, **options: Any) -> None:
    """Validate a project, and print what it resolves to."""
    from hotplate.cli.check import check_project
    from hotplate.cli.settings import limits_from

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
def bundle(folder: Path) -> None:
    """Write the portable bundle to a new folder, for an image that is to be --agent-image."""
    from hotplate.artifacts.bundle import make
    from hotplate.model.errors import CallError

    if folder.exists():
        raise click.ClickException(f"{folder} exists already")
    try:
        make(folder)
    except CallError as error:
        raise click.ClickException(error.message) from None


COMMANDS = (serve, run, check, doctor, bundle)
