"""`hotplate fission`."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

import click

from hotplate.cli.options import DURATION, LABEL, PATH, SIZE, Parsed, setting
from hotplate.cli.server_options import (
    backend_options,
    limit_options,
    server_options,
    serving_options,
)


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


@click.command()
@click.argument("specs", type=PATH, required=False)
@setting("--host", default="127.0.0.1", help="The address for the three ports below.")
@setting("--port", type=_PORT, default="8888", help="The router. Each may be `off`.")
@setting("--internal-port", type=_PORT, default="8889", help="The router's signed listener.")
@setting("--executor-port", type=_PORT, default="8887", help="The API for Fission's own router.")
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
@setting("--function-memory", type=SIZE, default="512Mi", help="Outside a cluster, if none is set.")
@click.option(
    "--function-services/--no-function-services",
    envvar=["HOTPLATE_FUNCTION_SERVICES", "ENABLE_FUNCTION_SERVICES"],
    default=True,
    help="Let Fission's router find pods through EndpointSlices.",
)
@setting("--token-lifetime", type=DURATION, default="2m", help="For the router's log-in.")
@setting("--max-archive-size", type=SIZE, default="256Mi", help="Per download.")
@server_options
@backend_options
@limit_options
@serving_options
@click.pass_context
def fission(context: click.Context, /, specs: Path | None, **options: Any) -> None:
    """Stand in for Fission's executor, fetcher and router.

    SPECS is a folder of specs. Without one, resources come from the cluster, and run in it unless
    --backend says otherwise.
    """
    import uvloop

    from hotplate.app.settings import ServeSettings
    from hotplate.fronts.fission.app import FissionServer, FissionSetup
    from hotplate.fronts.fission.resources.spec_folder import find_specs

    is_usual = context.get_parameter_source("backend") is click.core.ParameterSource.DEFAULT
    if specs is None and is_usual:
        options["backend"] = "kubernetes"
    if options["pod_services"]:
        raise click.UsageError("Fission's router calls pods directly, so leave --pod-services out")
    folder = specs and find_specs(specs)
    listed = os.environ.get("FISSION_RESOURCE_NAMESPACES", "").replace(",", " ").split()
    setup = FissionSetup(
        folder,
        tuple(dict.fromkeys(options["watch_namespace"] or listed)),
        {flag: options[flag[2:].replace("-", "_")] for flag in FissionSetup.PORT_FLAGS},
        dict(options["runtime"]),
        options["python"],
        options["function_memory"],
        options["function_services"],
        options["token_lifetime"],
    )
    # Its project is the folder that archives are found in, so that commands run there find it.
    options["path"] = (
        folder.parent if folder and folder.name == "specs" else folder or Path("fission")
    )
    uvloop.run(FissionServer(ServeSettings.from_options(options), setup).run())
