"""Volumes, mounts and writable folders in pods."""

import contextlib
import os

import pytest

from hotplate.backends.kubernetes.volumes import claim_name
from hotplate.model.mounts import Volume
from tests.support.files import write_files
from tests.support.kubernetes import Namespace, kubectl
from tests.support.server import Server
from tests.support.services import needs
from tests.support.volumes import PROBE, ask, provide_storage
from tests.support.waiting import eventually

pytestmark = needs("kubernetes")

CONFIG = """
    volumes:
      data: {}
      shared: {claim: shared}
      published: {claim: shared, read_only: true}
      near: {path: kept}
      missing: {claim: missing}
    environments: {python: {pool_size: 0}, pooled: {pool_size: 1}}
    functions:
      site:
        handler: f.py
        environment: pooled
        mounts: {db.sqlite3: data/db/site.db, media/: data/media/}
        writable: [logs]
      other: {handler: f.py, environment: pooled, mounts: {/srv/db/twin.db: data/db/site.db}}
      keeper: {handler: f.py, mounts: {/all/: shared, /read/: published, a.txt: published/a.txt}}
      victim: {handler: f.py, mounts: {in/: shared/planted/}}
      near: {handler: f.py, mounts: {a/: near}}
      missing: {handler: f.py, mounts: {a/: missing}}
"""
FILES = {"f.py": PROBE, "db.sqlite3": "the source's", "media/a": "", "logs/old.log": "old"}
NAMED = claim_name("hotplate", Volume("data"))


@pytest.fixture
def namespace(tmp_path):
    """It has storage for the named volume, and a claim called `shared`."""
    with contextlib.ExitStack() as stack:
        made = Namespace()
        names = []
        stack.callback(lambda: kubectl("delete", "pv", *names, "--wait=false"))
        stack.enter_context(made)
        for folder, claim in (("named", NAMED), ("shared", "shared")):
            write_files(tmp_path / folder, {"a.txt": "there"})
            os.chown(tmp_path / folder, 65534, 65534)  # fsGroup does not apply to a hostPath
            names.append(provide_storage(made, tmp_path / folder, claim))
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
        made.apply({"kind": "PersistentVolumeClaim", "metadata": {"name": "shared"}, "spec": spec})
        yield made


def test_named_volumes_and_claims(namespace, tmp_path):
    def start():
        files = FILES | {"hotplate.yaml": CONFIG}
        return Server(tmp_path, files, *namespace.flags, backend="kubernetes")

    with start() as server:
        eventually(lambda: [each["state"] for each in server.api("sandboxes")] == ["generic"] * 2)
        first = server.call(
            "site", "sql('db.sqlite3', 'pragma journal_mode=wal', 'create table a (b)')"
        )
        assert server.record(first.id)["start"] == "pool"
        assert ask(server, "other", "sql('/srv/db/twin.db', 'insert into a values (7)')") == []
        ask(server, "site", "write('media/upload.txt', 'kept')")
        assert ask(server, "site", "os.listdir('media')") == ["upload.txt"]
        assert ask(server, "other", "find('upload.txt') + find('a.txt')") == []
        assert ask(server, "site", "write('logs/new') or read('logs/old.log')") == "old"
        assert ask(server, "keeper", "write('/all/b', read('a.txt')) or read('/read/b')") == "there"
        assert ask(server, "keeper", "write('/read/b')") == "OSError"
        ask(server, "keeper", "os.symlink('/etc', '/all/planted')")
        assert "leaves its volume by a symbolic link" in server.call("victim").text
        assert "is in the project, which pods cannot see" in server.call("near").text
        assert 'persistentvolumeclaim \\"missing\\" not found' in server.call("missing").text
        assert f"the volume data is kept in the claim {NAMED}" in server.log
    assert "ownerReferences" not in namespace.get("pvc", NAMED)["metadata"]
    namespace.kubectl("delete", "deployments,pods", "--all", "--now")
    with start() as server:
        assert ask(server, "site", "sql('db.sqlite3', 'select b from a')") == [[7]]
        assert ask(server, "site", "read('media/upload.txt')") == "kept"


def test_a_nodes_folder(tmp_path):
    host = write_files(tmp_path / "host", {"a.txt": "on the node"})
    config = f"""
        volumes: {{models: {{path: {host}, read_only: true}}}}
        environments: {{python: {{pool_size: 0}}}}
        functions: {{f: {{mounts: {{/models/: models}}}}}}
    """
    with Namespace() as namespace:
        files = {"f.py": PROBE, "hotplate.yaml": config}
        with Server(tmp_path, files, *namespace.flags, backend="kubernetes") as server:
            assert "hostPath" in server.call("f", "0").text  # by Pod Security
            label = "pod-security.kubernetes.io/enforce=privileged"
            kubectl("label", "namespace", namespace.name, label, "--overwrite")
            eventually(lambda: server.call("f", "0").status == 200)
            assert ask(server, "f", "read('/models/a.txt')") == "on the node"
            assert ask(server, "f", "write('/models/a.txt')") == "OSError"
