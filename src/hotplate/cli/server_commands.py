"""The commands that run a server. `porch` reads its flags as Go does, and has its own module."""

import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hotplate.cli import server_options as shared
from hotplate.cli.options import DURATION, FILE, LABEL, PATH, PORT, SIZE, Parsed, setting
from hotplate.extras import require_extra
from hotplate.fronts.fission.settings import FissionServeSettings
from hotplate.fronts.native.settings import NativeSettings
from hotplate.fronts.openwhisk.dialects import DIALECTS
from hotplate.fronts.openwhisk.kafka_settings import MECHANISMS, PROTOCOLS
from hotplate.fronts.openwhisk.server_settings import OpenWhiskSettings
from hotplate.model.network import Destination
from hotplate.settings import FrontSettings, ServeSettings


class _Mountable(click.Path):
    envvar_list_splitter = ","  # the usual colon is part of a claim's spelling

    def __init__(self) -> None:
        super().__init__(readable=False, path_type=Path)


def serve_front(name: str, settings: ServeSettings) -> None:
    from hotplate.cli import serving

    serving.serve(name, settings)


@shared.defaults_from(NativeSettings)
@click.command()
@click.argument("path", type=PATH, required=False)
@shared.address_options
@shared.server_options
@setting("--watch", is_flag=True, help="Reload when the project's files change.")
@setting("--stateless", is_flag=True, help="It is one of several, or its state does not last.")
@setting("--database", metavar="URL", help="Share state with other servers, in PostgreSQL.")
@setting("--database-lease", type=DURATION, help="How long a silent server keeps its work.")
@setting("--require-functions", is_flag=True, help="Be ready only once functions have loaded.")
@setting("--allow-mount", type=_Mountable(), multiple=True, help="A folder, or claim:NAME.")
@shared.base_url_option
@shared.operating_options
@shared.backend_options
@shared.limit_options
@setting("--max-archive-size", type=SIZE, help="Per deploy, compressed.")
@shared.serving_options
@setting("--max-background-calls", type=click.IntRange(1), help="Running at once.")
@setting("--max-backlog", type=click.IntRange(1), help="Calls per function.")
@setting("--max-backlog-size", type=SIZE, help="For all background requests.")
@setting("--keep-results", type=DURATION, help="Those of background calls.")
def serve(**flags: Any) -> None:
    """Serve a file or a folder of functions, and those that have been deployed.

    SIGTERM or Ctrl-C lets calls finish, and a second one stops at once. SIGHUP reloads.
    """
    serve_front("serve", shared.make_settings(NativeSettings, flags))


def front_command(name: str) -> click.Command:
    """The command for a front from another package."""

    @shared.defaults_from(FrontSettings)
    @click.command(name, help=f"Serve through the {name} front, which another package provides.")
    @click.argument("path", type=PATH, required=False)
    @shared.address_options
    @shared.server_options
    @shared.backend_options
    @shared.limit_options
    @shared.serving_options
    def command(**flags: Any) -> None:
        serve_front(name, FrontSettings(**flags))

    return command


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


@shared.defaults_from(FissionServeSettings)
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
@shared.server_options
@shared.backend_options
@shared.limit_options
@shared.serving_options
@click.pass_context
def fission(context: click.Context, /, **flags: Any) -> None:
    """Stand in for Fission's executor, fetcher and router.

    SPECS is a folder of specs. Without one, resources come from the cluster, and run in it unless
    --backend says otherwise.
    """
    from hotplate.fronts.fission.resources.spec_folder import find_specs

    settings = shared.make_settings(FissionServeSettings, flags)
    if settings.specs:
        settings = replace(settings, specs=find_specs(settings.specs))
    elif context.get_parameter_source("backend") is click.core.ParameterSource.DEFAULT:
        settings = replace(settings, backend="kubernetes")
    serve_front("fission", settings)


def _destinations(text: str) -> list[Destination]:
    return [Destination.parse(each) for each in text.strip(",").split(",")]


@shared.defaults_from(OpenWhiskSettings)
@click.command()
@setting("--dialect", type=click.Choice(list(DIALECTS)))
@setting("--standalone", is_flag=True, help="Be the controller too, with no CouchDB or Kafka.")
@setting("--id", type=click.IntRange(0), help="By default ID, the host name's number, or 0.")
@setting("--host", help="The address for /invoke, which has no log-in.")
@setting("--port", type=PORT, help="By default the dialect's, and 3233 with --standalone.")
@shared.tls_options
@setting("--tls-client-ca", type=FILE, help="Require a client certificate that it has signed.")
@setting("--ca", type=FILE, help="An authority to trust for Kafka and CouchDB.")
@setting("--kafka-security", type=click.Choice(PROTOCOLS, case_sensitive=False))
@setting("--kafka-server-name", help="What Kafka's certificate is checked against.")
@setting("--kafka-cert", type=FILE, help="A client certificate for Kafka, in PEM.")
@setting("--kafka-key", type=FILE, help="Its key, unless that file has it too.")
@setting("--kafka-sasl-mechanism", type=click.Choice(MECHANISMS), help="By default PLAIN.")
@setting("--kafka-username", help="For SASL.")
@setting("--kafka-password", help="For SASL. Better set as HOTPLATE_KAFKA_PASSWORD.")
@setting("--pause-grace", type=DURATION, help="In place of the dialect's.")
@setting("--idle-timeout", type=DURATION, help="In place of the dialect's.")
@setting("--confined", type=bool, help="A read-only root, in /tmp. By default as the dialect has.")
@setting(
    "--egress",
    multiple=True,
    type=Parsed("destinations", _destinations),
    callback=lambda _, __, lists: tuple(sorted({each for one in lists for each in one})),
    help="All that actions may connect to, like public,api.internal:443. By default, anything.",
)
@setting("--max-spool-size", type=SIZE, help="For records that wait for CouchDB.")
@setting("--backend", type=shared.BACKEND)
@shared.server_options
@shared.container_options
@shared.limit_options
@shared.serving_options
def openwhisk(**flags: Any) -> None:
    """Stand in for OpenWhisk's invoker. Most settings are the dialect's own variables."""
    require_extra("openwhisk", "aiokafka")
    serve_front("openwhisk", OpenWhiskSettings(**flags))
