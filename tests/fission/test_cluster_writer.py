"""Writes to resources that Fission's own controllers write to as well."""

import copy
from types import SimpleNamespace

import pytest

from hotplate.clients.kubernetes.api import Conflict
from hotplate.fronts.fission.cluster_writer import ClusterWriter
from hotplate.fronts.fission.resources.schema import Function, Metadata, function_key

KEY = function_key("f")
OURS, THEIRS = "fission.io/function-cleanup", "example.test/backup"


class Source:
    """A watch that is one version behind its API server."""

    def __init__(self, seen, stored):
        self.api, self._seen, self.stored = self, seen, stored

    def item(self, _):
        return self._seen

    async def get(self, *_):
        return copy.deepcopy(self.stored)

    async def patch(self, _, __, patch):
        version = self.stored["metadata"]["resourceVersion"]
        if patch.get("metadata", {}).get("resourceVersion", version) != version:
            raise Conflict(409, "it has changed")
        for part, changes in patch.items():
            self.stored.setdefault(part, {}).update(changes)


def item(version, uid="u", conditions=(), **metadata):
    metadata |= {"uid": uid, "generation": 1, "resourceVersion": version}
    return {"metadata": metadata, "status": {"conditions": list(conditions)}}


def writer_for(source):
    return ClusterWriter({"default": source}, SimpleNamespace(targets={}), None)


async def test_a_condition_that_another_has_just_written_is_kept():
    theirs = {"type": "PackageReady", "status": "True"}
    source = Source(item("1"), item("2", conditions=[theirs]))
    await writer_for(source)._set_conditions(KEY, {"Ready": (True, "Available", "")})
    kept, ours = source.stored["status"]["conditions"]
    assert (kept, ours["type"]) == (theirs, "Ready")


@pytest.mark.parametrize(
    ("is_deleted", "uid", "left"),
    [(True, "u", [THEIRS]), (False, "u", [OURS, THEIRS]), (True, "a namesake", [OURS, THEIRS])],
)
async def test_a_deleted_function_loses_the_executor_s_finalizer_alone(is_deleted, uid, left):
    deleted = {"deletionTimestamp": "2020-01-01T00:00:00Z"} if is_deleted else {}
    seen = item("1", finalizers=[OURS], **deleted)
    source = Source(seen, item("2", uid, finalizers=[OURS, THEIRS], **deleted))
    writer = writer_for(source)
    writer.changed({KEY})
    await writer._queue.join()
    await writer.close()
    assert source.stored["metadata"]["finalizers"] == left


@pytest.mark.parametrize(
    ("generation", "has_pods", "is_taken"), [(1, False, False), (1, True, True), (2, False, True)]
)
async def test_fission_s_service_is_left_until_we_have_a_pod_or_its_pods_are_stale(
    generation, has_pods, is_taken
):
    theirs = {"functionUid": "u", "fission.io/function-generation": "1"}
    source = Source(
        None, item("1") | {"spec": {"selector": theirs | {"fission.io/served": "true"}}}
    )
    function = Function(Metadata("f", "default", "u", generation))
    await writer_for(source)._reconcile_service(function, "r", has_pods=has_pods)
    assert ("hotplate.dev/revision" in source.stored["spec"]["selector"]) == is_taken
