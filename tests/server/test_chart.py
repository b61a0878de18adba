import contextlib
import json
import shutil
import socket
import ssl
from urllib.error import URLError
from urllib.request import urlopen

import pytest
import trustme
import yaml

from hotplate.backends.kubernetes import manifests
from tests.support.kubernetes import Namespace
from tests.support.services import BUSYBOX_IMAGE, PYTHON_IMAGE, REGISTRY, needs
from tests.support.shipping import ROOT, helm, install, own_image
from tests.support.waiting import eventually

pytestmark = needs("kubernetes")

CONFIG = """
environments: {python: {pool_size: 1}}
functions:
  f: {secrets: {TOKEN: {from_kubernetes: {name: db, key: password}}}}
  dedicated: {handler: f.py, strategy: dedicated, env: {TOKEN: none}}
  caller: {}
"""
CODE = "import os, socket\ndef handler(request): return [socket.gethostname(), os.environ['TOKEN']]"

CALLER = """
import json, os, ssl, urllib.request
def handler(request):
    trust = ssl.create_default_context(cafile=os.environ["HOTPLATE_CA"])
    reply = urllib.request.urlopen(os.environ["HOTPLATE_BASE_URL"] + "/fn/f", context=trust)
    return [[name for name in os.listdir("/etc/hotplate") if name[0] != "."], json.load(reply)]
"""
FIRST_VALUES = """image imagePullPolicy imagePullSecrets mode replicas project secrets settings env
podTemplate openwhisk drainTimeout service persistence networkPolicy resources nodeSelector
tolerations affinity""".split()  # noqa: SIM905


def tls_secret(authority, *names):
    issued = authority.issue_cert(*names)
    files = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    data = {name: each.bytes().decode() for name, each in files.items()}
    data["ca.crt"] = authority.cert_pem.bytes().decode()
    return {"kind": "Secret", "metadata": {"name": "tls"}, "stringData": data}


