import contextlib
import json
import statistics
import subprocess
import time

from support import eventually, get, image, run, unique

VOLUME = [{"name": "www", "mountPath": "/www"}]


def web_pod() -> dict:
    """An init container writes a page to an emptyDir; the main container serves it."""
    base = {"image": image("busybox"), "imagePullPolicy": "IfNotPresent", "volumeMounts": VOLUME}
    return {
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "www", "emptyDir": {}}],
        "initContainers": [
            {**base, "name": "init", "command": ["sh", "-c", "echo hello >/www/index.html"]}
        ],
        "containers": [
            {**base, "name": "web", "command": ["sh", "-c", "echo up; httpd -f -p 80 -h /www"]}
        ],
    }


class Namespace:
    def __enter__(self):
        self.name = unique()
        run("kubectl", "create", "namespace", self.name)
        eventually(lambda: self("get", "serviceaccount/default", "configmap/kube-root-ca.crt"))
        return self

    def __exit__(self, *_):
        run("kubectl", "delete", "namespace", self.name, "--wait=false")

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        return run("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def create(self, version: str, kind: str, name: str, spec: dict) -> None:
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        self("create", "--validate=false", "-f", "-", stdin=json.dumps(body))

    def ready(self, pod: str) -> None:
        self("wait", "--for=condition=Ready", "--timeout=60s", f"pod/{pod}")

    def pods(self, selector: str) -> list[str]:
        return self("get", "pods", "-l", selector, "-o", "name").split()


def check_time_from_creation_to_ready():
    medians = []
    with Namespace() as ns:
        for label, change in (("with", {}), ("without", {"initContainers": []})):
            seconds = []
            for _ in range(5):
                name, began = unique(), time.monotonic()
                ns.create("v1", "Pod", name, web_pod() | change)
                ns.ready(name)
                seconds.append(time.monotonic() - began)
            medians.append(f"{statistics.median(seconds):.2f} s {label} an init container")
    return "median " + ", ".join(medians)


def check_deployment_service_dns_logs_orphaning_and_hpa():
    labels = {"app": "web", "managed": "true"}
    template = {"metadata": {"labels": labels}, "spec": web_pod()}
    with Namespace() as ns:
        spec = {"selector": {"matchLabels": labels}, "template": template}
        ns.create("apps/v1", "Deployment", "web", spec)
        ns("rollout", "status", "deployment/web")
        [pod] = ns.pods("app=web")
        assert eventually(lambda: ns("logs", pod, "-c", "web")) == "up"

        ns("label", "--overwrite", pod, "managed=false")
        eventually(lambda: not ns("get", pod, "-o", "jsonpath={.metadata.ownerReferences}"))
        eventually(lambda: ns.pods("managed=true"))

        spec = {"selector": {"managed": "false"}, "ports": [{"port": 80}]}
        ns.create("v1", "Service", "orphan", spec)
        cluster_ip = ns("get", "service/orphan", "-o", "jsonpath={.spec.clusterIP}")
        pod_ip = ns("get", pod, "-o", "jsonpath={.status.podIP}")
        for host in (pod_ip, cluster_ip, f"orphan.{ns.name}"):
            assert eventually(lambda host=host: get(f"http://{host}/")) == "hello"
        assert ns("exec", pod, "-c", "web", "--", "wget", "-qO-", "http://orphan/") == "hello"

        ns("scale", "deployment/web", "--replicas=3")
        ns("wait", "--for=jsonpath={.status.readyReplicas}=3", "deployment/web")
        ns("autoscale", "deployment/web", "--min=1", "--max=4", "--cpu=50%")


def check_service_account_token_and_rbac():
    script = """
import ssl, urllib.request as r
d = "/var/run/secrets/kubernetes.io/serviceaccount/"
url = f"https://kubernetes.default.svc/api/v1/namespaces/{open(d + 'namespace').read()}/pods"
request = r.Request(url, headers={"Authorization": "Bearer " + open(d + "token").read()})
try:
    print(r.urlopen(request, context=ssl.create_default_context(cafile=d + "ca.crt")).status)
except r.HTTPError as error:
    print(error.code)
"""
    with Namespace() as ns:
        ns("run", "client", "--image", image("python:3.11"), "--", "sleep", "300")
        ns.ready("client")
        call = ("exec", "client", "--", "python3", "-c", script)
        assert ns(*call) == "403"
        ns("create", "role", "reader", "--verb=list", "--resource=pods")
        ns(
            "create",
            "rolebinding",
            "reader",
            "--role=reader",
            f"--serviceaccount={ns.name}:default",
        )
        eventually(lambda: ns(*call) == "200")


def check_memory_limit_reports_oomkilled():
    hog = {
        "name": "hog",
        "image": image("python:3.11"),
        "command": ["python3", "-c", "import time; time.sleep(1); b'x' * 2**27"],
        "resources": {"limits": {"memory": "32Mi", "cpu": "500m"}},
    }
    with Namespace() as ns:
        ns.create("v1", "Pod", "hog", {"restartPolicy": "Never", "containers": [hog]})
        path = "jsonpath={.status.containerStatuses[0].state.terminated.reason}"
        reason = eventually(lambda: ns("get", "pod/hog", "-o", path))
        assert reason == "OOMKilled", reason


def check_custom_resource_is_watched():
    group = f"{unique()}.test"
    resource = f"widgets.{group}"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    with Namespace() as ns, contextlib.ExitStack() as cleanup:
        ns.create("apiextensions.k8s.io/v1", "CustomResourceDefinition", resource, definition)
        cleanup.callback(ns, "delete", "crd", resource)
        path = f"/apis/{group}/v1/namespaces/{ns.name}/widgets"
        version = json.loads(eventually(lambda: ns("get", "--raw", path)))["metadata"]
        path += f"?watch=1&timeoutSeconds=30&resourceVersion={version['resourceVersion']}"
        watch = subprocess.Popen(["kubectl", "get", "--raw", path], stdout=subprocess.PIPE)
        cleanup.enter_context(watch)
        cleanup.callback(watch.terminate)
        ns.create(f"{group}/v1", "Widget", "one", {})
        assert json.loads(watch.stdout.readline())["type"] == "ADDED"


def check_kubelet_reports_pod_usage():
    node = "/api/v1/nodes/lab/proxy"
    with Namespace() as ns:
        ns.create("v1", "Pod", "web", web_pod())
        ns.ready("web")

        def working_set() -> int:
            pods = json.loads(ns("get", "--raw", f"{node}/stats/summary"))["pods"]
            mine = [p for p in pods if p["podRef"]["namespace"] == ns.name]
            return sum(p.get("memory", {}).get("workingSetBytes", 0) for p in mine)

        eventually(working_set)  # zero until the kubelet's next sample
        series = f'container_cpu_usage_seconds_total{{container="web",namespace="{ns.name}"'
        eventually(lambda: series in ns("get", "--raw", f"{node}/metrics/resource"))
