"""`hotplate porch` and `hotplate porch eval`."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from hotplate.cli import server_options as shared
from hotplate.cli.options import DURATION, FILE, GO_DURATION, LABEL, PATH, PORT, SIZE, setting
from hotplate.cli.server_commands import serve_front
from hotplate.clients import krm
from hotplate.extras import require_extra
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.guest.porch import go_flags

_porch_flag = partial(click.option, show_default=True)
"""A flag of Porch's own runner, which has no HOTPLATE_ variable."""


class _GoGroup(click.Group):
    """Reads flags as Go programs do: with one dash or two, and `=false` for a switch."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        known = {name.lstrip("-"): each for each in options for name in each.opts}
        opposites = {name.lstrip("-"): each for each in options for name in each.secondary_opts}
        known |= opposites
        switches = [name for name in known if known[name].is_flag]
        try:
            flags, rest = go_flags.split(args, switches, known)
        except ValueError as error:
            raise click.UsageError(str(error), ctx) from None
        spelled = []
        for name, value in flags:
            if isinstance(value, str):
                spelled.append(f"--{name}={value}")
            else:
                is_on = value != (name in opposites)
                spelled += (known[name].opts if is_on else known[name].secondary_opts)[-1:]
        return super().parse_args(ctx, [*spelled, *rest])


@shared.defaults_from(PorchSettings)
@click.group(cls=_GoGroup, invoke_without_command=True)
@_porch_flag("--port", type=PORT)
@_porch_flag("--disable-runtimes", help="Some of exec and pod, with commas between.")
@_porch_flag("--log-level", type=int, help="From 4, the input of a failed call is logged.")
@_porch_flag("--default-image-prefix")
@_porch_flag("--functions", type=PATH, help="The folder of binaries.")
@_porch_flag("--pod-namespace", "namespace", type=LABEL)
@_porch_flag("--pod-ttl", type=GO_DURATION, help="Idle time before a pod is removed.")
@_porch_flag("--scan-interval", type=GO_DURATION, help="For forgetting unused images.")
@_porch_flag("--warm-up-pod-cache/--no-warm-up-pod-cache")
@_porch_flag("--max-waitlist-length", type=int, help="Calls per pod past which another is added.")
@_porch_flag("--max-parallel-pods-per-function", type=int)
@_porch_flag("--max-request-body-size", type=click.IntRange(1, 2**31 - 1))
@_porch_flag("--max-grpc-retries", type=int, help="For a call whose sandbox dies.")
@_porch_flag("--enable-private-registries", is_flag=True)
@_porch_flag(
    "--registry-auth-secret-path", type=PATH, default="/var/tmp/config-secret/.dockerconfigjson"
)
@_porch_flag("--registry-auth-secret-name")
@_porch_flag("--enable-private-registries-tls", is_flag=True)
@_porch_flag("--tls-secret-path", type=PATH)
@_porch_flag("--kubeconfig")
@_porch_flag(
    "--config", help="The older list of binaries. By default ./config.yaml, if it is there."
)
@_porch_flag("--pod-cache-config", help="The older list of pods.")
@_porch_flag("--function-pod-template", help="The older ConfigMap of templates.")
@_porch_flag("--wrapper-server-image", type=shared.IMAGE, envvar="WRAPPER_SERVER_IMAGE")
@setting("--host", help="By default 127.0.0.1, and in a pod every address.")
@setting("--backend", type=shared.BACKEND, help="For pods.")
@setting("--wrapper-server-folder", help="Where the wrapper's image has its programs.")
@click.option(
    "--pod-services/--no-pod-services",
    envvar="HOTPLATE_POD_SERVICES",
    show_default=True,
    help="Reach each pod through a Service of its own, as a service mesh needs.",
)
@setting("--builtins", is_flag=True, help="Run three common functions without their images.")
@setting("--function-configs", type=FILE, multiple=True, help="FunctionConfigs, with no cluster.")
@setting("--max-calls-per-pod", type=click.IntRange(0), help="At once. 0 is no limit.")
@setting("--function-memory", type=SIZE, help="For a process or a container.")
@setting(
    "--allow-image", multiple=True, help="A pattern, like 'ghcr.io/kptdev/*'. Others are refused."
)
@setting("--max-buffered-size", type=SIZE, help="For all requests and replies.")
@shared.tls_options
@setting("--drain-timeout", type=DURATION, help="For calls to finish at shutdown.")
@shared.server_options
@shared.isolation_option
@shared.registry_options
@shared.docker_options
@shared.replica_options
@click.pass_context
def porch(context: click.Context, /, **flags: Any) -> None:
    """Stand in for Porch's function runner. Flags may be written as Go's are."""
    if context.invoked_subcommand:
        return
    require_extra("porch", "grpc", "grpc_reflection", "re2", "starlark")
    serve_front("porch", shared.make_settings(PorchSettings, flags))


@porch.command("eval")
@click.argument("image")
@setting("--runner", default=f"localhost:{krm.RUNNER_PORT}", help="Its host and port.")
@click.option("--tag", default="", help="A tag or a constraint, in place of the image's.")
@click.option("--timeout", type=DURATION, help="By default, none.")
@setting("--runner-ca", type=FILE, help="Use TLS, and trust this authority.")
def porch_eval(
    image: str, runner: str, tag: str, timeout: float | None, runner_ca: Path | None
) -> None:
    """Have a running runner evaluate the ResourceList on stdin."""
    if re.match(r"(https?|grpcs?)://", runner, re.IGNORECASE):
        raise click.UsageError(f"--runner takes HOST:PORT, not a URL like {runner}")
    require_extra("porch", "grpc")
    from hotplate.fronts.porch.client import evaluate

    authority = _read_authority(runner_ca) if runner_ca else None
    request = krm.Request(sys.stdin.buffer.read(), image, tag)
    output, log = evaluate(runner, request, timeout, authority)
    sys.stderr.buffer.write(log)
    sys.stdout.buffer.write(output)


def _read_authority(file: Path) -> bytes:
    """Reads a PEM file. gRPC would take any bytes, and then fail as if no runner were there."""
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
        return file.read_bytes()
    except OSError:
        raise click.UsageError(f"--runner-ca: {file} has no certificate in PEM form") from None
