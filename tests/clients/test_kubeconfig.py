"""Kubeconfigs, held to what kubectl does with them, and the TLS that every client shares."""

import asyncio
import base64
import contextlib
import datetime
import ipaddress
import json
import os
import pty
import ssl
import subprocess
import sys

import psutil
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hotplate.backends.docker.api import DockerApi
from hotplate.backends.docker.endpoint import Endpoint
from hotplate.client.admin import AdminClient
from hotplate.clients.kubernetes.access import find_access
from hotplate.clients.kubernetes.api import PODS, Api
from hotplate.clients.registry import Registries, RegistrySettings
from hotplate.model.errors import SetupError
from hotplate.model.image import Reference
from tests.support.files import write_files
from tests.support.services import needs
from tests.support.waiting import soon

V1 = "client.authentication.k8s.io/v1"
LOGIN = f"""#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >"$(dirname "$0")/asked"
printf '{{"apiVersion": "{V1}", "kind": "ExecCredential", "status": {{"token": "%s"}}}}' "$1$MORE"
"""
PLUGIN = {"apiVersion": V1, "command": "./login", "interactiveMode": "Never", "args": ["run"]}


def old_certificates(folder):
    """An authority and its server's certificate, both without key identifiers."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    authority, day = x509.Name.from_rfc4514_string("CN=authority"), datetime.timedelta(1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    for file, subject, extension in (
        ("ca.pem", authority, x509.BasicConstraints(ca=True, path_length=None)),
        ("cert.pem", x509.Name.from_rfc4514_string("CN=server"), host),
    ):
        builder = x509.CertificateBuilder(
            authority, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        made = builder.add_extension(extension, critical=False).sign(key, hashes.SHA256())
        (folder / file).write_bytes(made.public_bytes(serialization.Encoding.PEM))
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "key.pem").write_bytes(key.private_bytes(serialization.Encoding.PEM, *form))


@pytest.fixture
async def server(tmp_path):
    """Notes the path and the login of each request in `seen`."""

    async def answer(request):
        wanted = ("authorization", "impersonate")
        lines = [
            f"{k.lower()}: {v}" for k, v in request.headers.items() if k.lower().startswith(wanted)
        ]
        if certificate := request.transport.get_extra_info("peercert"):
            lines.append(f"certificate: {certificate['subjectAltName'][0][1]}")
        if "/pods/" in request.path:
            server.seen.append([request.path.replace("api/v1/namespaces/", ""), *sorted(lines)])
        pods = {"name": "pods", "namespaced": True, "kind": "Pod", "verbs": ["get"]}
        replies = {
            "api": {"versions": ["v1"]},
            "apis": {"groups": []},
            "v1": {"groupVersion": "v1", "resources": [pods]},
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
        return web.json_response(replies.get(request.path.rpartition("/")[2], pod))

    old_certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    context.load_verify_locations(tmp_path / "ca.pem")
    context.verify_mode = ssl.CERT_OPTIONAL
    await (server := RawTestServer(answer)).start_server(ssl=context)
    server.seen, server.context, server.address = [], context, f"127.0.0.1:{server.port}"
    yield server
    await server.close()


def config(name, user=None, current=None, cluster=(), **context):
    """A file in a folder of its own, whose cluster is told from others by its path."""
    place = {"server": f"https://ADDRESS/{name}", "certificate-authority": "../ca.pem"}
    return {
        "current-context": name if current is None else current,
        "contexts": [{"name": name, "context": {"cluster": name, "user": "me", **context}}],
        "clusters": [{"name": name, "cluster": place | dict(cluster)}],
        "users": user and [{"name": "me", "user": user}],
    }


def written(tmp_path, address, files):
    if not (tmp_path / "ca.pem").exists():
        old_certificates(tmp_path)
    for number, file in enumerate(files):
        if file is not None:
            text = (file if isinstance(file, str) else json.dumps(file)).replace("ADDRESS", address)
            own = {"config": text, "token": f"file-{number}\n", "login": LOGIN}
            (write_files(tmp_path / str(number), own) / "login").chmod(0o755)
    return {"KUBECONFIG": ":".join(f"{tmp_path}/{n}/config" for n in range(len(files))) + ":"}


async def ask_hotplate(variables):
    with contextlib.suppress(SetupError):
        api = await Api.connect(variables, None)
        try:
            await api.get(PODS, "a")
        finally:
            await api.close()


async def ask_kubectl(variables):
    folder = os.path.dirname(variables["KUBECONFIG"].split(":")[0])
    command = ["kubectl", "get", "pod", "a", f"--cache-dir={folder}-cache"]
    # With no cluster, kubectl would try localhost:8080.
    env = os.environ | variables | {"KUBERNETES_MASTER": "http://127.0.0.1:1"}
    await asyncio.to_thread(subprocess.run, command, env=env, input=b"\n\n", capture_output=True)


DEV, PROD = config("dev", {"token": "d"}, namespace="team"), config("prod", {"token": "p"})
AS_DEV = ["/dev/team/pods/a", "authorization: Bearer d"]
CERTIFICATE = {"client-certificate": "../cert.pem", "client-key": "../key.pem"}
ACTING = {"as": "ann", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["z"]}}


def logs_in(user, *lines):
    return [config("a", user)], ["/a/default/pods/a", *lines]


CASES = {
    "the first context wins": ([DEV, PROD], AS_DEV),
    "missing and empty files": ([None, "", "{}", DEV, PROD], AS_DEV),
    "an empty context is unset, and the first user wins": (
        [DEV | {"current-context": ""}, PROD],
        ["/prod/default/pods/a", "authorization: Bearer d"],
    ),
    "a context alone": ([{"current-context": "dev"}, PROD | {"users": None}, DEV], AS_DEV),
    "an entry wins whole": (
        [config("dev", {"token": "d"}), config("dev", ACTING, namespace="other")],
        ["/dev/default/pods/a", "authorization: Bearer d"],
    ),
    "a path is from its own file": (
        [config("a"), config("b", {"tokenFile": "token"})],
        ["/a/default/pods/a", "authorization: Bearer file-1"],
    ),
    "a file before a token": logs_in(
        {"token": "t", "tokenFile": "token"}, "authorization: Bearer file-0"
    ),
    "a password": logs_in({"username": "u", "password": "p"}, "authorization: Basic dTpw"),
    "a certificate": logs_in(CERTIFICATE, "certificate: 127.0.0.1"),
    "a plug-in": logs_in(
        {"exec": PLUGIN | {"env": [{"name": "MORE", "value": "s"}]}}, "authorization: Bearer runs"
    ),
    "nulls": logs_in({"exec": PLUGIN | {"env": None}}, "authorization: Bearer run"),
    "a token before a plug-in": logs_in({"exec": PLUGIN, "token": "t"}, "authorization: Bearer t"),
    "impersonation": logs_in(
        ACTING | {"token": "t"},
        "authorization: Bearer t",
        "impersonate-extra-x%2fy: z",
        *("impersonate-group: a", "impersonate-group: b"),
        *("impersonate-uid: 7", "impersonate-user: ann"),
    ),
    "an unknown context": ([DEV | {"current-context": "gone"}, PROD], None),
    "no context": ([DEV | {"current-context": ""}], None),
    "a broken file": ([DEV, "users: ["], None),
    "a name twice": ([DEV | {"users": DEV["users"] + PROD["users"]}], None),
    "a missing token": ([config("a", {"tokenFile": "absent"})], None),
    "a plug-in that needs a terminal": (
        [config("a", {"exec": PLUGIN | {"interactiveMode": "Always"}})],
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "ask", [ask_hotplate, pytest.param(ask_kubectl, marks=needs("kubernetes"))]
)
async def test_the_cluster_and_the_login_are_those_that_kubectl_takes(tmp_path, server, ask, case):
    files, expected = CASES[case]
    await ask(written(tmp_path, server.address, files))
    assert server.seen == ([expected] if expected else [])


async def test_a_plug_in_is_told_of_the_cluster_and_may_give_a_certificate(tmp_path, server):
    (authority := trustme.CA()).configure_trust(server.context)
    issued = authority.issue_cert("plugged.test")
    status = {
        "clientCertificateData": issued.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": issued.private_key_pem.bytes().decode(),
    }
    own = {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"a": 1}}]}
    files = [config("a", {"exec": PLUGIN | {"provideClusterInfo": True}}, cluster=own)]
    variables = written(tmp_path, server.address, files)
    script = LOGIN.partition("printf")[0] + f"cat <<'E'\n{json.dumps({'status': status})}\nE\n"
    (tmp_path / "0/login").write_text(script)
    await ask_hotplate(variables)
    assert server.seen == [["/a/default/pods/a", "certificate: plugged.test"]]
    assert json.loads((tmp_path / "0/asked").read_text())["spec"]["cluster"] == {
        "server": f"https://{server.address}/a",
        "certificate-authority-data": base64.b64encode((tmp_path / "ca.pem").read_bytes()).decode(),
        "config": {"a": 1},
    }


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("printf 'Code: ' >&2; read code || exit 3", "exited with code 3. It said: Code:"),
        ("printf 'Open a.test' >&2; sleep 99 & echo $! >$0.pid; wait", "log in first.*Open a.test"),
        ("echo secret", "printed no ExecCredential with a token or a certificate$"),
    ],
)
async def test_a_plug_in_that_waits_for_an_answer_is_ended_and_quoted(
    tmp_path, monkeypatch, script, said
):
    if "sleep" in script:
        monkeypatch.setattr("hotplate.clients.kubernetes.login_plugins._TIMEOUT", 1)
    variables = written(tmp_path, "", [config("a", {"exec": PLUGIN})])
    (tmp_path / "0/login").write_text(f"#!/bin/sh\n{script}")
    with pytest.raises(SetupError, match=f"its login plug-in login .*{said}"):
        await find_access(variables)
    for file in tmp_path.glob("0/*.pid"):
        await soon(lambda file=file: not is_alive(int(file.read_text())))


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_at_a_terminal_a_plug_in_s_prompt_is_shown_and_answered(tmp_path):
    variables = written(
        tmp_path, "", [config("a", {"exec": PLUGIN | {"interactiveMode": "Always"}})]
    )
    (tmp_path / "0/login").write_text(LOGIN.replace("\n", "\nprintf Code: >&2; read MORE\n", 1))
    program = """if True:
        import asyncio, os
        from hotplate.clients.kubernetes.access import find_access
        os.login_tty(os.dup(0))
        print(asyncio.run(find_access(os.environ)).authorization)
    """
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen([sys.executable, "-c", program], stdin=theirs, env=os.environ | variables),
        open(ours, "r+b", buffering=0) as terminal,
    ):
        os.close(theirs)
        assert terminal.read(5) == b"Code:"
        terminal.write(b"123\n")
        assert [terminal.readline().strip() for _ in range(2)] == [b"123", b"Bearer run123"]


async def test_an_auth_provider_logs_in_and_the_proxy_is_the_file_s_or_else_the_variables(tmp_path):
    provider = {"auth-provider": {"name": "oidc", "config": {"id-token": "a.e30.c"}}}
    variables = written(
        tmp_path, "10.1.2.3", [config("a", provider, cluster={"certificate-authority": ""})]
    )
    access = await find_access(variables := variables | {"HTTPS_PROXY": "p.test:1"})
    assert (access.authorization, access.proxy) == ("Bearer a.e30.c", "http://p.test:1")
    variables["NO_PROXY"] = "10.0.0.0/8"
    assert (await find_access(variables)).proxy is None
    own = {"certificate-authority": "", "proxy-url": "http://own.test"}
    written(tmp_path, "10.1.2.3", [config("a", cluster=own)])
    assert (await find_access(variables)).proxy == "http://own.test"


async def test_every_client_accepts_certificates_without_key_identifiers(
    tmp_path, server, monkeypatch
):
    def as_in_python_3_13(*arguments, create=ssl.create_default_context, **more):
        context = create(*arguments, **more)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    authority = tmp_path / "ca.pem"
    with pytest.raises(ssl.SSLCertVerificationError, match="Key Identifier"):
        await asyncio.open_connection(
            "127.0.0.1", server.port, ssl=as_in_python_3_13(cafile=authority)
        )
    write_files(tmp_path, {"namespace": "own", "token": "t\n", "ca.crt": authority.read_text()})
    monkeypatch.setattr("hotplate.clients.kubernetes.access._ACCOUNT", tmp_path)
    await ask_hotplate(
        {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(server.port)}
    )
    assert server.seen == [["/own/pods/a", "authorization: Bearer t"]]
    registries = Registries(RegistrySettings(authorities=[authority]))
    assert await registries.tags(Reference.parse(f"{server.address}/a")) == []
    docker = DockerApi(Endpoint(f"tcp://{server.address}", tmp_path))
    assert (await docker.call("GET", "info"))["kind"] == "Pod"
    await docker.close()
    admin = AdminClient(f"https://{server.address}", "t", authority)
    assert (await asyncio.to_thread(admin.get, "status"))["kind"] == "Pod"
