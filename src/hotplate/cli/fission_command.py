"""`hotplate fission`."""

import os
import re
import shlex
import shutil
from dataclasses import replace
from typing import Any

import click

from hotplate.cli.options import DURATION, LABEL, PATH, SIZE, Parsed, setting
from hotplate.cli.server_options import (
    backend_options,
    defaults_from,
    limit_options,
    make_settings,
    server_options,
    serving_options,
)
from hotplate.fronts.fission.settings import FissionSetup


def _port(text: str) -> int | None:
    if text.lower() == "off":
        return None
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > 65535:
        raise ValueError("give a port, 0 for any free one, or `off`")
    return int(text)


def _runtime(text: str) -> tuple[str, str]:
    environment, _, stand_in = text.partition("=")
    if not environment or not shlex.split(stand_in):
        raise ValueError("write it like my-env=python, or like 'my-image=./server --port $PORT'")
    return environment, stand_in.strip()


def _program(text: str) -> str:
    if (found := shutil.which(text)) is None:
        raise ValueError(f"{text} is not a program")
    return os.path.abspath(found)


_PORT = Parsed("port", _port)


@defaults_from(FissionSetup)
@click.command()
@click.argument("specs", type=PATH, required=False)
@setting("--host", help="The address for the three ports below.")
@setting("--port", type=_PORT, help="The router. Each may be `off`.")
@setting("--internal-port", type=_PORT, help="The router's signed listener.")
@setting("--executor-port", type=_PORT, help="The API for Fission's own router.")
@setting(
    "--watch-namespace",
    type=LABEL,
    multiple=True,
    help="Without SPECS. By default FISSION_RESOURCE_NAMESPACES, or else --namespace.",
)
@setting(
    "--runtime",
    type=Parsed("name=what", _runtime),
    multiple=True,
    help="For processes: python, node or a command, in place of an environment or its image.",
)
@setting("--python", type=Parsed("program", _program), help="For processes: one that has Flask.")
@setting("--function-memory", type=SIZE, help="Outside a cluster, if none is set.")
@click.option(
    "--function-services/--no-function-services",
    envvar=["HOTPLATE_FUNCTION_SERVICES", "ENABLE_FUNCTION_SERVICES"],
    help="Let Fission's router find pods through EndpointSlices.",
)
@setting("--token-lifetime", type=DURATION, help="For the router's log-in.")
@setting("--max-archive-size", type=SIZE, help="Per download.")
@server_options
@backend_options
@limit_options
@serving_options
@click.pass_context
def fission(context: click.Context, /, **flags: Any) -> None:
    """Stand in for Fission's executor, fetcher and router.

    SPECS is a folder of specs. Without one, resources come from the cluster, and run in it unless
    --backend says otherwise.
    """
    from hotplate.cli import serving
    from hotplate.fronts.fission.resources.spec_folder import find_specs

    settings = make_settings(FissionSetup, flags)
    if settings.specs:
        settings = replace(settings, specs=find_specs(settings.specs))
    elif context.get_parameter_source("backend") is click.core.ParameterSource.DEFAULT:
        settings = replace(settings, backend="kubernetes")
    serving.serve("fission", settings)
