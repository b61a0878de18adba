"""Where the API server is, and how to authenticate to it."""

import base64
import os
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yarl import URL

from hotplate.model.errors import SetupError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_EMBEDDED = (
    ("cluster", "certificate-authority"),
    ("user", "client-certificate"),
    ("user", "client-key"),
)


@dataclass(frozen=True, slots=True)
class Access:
    url: str
    namespace: str
    ssl_context: ssl.SSLContext
    authorization: str | None = field(repr=False)
    server_name: str | None = None
    proxy: str | None = None


async def find_access(variables: Mapping[str, str]) -> Access:
    """Uses KUBECONFIG, the pod's own account, or ~/.kube/config. Raises `SetupError`."""
    if not variables.get("KUBECONFIG") and variables.get("KUBERNETES_SERVICE_HOST"):
        return _of_this_pod(variables)
    files = variables.get("KUBECONFIG") or f"{variables.get('HOME', '')}/.kube/config"
    if not any(map(os.path.isfile, files.split(os.pathsep))):
        raise SetupError(f"no cluster is configured: there is no {files}")
    return await _from_kubeconfig(files)


def _of_this_pod(variables: Mapping[str, str]) -> Access:
    port = int(variables.get("KUBERNETES_SERVICE_PORT", 443))
    url = URL.build(scheme="https", host=variables["KUBERNETES_SERVICE_HOST"], port=port)
    try:
        namespace = (_ACCOUNT / "namespace").read_text().strip()
        token = (_ACCOUNT / "token").read_text().strip()
        ssl_context = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    except OSError as error:
        raise SetupError(f"cannot read this pod's service account: {error.strerror}") from None
    return Access(str(url), namespace, ssl_context, f"Bearer {token}")


async def _from_kubeconfig(files: str) -> Access:
    """Logs in by the library, which knows every kind of login. A pod is spared its 60 MB."""
    try:
        from kubernetes_asyncio import client, config
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger
    except ImportError:
        raise SetupError("a kubeconfig needs an extra: pip install '.[kubernetes]'") from None
    found = client.Configuration()
    try:
        with tempfile.TemporaryDirectory(prefix="hotplate-") as folder:
            merged = KubeConfigMerger(files).config
            _move_into_files(merged, Path(folder))
            loader = KubeConfigLoader(merged, config_base_path=None)
            await loader.load_and_set(found)
            ssl_context = ssl.create_default_context(cafile=found.ssl_ca_cert)
            if found.cert_file:
                ssl_context.load_cert_chain(found.cert_file, found.key_file)
    except Exception as error:
        # Not a parser's message, which would quote the file.
        why = error if isinstance(error, config.ConfigException | OSError) else "it is not valid"
        raise SetupError(f"cannot use the kubeconfig {files}: {why}") from None
    # Python 3.13 asks more of a certificate than older clusters' authorities have.
    ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not found.verify_ssl:
        ssl_context.check_hostname, ssl_context.verify_mode = False, ssl.CERT_NONE
    namespace = (loader.current_context or {})["context"].get("namespace", "default")
    authorization = found.api_key.get("BearerToken")
    return Access(
        str(found.host), namespace, ssl_context, authorization, found.tls_server_name, found.proxy
    )


def _move_into_files(merged: Any, folder: Path) -> None:
    """Writes embedded keys to `folder`. The library's own files for them would outlast a kill."""
    for kind, key in _EMBEDDED:
        for number, entry in enumerate(merged.value[f"{kind}s"]):
            fields = entry.value.get(kind) or {}
            if data := fields.pop(f"{key}-data", None):
                fields[key] = str(file := folder / f"{key}-{number}")
                file.write_bytes(base64.b64decode(data))
