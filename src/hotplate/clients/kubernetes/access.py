"""Where the API server is, and how to authenticate to it."""

import base64
import os
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from hotplate.clients.credentials import RegistryLogin
from hotplate.clients.kubernetes.kubeconfig import Current, KubeconfigError, User, read_current
from hotplate.clients.kubernetes.login_plugins import ask_provider, run_plugin
from hotplate.clients.proxies import proxy_for, proxy_url
from hotplate.clients.trust import trusting
from hotplate.model.errors import SetupError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, slots=True)
class Access:
    url: str
    namespace: str
    ssl_context: ssl.SSLContext
    authorization: str | None = field(repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    impersonation: tuple[tuple[str, str], ...] = ()
    """The headers with which to act as another user."""


async def find_access(variables: Mapping[str, str]) -> Access:
    """Uses KUBECONFIG, the pod's own account, or ~/.kube/config. Raises `SetupError`."""
    if not variables.get("KUBECONFIG") and variables.get("KUBERNETES_SERVICE_HOST"):
        return _of_this_pod(variables)
    given = variables.get("KUBECONFIG") or f"{variables.get('HOME', '')}/.kube/config"
    files = [os.path.expanduser(each) for each in given.split(os.pathsep) if each]
    if not any(map(os.path.isfile, files)):
        raise SetupError(f"no cluster is configured: there is no {given}")
    try:
        return await _from_kubeconfig(read_current(files), variables)
    except (KubeconfigError, OSError, SetupError) as error:
        raise SetupError(f"cannot use the kubeconfig {given}: {error}") from None
    except ValueError:
        raise SetupError(f"cannot use the kubeconfig {given}: it is not valid") from None


def _of_this_pod(variables: Mapping[str, str]) -> Access:
    port = int(variables.get("KUBERNETES_SERVICE_PORT", 443))
    url = URL.build(scheme="https", host=variables["KUBERNETES_SERVICE_HOST"], port=port)
    try:
        namespace = (_ACCOUNT / "namespace").read_text().strip()
        token = (_ACCOUNT / "token").read_text().strip()
        ssl_context = trusting(_ACCOUNT / "ca.crt")
    except OSError as error:
        raise SetupError(f"cannot read this pod's service account: {error.strerror}") from None
    return Access(str(url), namespace, ssl_context, f"Bearer {token}")


async def _from_kubeconfig(current: Current, variables: Mapping[str, str]) -> Access:
    cluster, user = current.cluster, current.user
    authority = _pem(cluster.certificate_authority_data, cluster.certificate_authority)
    certificate = _pem(user.client_certificate_data, user.client_certificate)
    key = _pem(user.client_key_data, user.client_key)
    if not (url := cluster.server).startswith(("https://", "http://")):
        raise KubeconfigError("its cluster's server must begin with https:// or http://")
    proxy = (
        proxy_url(cluster.proxy_url, "proxy-url")
        if cluster.proxy_url
        else proxy_for(url, variables)
    )
    authorization = await _authorization(user)
    if user.plugin and not (authorization or certificate):
        found = await run_plugin(user.plugin, cluster, variables)
        authorization = f"Bearer {found.token.strip()}" if found.token else None
        certificate, key = found.client_certificate_data or "", found.client_key_data or ""
    ssl_context = trusting(text=authority or None)
    if cluster.insecure_skip_tls_verify:
        ssl_context.check_hostname, ssl_context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        with tempfile.NamedTemporaryFile("w", prefix="hotplate-") as file:  # ssl reads only files
            print(certificate, key, sep="\n", file=file, flush=True)
            ssl_context.load_cert_chain(file.name, password="")
    name = cluster.tls_server_name or None
    return Access(url, current.namespace, ssl_context, authorization, name, proxy, _acting_as(user))


def _pem(embedded: str, file: str) -> str:
    data = base64.b64decode(embedded) if embedded or not file else Path(file).read_bytes()
    return data.decode("ascii", "ignore")


async def _authorization(user: User) -> str | None:
    token = user.token
    if user.token_file and (not token or os.path.exists(user.token_file)):
        token = Path(user.token_file).read_text().strip() or token
    if token:
        return f"Bearer {token.strip()}"
    if user.username:
        return RegistryLogin(user.username, user.password).basic
    return await ask_provider(user.auth_provider) if user.auth_provider else None


def _acting_as(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("User", user.as_user), ("Uid", user.as_uid)]
    headers += [("Group", each) for each in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Extra-{quote(key, safe='')}", each) for each in values]
    return tuple((f"Impersonate-{name}", value) for name, value in headers if value)
