"""Logins that a kubeconfig gets from elsewhere: from a program, or from an `auth-provider`."""

import asyncio
import base64
import contextlib
import json
import logging
import os
import signal
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import msgspec

from hotplate.clients.kubernetes.kubeconfig import Cluster, KubeconfigError, Plugin
from hotplate.extras import how_to_install

log = logging.getLogger(__name__)

_TIMEOUT = 30.0
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"
_LOG_IN = "log in first, as by running kubectl at a terminal"


class Credential(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None


class _Output(msgspec.Struct):
    status: Credential


async def run_plugin(plugin: Plugin, cluster: Cluster, variables: Mapping[str, str]) -> Credential:
    """Raises `KubeconfigError`. A plug-in may prompt at a terminal, and elsewhere is timed."""
    name = f"its login plug-in {os.path.basename(plugin.command)}"
    interactive = plugin.interactive_mode != "Never" and _has_terminal()
    if plugin.interactive_mode == "Always" and not interactive:
        raise KubeconfigError(f"{name} needs a terminal (interactiveMode: Always)")
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _described(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    own = {each.name: each.value for each in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env={**os.environ, **variables, **own, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if interactive else PIPE,
            start_new_session=not interactive,  # or it could prompt at /dev/tty
        )
    except OSError as error:
        message = f"cannot run {name}: {error.strerror}. {plugin.install_hint}"
        raise KubeconfigError(message.rstrip(". \n")) from None
    output = await _output_of(process, name, interactive=interactive)
    with contextlib.suppress(ValueError):
        found = msgspec.json.decode(output, type=_Output).status
        if found.token or (found.client_certificate_data and found.client_key_data):
            return found
    raise KubeconfigError(f"{name} printed no ExecCredential with a token or a certificate")


async def _output_of(process: asyncio.subprocess.Process, name: str, *, interactive: bool) -> bytes:
    said = ""

    async def relay() -> None:
        """Shows what the plug-in says as it comes, since that may be where to log in."""
        nonlocal said
        while process.stderr and (piece := await process.stderr.read(4096)):
            if text := " ".join(piece.decode(errors="replace").split()):
                log.info("%s says: %s", name.replace("its", "the kubeconfig's", 1), text)
                said = f"{said} {text}"[-500:]

    assert process.stdout is not None
    relaying = asyncio.create_task(relay(), name="relay a login plug-in")
    try:
        async with asyncio.timeout(None if interactive else _TIMEOUT):
            output = await process.stdout.read()
            if not await process.wait():
                return output
            await asyncio.wait([relaying], timeout=1)
        how = f"exited with code {process.returncode}"
    except TimeoutError:
        how = f"gave no login in {_TIMEOUT:g} s, and may be waiting for an answer; {_LOG_IN}"
    finally:
        relaying.cancel()
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                (os.kill if interactive else os.killpg)(process.pid, signal.SIGKILL)
            await process.wait()
    raise KubeconfigError(f"{name} {how}" + (f". It said:{said}" if said else ""))


def _has_terminal() -> bool:
    """Whether a prompt would be seen, and could be answered."""
    try:
        return os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _described(cluster: Cluster) -> dict[str, object]:
    authority = cluster.certificate_authority_data
    if not authority and cluster.certificate_authority:
        authority = base64.b64encode(Path(cluster.certificate_authority).read_bytes()).decode()
    extensions = {each.name: each.extension for each in cluster.extensions}
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
    }
    given: dict[str, object] = {key: value for key, value in fields.items() if value}
    return given | {"config": extensions.get(_CONFIG_EXTENSION)}


async def ask_provider(provider: dict[str, Any]) -> str | None:
    """The `Authorization` header of an `auth-provider`. Raises `KubeconfigError`."""
    try:
        from kubernetes_asyncio import client, config  # here, since it takes 60 MB
    except ImportError:
        advice = how_to_install("kubernetes")
        raise KubeconfigError(f"its auth-provider needs an extra; {advice}") from None
    found = client.Configuration()
    alone = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "http://unused"}}],
        "users": [{"name": "it", "user": {"auth-provider": provider}}],
    }
    try:
        await config.load_kube_config_from_dict(alone, client_configuration=found)
    except Exception as error:
        why = error if isinstance(error, config.ConfigException | OSError) else "it is not valid"
        raise KubeconfigError(f"its auth-provider gave no login: {why}") from None
    return found.api_key.get("BearerToken")
