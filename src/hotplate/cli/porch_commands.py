"""`hotplate porch` and `hotplate porch eval`."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hotplate.cli.options import DURATION, FILE, IMAGE, LABEL, PATH, PORT, SIZE, F, Parsed, setting
from hotplate.cli.server_options import (
    docker_options,
    isolation_option,
    registry_options,
    replica_options,
    server_options,
    tls_options,
)
from hotplate.clients import krm
from hotplate.extras import require_extra
from hotplate.guest.porch import go_flags
from hotplate.model.errors import SetupError
from hotplate.model.units import MIB, parse_go_duration
from hotplate.terminal import printable_lines

if TYPE_CHECKING:
    from hotplate.fronts.porch.app import PorchServer

GO_DURATION = Parsed("duration", parse_go_duration)

_WHEN_NOT_POSITIVE = {
    "pod_ttl": 1800.0,
    "scan_interval": 60.0,
    "max_waitlist_length": 2,
    "max_parallel_pods_per_function": 1,
    "max_grpc_retries": 2,
}
_USUAL_FILES = {
    "config": "config.yaml",
    "pod_cache_config": "/pod-cache-config/pod-cache-config.yaml",
}


class _GoGroup(click.Group):
    """Reads its flags as Go's do: with one dash or two, and `=false` for a switch."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        known = {name.lstrip("-"): each for each in options for name in each.opts}
        try:
            flags, rest = go_flags.split(
                args, [name for name in known if known[name].is_flag], known
            )
        except ValueError as error:
            raise click.UsageError(str(error), ctx) from None
        spelled = []
        for name, value in flags:
            if isinstance(value, str):
                spelled.append(f"--{name}={value}")
            else:
                spelled += (known[name].opts if value else known[name].secondary_opts)[-1:]
        return super().parse_args(ctx, [*spelled, *rest])


def _theirs(flag: str, **attributes: Any) -> Callable[[F], F]:
    """One of Porch's own, which has no variable."""
    return click.option(flag, show_default=True, **attributes)


@click.group(cls=_GoGroup, invoke_without_command=True)
@_theirs("--port", type=PORT, default=krm.RUNNER_PORT)
@_theirs("--disable-runtimes", default="", help="Some of exec and pod, with commas between.")
@_theirs("--log-level", default=2, help="From 4, the input of a failed call is logged.")
@_theirs("--default-image-prefix", default="ghcr.io/kptdev/krm-functions-catalog/")
@_theirs("--functions", type=PATH, default="./functions", help="The folder of binaries.")
@_theirs("--pod-namespace", type=LABEL, default="porch-fn-system")
@_theirs("--pod-ttl", type=GO_DURATION, default="30m", help="Idle time before a pod is removed.")
@_theirs("--scan-interval", type=GO_DURATION, default="1m", help="For forgetting unused images.")
@_theirs("--warm-up-pod-cache/--no-warm-up-pod-cache", default=True)
@_theirs("--max-waitlist-length", default=2, help="Calls per pod past which another is added.")
@_theirs("--max-parallel-pods-per-function", default=1)
@_theirs("--max-request-body-size", type=click.IntRange(1, 2**31 - 1), default=krm.USUAL_SIZE_LIMIT)
@_theirs("--max-grpc-retries", default=2, help="For a call whose sandbox dies.")
@_theirs("--enable-private-registries", is_flag=True)
@_theirs(
    "--registry-auth-secret-path", type=PATH, default="/var/tmp/config-secret/.dockerconfigjson"
)
@_theirs("--registry-auth-secret-name", default="auth-secret")
@_theirs("--enable-private-registries-tls", is_flag=True)
@_theirs("--tls-secret-path", type=PATH, default="/var/tmp/tls-secret/")
@_theirs("--kubeconfig", default="")
@_theirs("--config", help="The older list of binaries. By default ./config.yaml, if it is there.")
@_theirs("--pod-cache-config", help="The older list of pods.")
@_theirs("--function-pod-template", help="The older ConfigMap of templates.")
@_theirs("--wrapper-server-image", type=IMAGE, envvar="WRAPPER_SERVER_IMAGE")
@setting("--host", help="By default 127.0.0.1, and in a pod every address.")
@setting(
    "--backend",
    type=click.Choice(["kubernetes", "docker", "process"]),
    default="kubernetes",
    help="For pods.",
)
@setting("--builtins", is_flag=True, help="Run three common functions without their images.")
@setting("--function-configs", type=FILE, multiple=True, help="FunctionConfigs, with no cluster.")
@setting("--max-calls-per-pod", type=click.IntRange(0), default=0, help="At once. 0 is no limit.")
@setting("--function-memory", type=SIZE, default="1Gi", help="For a process or a container.")
@setting(
    "--allow-image", multiple=True, help="A pattern, like 'ghcr.io/kptdev/*'. Others are refused."
)
@setting("--max-buffered-size", type=SIZE, default="512Mi", help="For all requests and replies.")
@tls_options
@setting("--drain-timeout", type=DURATION, default="25s", help="For calls to finish at shutdown.")
@server_options
@isolation_option
@registry_options
@docker_options
@replica_options
@click.pass_context
def porch(context: click.Context, /, **options: Any) -> None:
    """Stand in for Porch's function runner. Flags may be written as Go's are."""
    if context.invoked_subcommand:
        return
    require_extra("porch", "grpc", "grpc_reflection", "starlark")
    import uvloop

    async def serve() -> None:
        await _server(options).run()

    uvloop.run(serve())


