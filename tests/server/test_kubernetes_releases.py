"""Releases and restarts of servers that share a cluster and nothing else."""

import json

from hotplate.model.release_history import Served
from tests.server.test_kubernetes import CODE, NO_POOL, namespace, pod_serving, replica, stop
from tests.server.test_release_gate import problems, readiness, ready, refusal, warm
from tests.support.files import write_files
from tests.support.services import needs
from tests.support.waiting import eventually

__all__ = ["namespace", "replica"]

pytestmark = needs("kubernetes")

FLAG = "--require-functions"
BAD = f"import no_such_module\n{CODE}"
CONFIG = f"{NO_POOL}functions: {{f: {{}}}}"


def recorded(namespace):
    [entry] = namespace.get("configmap", "hotplate-served")["data"].values()
    return Served(*json.loads(entry)["functions"]["f"])


def test_the_good_pod_serves_on_after_a_bad_edit_and_a_restart_that_loses_the_state(
    replica, namespace
):
    first = replica(CONFIG, FLAG, "--watch")
    pod = pod_serving(ready(first))
    write_files(first.project, {"f.py": BAD})
    eventually(lambda: problems(first))
    eventually(lambda: (served := recorded(namespace)).wanted != served.revision)
    second = ready(replica(CONFIG, FLAG, code=BAD))
    assert pod_serving(second) == pod
    stop(first)
    stop(second)
    third = ready(replica(CONFIG, FLAG, "--watch", code=BAD))
    assert "no_such_module" in problems(third)["f"]
    write_files(third.project, {"f.py": f"import no_such_module_either\n{CODE}"})
    eventually(lambda: "no_such_module_either" in problems(third).get("f", ""))
    assert pod_serving(third) == pod
    namespace.kubectl("delete", "pod", pod, "--now", "--wait=false")
    eventually(lambda: "has no pod of revision" in third.log)
    eventually(lambda: "no_such_module" in third.call("f").text)
    assert not readiness(third)


def test_a_release_is_as_warm_as_the_last_and_a_bad_one_waits_while_another_server_is_up(replica):
    config = f"{NO_POOL}functions: {{f: {{}}, cold: {{handler: f.py}}}}"
    old = replica(config)  # which keeps no history, as one of an earlier release
    pod_serving(old)
    new = ready(replica(config, FLAG, code=f"{CODE}# changed"))
    assert (warm(new, "f"), warm(new, "cold")) == (1, 0)
    stop(old)
    bad = replica(config, FLAG, code=BAD)
    eventually(lambda: refusal(bad).count("no_such_module") == 2)
    stop(new)
    assert ready(bad).call("f").status == 200
    assert bad.call("cold").status == 502


def test_schedules_wait_for_another_server_and_not_for_one_that_has_stopped(replica):
    other = replica("environments: {python: {pool_size: 1}}", "--stateless")
    pod_serving(other)
    server = replica(f"{NO_POOL}functions: {{f: {{schedule: '* * * * *'}}}}")
    assert "schedules begin once it has gone" in server.log
    stop(other)
    eventually(lambda: "schedules no longer wait" in server.log)
    assert server.call("f", headers={"Prefer": "respond-async"}).status == 202
