"""What Fission's pods are given, where a cluster that also runs Fission would notice."""

import json

from hotplate.fronts.fission.functions import pod_options
from hotplate.fronts.fission.functions.overlays import pod_of_environment
from hotplate.fronts.fission.resources import reading, schema
from tests.support.fission import environment


def pool(runtime=(), **metadata):
    document = environment("env", "image", runtime)
    document["metadata"] |= metadata
    read = reading.read_resource(schema.Environment, document, "default", [])
    return pod_options.for_pool(read, pod_of_environment(read), schema.Resources())


def test_fission_s_executor_cannot_tell_which_of_its_pools_ours_would_be():
    labels = dict(pool(uid="u", resourceVersion="7").labels)
    assert (labels["environmentName"], labels.get("environmentUid")) == ("env", None)


def test_a_podspec_cannot_turn_the_account_s_token_on():
    spec = json.loads(pool({"podspec": {"automountServiceAccountToken": True}}).pod)["spec"]
    assert "automountServiceAccountToken" not in spec


def test_annotations_follow_the_container_to_its_name():
    profile, default = "container.apparmor.security.beta.kubernetes.io", "kubectl.kubernetes.io"
    given = {f"{profile}/{name}": name for name in ("env", "fetcher", "side")}
    assert dict(pool(annotations=given | {f"{default}/default-container": "env"}).annotations) == {
        f"{profile}/function": "env",
        f"{profile}/side": "side",
        f"{default}/default-container": "function",
    }