@porch.command("eval")
@click.argument("image")
@setting("--runner", default=f"localhost:{krm.RUNNER_PORT}", help="Its host and port.")
@click.option("--tag", default="", help="A tag or a constraint, in place of the image's.")
@click.option("--timeout", type=DURATION, help="By default, none.")
@setting("--runner-ca", type=FILE, help="Use TLS, and trust this authority.")
def evaluate(
    image: str, runner: str, tag: str, timeout: float | None, runner_ca: Path | None
) -> None:
    """Have a running runner evaluate the ResourceList on stdin."""
    if re.match(r"(https?|grpcs?)://", runner, re.IGNORECASE):
        raise click.UsageError(f"--runner takes HOST:PORT, not a URL like {runner}")
    require_extra("porch", "grpc")
    import grpc

    authority = _read_authority(runner_ca) if runner_ca else None
    options, request = krm.channel_options(-1), krm.Request(sys.stdin.buffer.read(), image, tag)
    if authority:
        channel = grpc.secure_channel(runner, grpc.ssl_channel_credentials(authority), options)
    else:
        channel = grpc.insecure_channel(runner, options)
    call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(krm.EVALUATE)
    try:
        with channel:
            output, log = krm.decode(call(request.encode(), timeout), 2)
    except grpc.RpcError as error:
        if (
            error.code() is grpc.StatusCode.UNAVAILABLE
            and "failed:" not in (error.details() or "")[:1100]
        ):
            raise SetupError(
                f"no runner answers at {runner}; start one with `hotplate porch`"
            ) from None
        raise SetupError("\n".join(printable_lines(error.details() or error.code().name))) from None
    sys.stderr.buffer.write(log)
    sys.stdout.buffer.write(output)


def _read_authority(file: Path) -> bytes:
    """gRPC would take any bytes, and then fail as if no runner were there."""
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
        return file.read_bytes()
    except OSError:
        raise click.UsageError(f"--runner-ca: {file} has no certificate in PEM form") from None


def _server(options: dict[str, Any]) -> "PorchServer":
    from hotplate.app.settings import ServeSettings
    from hotplate.fronts.porch.app import PorchServer, PorchSetup
    from hotplate.fronts.porch.settings import PorchSettings

    options |= {key: usual for key, usual in _WHEN_NOT_POSITIVE.items() if options[key] <= 0}
    evaluators = _evaluators(options)
    if bool(options["tls_cert"]) != bool(options["tls_key"]):
        raise click.UsageError("--tls-cert and --tls-key go together")
    in_a_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    wants_cluster = "pod" in evaluators or in_a_pod or bool(options["kubeconfig"])
    setup = PorchSetup(
        evaluators,
        wants_cluster and options["backend"] == "kubernetes",
        _file(options, "config"),
        _file(options, "pod_cache_config"),
        options["function_configs"],
        (options["tls_cert"], options["tls_key"]) if options["tls_cert"] else None,
    )
    size = options["max_request_body_size"]
    ours = {
        "path": Path("porch"),
        "host": options["host"] or ("::" if in_a_pod else "127.0.0.1"),
        "namespace": options["pod_namespace"],
        "pod_services": True,
        "max_reply_size": size + 2 * MIB,  # for stderr: see the agent's commands
        "max_buffered_size": max(options["max_buffered_size"], size + 2 * MIB),
        "variables": os.environ
        | ({"KUBECONFIG": options["kubeconfig"]} if options["kubeconfig"] else {}),
    }
    settings = ServeSettings.from_options(options | ours | _registry_access(options))
    own = PorchSettings(*(options[each.name] for each in fields(PorchSettings)))
    return PorchServer(settings, own, setup)


def _evaluators(options: Mapping[str, Any]) -> tuple[str, ...]:
    disabled = {word.strip() for word in options["disable_runtimes"].split(",")}
    disabled |= set() if options["builtins"] else {"builtin"}
    disabled |= {"pod"} if options["backend"] == "process" else set()
    if (
        "pod" not in disabled
        and options["backend"] == "kubernetes"
        and not options["wrapper_server_image"]
    ):
        raise SetupError(
            "pods need WRAPPER_SERVER_IMAGE. With no cluster, use --backend docker or process"
        )
    return tuple(each for each in ("builtin", "exec", "pod") if each not in disabled)


def _file(options: Mapping[str, Any], key: str) -> Path | None:
    """One that was not asked for need not exist."""
    if options[key] is None:
        return usual if (usual := Path(_USUAL_FILES[key])).is_file() else None
    return Path(options[key]) if options[key] else None


def _registry_access(options: Mapping[str, Any]) -> dict[str, Any]:
    if not options["enable_private_registries"]:
        return {}
    access = {"registry_logins": options["registry_auth_secret_path"]}
    if options["enable_private_registries_tls"]:
        files = (options["tls_secret_path"] / name for name in ("ca.crt", "ca.pem"))
        if (authority := next(filter(Path.is_file, files), None)) is None:
            raise SetupError(f"{options['tls_secret_path']} has neither ca.crt nor ca.pem")
        access["registry_ca"] = (*options["registry_ca"], authority)
    return access
