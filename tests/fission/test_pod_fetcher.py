"""What a pod's init container makes of a package."""

import base64
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from hotplate.fronts.fission.packages import pod_fetcher
from hotplate.fronts.fission.signatures import service_key
from tests.support.fission import zipped
from tests.support.storage import Storage

ZIP = zipped({"main.py": "code"})


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setattr(pod_fetcher, "_RETRY_DELAYS", (0,))

    def fetch(literal=b"", keep=False, limits=(), into=None, **more):
        target = Path(into or tempfile.mkdtemp(dir=tmp_path), "code")
        encoded = base64.b64encode(literal).decode()
        pod_fetcher.fetch(pod_fetcher.PodFetch("p", target, keep, dict(limits), encoded, **more))
        assert os.listdir(target.parent) == ["code"]
        return target

    return fetch


@pytest.fixture
def storage():
    with Storage("127.0.0.1", ZIP, master="m") as storage:
        yield storage


def test_a_zip_is_unpacked_unless_it_is_kept(fetch):
    assert os.access(fetch(b"#!/bin/sh"), os.X_OK)
    assert fetch(ZIP, keep=True).read_bytes() == ZIP
    assert os.listdir(fetch(ZIP)) == ["main.py"]
    with pytest.raises(ValueError, match="outside its folder"):
        fetch(zipped({"../main.py": ""}))


def test_a_second_run_leaves_a_whole_package_alone_and_redoes_a_partial_one(fetch, tmp_path):
    with pytest.raises(ValueError, match="of the same name"):
        fetch(zipped({"old.py": "", "a": "", "a/b": ""}), into=tmp_path)
    (fetch(ZIP, into=tmp_path) / "__pycache__").mkdir()  # which a pod's fetcher may not remove
    assert sorted(os.listdir(fetch(ZIP, into=tmp_path))) == ["__pycache__", "main.py"]


def test_a_registry_that_is_down_is_an_error_that_the_pod_reports(fetch):
    with pytest.raises(OSError, match=r"cannot reach 127\.0\.0\.1:1"):
        fetch(image="127.0.0.1:1/p:1")


def test_a_signature_goes_to_the_storage_service_alone(fetch, storage):
    key, url = service_key(b"m", "storagesvc").hex(), f"{storage.url}/v1/archive?id=%2Fmoved"
    assert (fetch(url=url, key=key) / "main.py").read_text() == "code"
    assert storage.signed_paths == ["/v1/archive?id=%2Fmoved"]
    with pytest.raises(OSError, match="401"):
        fetch(url=url)


def test_a_download_that_is_wrong_too_large_or_cut_off_is_refused(fetch, storage):
    with pytest.raises(ValueError, match="its checksum is"):
        fetch(url=storage.url, sha256="00")
    with pytest.raises(ValueError, match="its archive is over"):
        fetch(url=storage.url, limits={"archive_size": 10})
    storage.missing_bytes, storage.downloads = 1, 0
    with pytest.raises(OSError, match="cut off"):
        fetch(url=storage.url)
    assert storage.downloads == 2


def test_the_fetcher_imports_little_since_every_new_pod_waits_for_it():
    code = f"import sys, {pod_fetcher.__name__}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "asyncio", "hotplate.model.function"} & set(modules)