@needs("docker")
def test_the_chart_serves_over_tls_within_a_quota_and_refuses_a_broken_release():
    def call(name):
        with (
            contextlib.suppress(URLError),
            urlopen(f"https://{host}/fn/{name}", context=trust) as reply,
        ):
            return json.load(reply)

    with Namespace() as namespace:
        authority, trust = trustme.CA(), ssl.create_default_context()
        authority.configure_trust(trust)
        host = f"hotplate.{namespace.name}"
        namespace.apply(tls_secret(authority, host, f"{host}.svc"))
        namespace.apply(
            {"kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "pw"}}
        )
        namespace.kubectl("create", "quota", "all", "--hard=requests.cpu=2,requests.memory=8Gi")
        files = {"hotplate.yaml": CONFIG, "f.py": CODE, "caller.py": CALLER}
        values = {
            "image": own_image(),
            "project": {"files": files},
            "secrets": ["db"],
            "functionResources": {"requests": {"ephemeral-storage": "1Mi"}},
            "tls": {"secret": "tls", "adminSecret": "tls", "caKey": "ca.crt"},
            "settings": {
                "python-image": PYTHON_IMAGE,
                "insecure-registry": [REGISTRY],
                "keep-records": 1000000,
            },
        }
        install(namespace, values)
        [pod, token] = eventually(lambda: call("f"))
        assert (token, {call("f")[0] for _ in range(10)}) == ("pw", {pod})
        spec = namespace.get("pod", pod)["spec"]
        requests = [
            spec[kind][0]["resources"]["requests"] for kind in ("initContainers", "containers")
        ]
        assert [(each["cpu"], each["ephemeral-storage"]) for each in requests] == [
            ("25m", "1Mi"),
            ("25m", "1Mi"),
        ]
        assert call("dedicated")[1] == "none"
        assert call("caller") == [["ca.crt"], [pod, token]]
        assert pod in namespace.kubectl("exec", "service/hotplate", "--", "hotplate", "ps")
        key = namespace.get("secret", "hotplate-key")["data"]

        broken = {"project": {"files": files | {"f.py": "import no_such_module"}}}
        release = ("hotplate", ROOT / "chart", "--namespace", namespace.name, "--reuse-values")
        helm("upgrade", *release, values=broken)
        logs = ("logs", "--selector=app.kubernetes.io/name=hotplate", "--tail=-1")
        eventually(lambda: "f cannot run" in namespace.kubectl(*logs, check=False))
        with pytest.raises(AssertionError, match="timed out"):
            namespace.kubectl("rollout", "status", "deployment/hotplate", "--timeout=3s")
        assert {call("f")[0] for _ in range(10)} == {pod}
        # What the replacement of a server would read, in each ReplicaSet.
        maps = {each["metadata"]["name"]: each.get("data") for each in namespace.get("configmaps")}
        sets = namespace.get("replicasets", "--selector=app.kubernetes.io/name=hotplate")
        read = {maps[mounted(each["spec"]["template"])["project"]]["f.py"] for each in sets}
        assert read == {CODE, "import no_such_module"}

        install(namespace, values | {"replicas": 1})
        assert namespace.get("secret", "hotplate-key")["data"] == key
        helm("uninstall", "hotplate", "--namespace", namespace.name)
        eventually(lambda: not namespace.get("deployments") and not namespace.pods("f"))
        assert not namespace.get("configmaps", "--selector=app.kubernetes.io/name=hotplate")


def mounted(pod):
    volumes = pod["spec"]["volumes"]
    return {each["name"]: each["configMap"]["name"] for each in volumes if "configMap" in each}


EVERYWHERE = {
    "image": PYTHON_IMAGE,
    "tls": {"adminSecret": "admin"},
    "extraVolumes": [{"name": "more", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
    "commonLabels": {"team": "a", "app.kubernetes.io/name": "other"},
    "commonAnnotations": {"owner": "a"},
    "podLabels": {"tier": "b"},
    "podAnnotations": {"note": "b"},
    "priorityClassName": "high",
    "podSecurityContext": {"runAsUser": 1000, "fsGroup": None},
    "securityContext": {"readOnlyRootFilesystem": False},
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    ],
}
SERVING = {
    "database": {"secret": "db"},
    "secretKeys": {"secret": "keys"},
    "trustedProxies": ["10.0.0.0/8"],
    "ingress": {"enabled": True, "hosts": ["a.example"], "tlsSecret": "a", "className": "own"},
    "service": {
        "type": "LoadBalancer",
        "externalTrafficPolicy": "Local",
        "loadBalancerSourceRanges": ["10.0.0.0/8"],
    },
}


def accepted(values):
    """The chart's objects, which the API server has checked."""
    with Namespace() as namespace:
        rendered = helm("template", "own", ROOT / "chart", "-n", namespace.name, values=values)
        namespace.kubectl(
            "apply", "--dry-run=server", "--warnings-as-errors", "--filename=-", input=rendered
        )
    return list(filter(None, yaml.safe_load_all(rendered)))


@pytest.mark.parametrize(
    "form",
    [
        SERVING,
        {"mode": "porch", "ingress": {"enabled": True}},
        {"mode": "fission"},
        {"mode": "openwhisk", "openwhisk": {"backend": "kubernetes"}},
    ],
    ids=lambda each: each.get("mode", "serve"),
)
def test_every_mode_takes_the_values_for_its_pods(form):
    objects = accepted(EVERYWHERE | form)
    for each in objects:
        assert each["metadata"]["labels"]["team"] == each["metadata"]["annotations"]["owner"] == "a"
    pod = server_pod(objects)
    spec, labels = pod["spec"], pod["metadata"]["labels"]
    [container], [spread] = spec["containers"], spec["topologySpreadConstraints"]
    assert (labels["tier"], labels["app.kubernetes.io/name"]) == ("b", "hotplate")
    assert {"note": "b", "prometheus.io/scheme": "https"}.items() < pod["metadata"][
        "annotations"
    ].items()
    assert spread["labelSelector"]["matchLabels"].items() < labels.items()
    assert (spread["topologyKey"], spec["priorityClassName"]) == ("zone", "high")
    assert spec["securityContext"]["runAsUser"] == 1000
    assert "fsGroup" not in spec["securityContext"]
    assert container["securityContext"]["readOnlyRootFilesystem"] is False
    assert {"name": "more", "mountPath": "/more"} in container["volumeMounts"]
    assert container["livenessProbe"]["httpGet"]["scheme"] == "HTTPS"


def test_a_database_comes_from_its_secret_and_needs_no_project():
    rendered = helm("template", ROOT / "chart", values=SERVING | {"image": "i", "replicas": 3})
    [container] = server_pod(filter(None, yaml.safe_load_all(rendered)))["spec"]["containers"]
    sources = {each["name"]: each.get("valueFrom") for each in container["env"]}
    assert sources["HOTPLATE_DATABASE"] == {"secretKeyRef": {"name": "db", "key": "url"}}
    assert sources["HOTPLATE_SECRET_KEYS"] == {"secretKeyRef": {"name": "keys", "key": "keys"}}
    assert "--trusted-proxy=10.0.0.0/8" in container["args"]
    assert not {"--stateless", "/project"} & {*container["args"]}


def test_a_container_that_is_given_only_a_cpu_limit_still_requests_that_limit():
    limited = {"spec": {"containers": [{"name": "function", "resources": {"limits": {"cpu": 1}}}]}}
    assert list(manifests._least_cpu(manifests.sample_pod(), limited)["spec"]) == ["initContainers"]


def test_the_service_monitor_verifies_the_admin_port_s_certificate():
    metrics = {"serviceMonitor": True, "labels": {"release": 1}, "endpoint": {"interval": "5s"}}
    objects = fission_objects(metrics=metrics, tls={"adminSecret": "tls", "caKey": "ca.crt"})
    [monitor] = (each for each in objects if each["kind"] == "ServiceMonitor")
    trust = {
        "ca": {"secret": {"name": "tls", "key": "ca.crt"}},
        "serverName": "own-admin.fission.svc",
    }
    assert monitor["metadata"]["labels"]["release"] == "1"
    assert monitor["spec"]["endpoints"] == [
        {"port": "admin", "scheme": "https", "interval": "5s", "tlsConfig": trust}
    ]


@pytest.mark.parametrize(
    "wrong", [{"replica": 1}, {"tls": {"secrets": "a"}}, {"replicas": "two"}], ids=str
)
def test_a_value_that_the_chart_would_ignore_is_an_error(wrong):
    with pytest.raises(AssertionError, match="schema"):
        helm("template", ROOT / "chart", values=SERVING | {"image": "i"} | wrong)


def test_values_that_a_release_did_not_have_may_be_missing(tmp_path):
    """As with --reuse-values, which takes the defaults of the chart before."""
    chart = shutil.copytree(ROOT / "chart", tmp_path / "chart")
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    (chart / "values.yaml").write_text(json.dumps({key: defaults[key] for key in FIRST_VALUES}))
    for form in ({"project": {"image": "p"}}, {"replicas": 1, "persistence": {"enabled": True}}):
        texts = (helm("template", e, values=form | {"image": "i"}) for e in (chart, ROOT / "chart"))
        first, today = (
            [each for each in yaml.safe_load_all(text) if each and each["kind"] != "Secret"]
            for text in texts
        )
        assert first == today


def test_the_admin_port_answers_to_the_names_of_the_chart_s_service(serve):
    rendered = helm("template", "own", ROOT / "chart", "-n", "a", values=SERVING | {"image": "i"})
    [container] = server_pod(filter(None, yaml.safe_load_all(rendered)))["spec"]["containers"]
    names = [each for each in container["args"] if each.startswith("--admin-name")]
    server = serve({}, *(each.replace("$(POD_NAME)", "own-0") for each in names), path=None)
    for host, status in ("own-admin.a", 200), ("own-0.own-admin.a", 200), ("own-admin.b", 403):
        assert server.admin("/metrics", headers={"Host": f"{host}:8081"}).status == status


@pytest.mark.parametrize(
    "project", [{"configMap": "mine"}, {"image": BUSYBOX_IMAGE}], ids=lambda each: min(each)
)
def test_the_cluster_accepts_the_chart_s_other_forms(project):
    values = {
        "image": PYTHON_IMAGE,
        "project": project,
        "persistence": {"enabled": True},
        "imagePullSecrets": ["login"],
        "settings": {"pod-services": True, "watch": False},
        "podTemplate": {"spec": {"priorityClassName": "low"}},
    }
    objects = {each["kind"]: each for each in accepted(values | {"replicas": 1})}
    assert "Job" in objects
    assert (
        "--pod-services"
        in objects["StatefulSet"]["spec"]["template"]["spec"]["containers"][0]["args"]
    )
    given = yaml.safe_load(objects["ConfigMap"]["data"]["pod-template.yaml"])["spec"]
    assert given == {"imagePullSecrets": [{"name": "login"}], "priorityClassName": "low"}


@pytest.mark.parametrize(("replicas", "lasts"), [(1, True), (1, False), (2, True)])
def test_only_a_single_server_with_a_volume_keeps_state(replicas, lasts):
    values = {"image": "i", "replicas": replicas, "persistence": {"enabled": lasts}}
    with_files = helm("template", ROOT / "chart", values=values | {"project": {"configMap": "c"}})
    assert ("--stateless" not in with_files) == (replicas == 1 and lasts)
    if "--stateless" in with_files:
        with pytest.raises(AssertionError, match="set one of"):
            helm("template", ROOT / "chart", values=values)
    else:
        assert "- /project" not in helm("template", ROOT / "chart", values=values)


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_the_chart_s_server_answers_on_ipv4_and_ipv6(serve):
    rendered = helm("template", ROOT / "chart", values={"image": "i", "project": {"image": "p"}})
    [container] = server_pod(filter(None, yaml.safe_load_all(rendered)))["spec"]["containers"]
    hosts = [each for each in container["args"] if each.startswith(("--host", "--admin-host"))]
    server = serve({"f.py": "def handler(request): return 'up'"}, *hosts)
    for host in ("127.0.0.1", "[::1]"):
        calls, admin = (each.replace("127.0.0.1", host) for each in (server.url, server.admin_url))
        assert server.call("f", url=calls).text == "up"
        assert server.request("/healthz", url=admin).status == 200


def fission_objects(**values):
    values |= {"image": "i", "mode": "fission"}
    rendered = helm("template", "own", ROOT / "chart", "--namespace=fission", values=values)
    return list(filter(None, yaml.safe_load_all(rendered)))


def server_pod(objects):
    servers = (each for each in objects if each["kind"] in ("Deployment", "StatefulSet"))
    return next(servers)["spec"]["template"]


def test_each_of_fission_s_namespaces_gets_rights_a_key_and_a_policy_from_the_release():
    objects = fission_objects(fission={"namespaces": ["a", "b"]})
    for kind, expected in (
        ("Role", "a b"),
        ("RoleBinding", "a b"),
        ("NetworkPolicy", "a a b b"),
        ("Secret", "a b fission"),
    ):
        found = [each["metadata"]["namespace"] for each in objects if each["kind"] == kind]
        assert sorted(found) == expected.split(), kind
    pod = server_pod(objects)
    assert {"--watch-namespace=a", "--watch-namespace=b"} < {*pod["spec"]["containers"][0]["args"]}
    assert pod["metadata"]["labels"]["svc"] == "own"
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == "8081"


@pytest.mark.parametrize(("settings", "lingers"), [({"port": "off"}, False), ({}, True)])
def test_an_executor_alone_stops_lending_once_its_successor_is_ready(settings, lingers):
    [container] = server_pod(fission_objects(settings=settings))["spec"]["containers"]
    assert ("lifecycle" in container) == lingers


def test_with_fission_s_policies_only_the_public_and_admin_ports_are_open_to_all():
    objects = fission_objects(fission={"networkPolicy": True})
    [policy] = (each["spec"] for each in objects if each["metadata"]["name"] == "own-servers")
    labels = server_pod(objects)["metadata"]["labels"]
    assert policy["podSelector"]["matchLabels"].items() <= labels.items()
    is_open = {to["port"]: "from" not in rule for rule in policy["ingress"] for to in rule["ports"]}
    assert is_open == {8080: True, 8081: True, 8887: False, 8889: False}
