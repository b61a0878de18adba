"""The flags of the commands that run functions. Their defaults come from the settings classes."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from hotplate import plugins
from hotplate.cli.options import DURATION, FILE, LABEL, PATH, PORT, SIZE, Parsed, group, setting
from hotplate.engine.base_url import parse_base_url
from hotplate.model.image import Reference, is_host
from hotplate.settings import RunSettings
from hotplate.web.trusted_proxies import parse_network

C = TypeVar("C", bound=click.Command)
S = TypeVar("S", bound=RunSettings)


def _host(text: str) -> str:
    if not is_host(text):
        raise ValueError("write it as in an image's name, like registry.example:5000")
    return text


class _Networks(Parsed):
    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.replace(",", " ").split()


HOST = Parsed("host", _host)
IMAGE = Parsed("image", lambda text: Reference.parse(text) and text)
BACKEND = click.Choice(plugins.names(plugins.BACKENDS))


def defaults_from(settings: type[RunSettings]) -> Callable[[C], C]:
    """Gives each of a command's flags the default of the setting that has its name."""

    def apply(command: C) -> C:
        for flag in command.params:
            if (default := getattr(settings, flag.name or "", None)) not in (None, ()):
                kind = flag.type
                flag.default = kind.spell(default) if isinstance(kind, Parsed) else default
        return command

    return apply


def make_settings(settings: type[S], flags: dict[str, Any]) -> S:
    """Makes settings from a command's flags, and reports those that conflict as a usage error."""
    try:
        return settings(**flags)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


server_options = group(
    setting("--admin-host", help="The address for health, metrics and the API."),
    setting("--admin-port", type=PORT),
    setting("--admin-name", multiple=True, help="A public DNS name of the admin port."),
    setting("--admin-tls-cert", type=FILE, help="With --admin-tls-key, TLS on the admin port."),
    setting("--admin-tls-key", type=FILE),
    setting(
        "--state-dir", type=PATH, help="By default, one per project in the user's state folder."
    ),
    setting("--memory-budget", type=SIZE, help="For all sandboxes' limits together."),
    setting("--auto-idle-timeout", is_flag=True, help="Learn it, for every function."),
    setting("--keep-records", type=click.IntRange(1), help="Records to keep."),
    setting("--keep-for", type=DURATION, help="How long to keep records and logs."),
    setting("--keep-size", type=SIZE, help="Disk space for records and logs."),
    setting("--log-format", type=click.Choice(["text", "json"])),
)

isolation_option = setting(
    "--require-isolation", is_flag=True, help="Refuse to run with less than full isolation."
)

base_url_option = setting(
    "--base-url", type=Parsed("url", parse_base_url), help="Where functions call each other."
)

registry_options = group(
    setting("--image-refresh", type=DURATION, help="How long a tag's digest holds."),
    setting("--registry-ca", type=FILE, multiple=True, help="A PEM file of authorities to trust."),
    setting(
        "--insecure-registry", type=HOST, multiple=True, help="A host that may speak plain HTTP."
    ),
)

docker_options = group(
    setting("--python-image", type=IMAGE, help="If none is named."),
    setting("--docker-runtime", help="An OCI runtime that the engine has, such as runsc."),
    setting(
        "--docker-reach",
        type=click.Choice(["auto", "address", "loopback"]),
        help="Reach containers at their addresses, or through ports on loopback.",
    ),
    setting("--max-parallel-starts", type=click.IntRange(1), help="Of containers."),
)

replica_options = group(
    setting("--installation", type=LABEL, help="Replicas have the same one."),
    setting("--hold-for", type=DURATION, help="How long a pod outlasts its server."),
    setting("--wait-for-node", type=DURATION, help="How long a pod may be unschedulable."),
)

container_options = group(
    isolation_option,
    setting("--node-image", type=IMAGE, help="If none is named."),
    docker_options,
    registry_options,
    setting(
        "--agent-image", type=IMAGE, help="hotplate's own image, which pods get the agent from."
    ),
    setting("--namespace", type=LABEL, help="By default, that of the kubeconfig or of this pod."),
    setting("--pod-template", type=FILE, help="YAML to lay over each function's pod."),
    setting("--pod-services", is_flag=True, help="Reach each pod through a Service of its own."),
    replica_options,
)

backend_options = group(setting("--backend", type=BACKEND), container_options)

tls_options = group(
    setting("--tls-cert", type=FILE, help="With --tls-key, serve TLS."),
    setting("--tls-key", type=FILE),
)

address_options = group(
    setting("--host", help="The address for functions."),
    setting("--port", type=PORT, help="0 picks a free one."),
    tls_options,
)

limit_options = group(
    setting("--max-request-size", type=SIZE, help="Per request body."),
    setting("--max-reply-size", type=SIZE, help="Per reply that is not streamed."),
    setting("--max-log-size", type=SIZE, help="Output kept per call."),
    setting("--max-source-size", type=SIZE, help="Per source folder."),
    setting("--max-source-files", type=click.IntRange(1), help="Likewise."),
)

serving_options = group(
    setting("--max-buffered-size", type=SIZE, help="For all requests and replies."),
    setting("--stall-timeout", type=DURATION, help="For a caller that goes silent."),
    setting(
        "--keep-alive-timeout",
        type=DURATION,
        help="For an idle connection. By default 75s, or a --stall-timeout under 30s.",
    ),
    setting("--drain-timeout", type=DURATION, help="For calls to finish at shutdown."),
)

operating_options = group(
    setting(
        "--trusted-proxy",
        type=_Networks("cidr", parse_network),
        multiple=True,
        help="An address or a range whose forwarding headers are believed.",
    ),
    setting("--takeover", is_flag=True, help="Replace the server that has the state folder."),
    setting("--takeover-timeout", type=DURATION, help="For this one to become ready."),
    setting("--detach", is_flag=True, help="Return once it is ready, and leave it running."),
)
