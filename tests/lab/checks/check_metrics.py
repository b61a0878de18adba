import json

from check_kubernetes import Namespace
from support import eventually, image


def check_a_busy_pod_is_seen_to_use_its_cpu_limit():
    busy = {
        "name": "busy",
        "image": image("busybox"),
        "command": ["timeout", "120", "sh", "-c", "while :; do :; done"],
        "resources": {"limits": {"cpu": "50m"}},
    }
    with Namespace() as ns:
        ns.create("v1", "Pod", "busy", {"terminationGracePeriodSeconds": 0, "containers": [busy]})
        path = f"/apis/metrics.k8s.io/v1beta1/namespaces/{ns.name}/pods/busy"
        eventually(lambda: json.loads(ns("get", "--raw", path))["containers"], 90)
        _, cpu, _ = ns("top", "pod", "busy", "--no-headers").split()
        assert 10 <= int(cpu.removesuffix("m")) <= 70, cpu
    return f"{cpu} of 50m"
