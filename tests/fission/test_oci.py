"""Packages that are OCI images."""

import base64
import gzip
import io
import json
import os
import tarfile

import pytest

from hotplate.fronts.fission.functions import standalone
from hotplate.fronts.fission.packages import oci
from hotplate.fronts.fission.packages.fetcher import FetchRequest
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.settings import FissionSettings
from hotplate.model.function import Environment
from hotplate.model.limits import Limits
from tests.support.fission import PYTHON, environment, function, resource, with_triggers
from tests.support.images import Repository
from tests.support.services import CONTAINER_BACKENDS, needs

LIMITS = Limits(source_size=1000, source_files=10)


def layer(files, kind=tarfile.REGTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.type = len(text), kind
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def unpacked(folder, *layers, sub_path=""):
    files = [folder / str(number) for number in range(len(layers))]
    for file, content in zip(files, layers, strict=True):
        file.write_bytes(content)
    oci.unpack(files, sub_path, top := folder / "top", LIMITS)
    return {
        str(each.relative_to(top)): each.read_text() for each in top.rglob("*") if each.is_file()
    }


def test_later_layers_replace_and_remove_and_only_the_sub_path_counts(tmp_path):
    old = dict.fromkeys(("kept", "new", "gone", "tree/a", "emptied/a", "file/a"), "old")
    new = dict.fromkeys(("new", ".wh.gone", ".wh.tree", "emptied/b", "emptied/.wh..wh..opq"), "new")
    layers = (
        layer({"bin/sh": ""}, tarfile.SYMTYPE),
        gzip.compress(layer({f"./app/{name}": text for name, text in old.items()})),
        layer({f"app/{name}": text for name, text in (new | {"file": "new"}).items()}),
        layer({"application/large": "x" * 2000}),
    )
    expected = {"kept": "old", "new": "new", "emptied/b": "new", "file": "new"}
    assert unpacked(tmp_path, *layers, sub_path="/app/") == expected


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (layer({"../out": "x"}), "outside its folder"),
        (layer({"/out": "x"}), "outside its folder"),
        (layer({"a": ""}, tarfile.SYMTYPE), "is a link"),
        (layer({"a": ""}, tarfile.LNKTYPE), "is a link"),
        (layer({"a": "x" * 1001}), "it has over"),
        (layer({"a/" * 10 + "b": ""}), "it has over"),
        (layer({"a": "", "a/b": ""}), "of the same name"),
        (gzip.compress(layer({"a" * 2**21: ""})), "header is too large"),
        (gzip.compress(layer({"a": "x"}))[:30], "not a tar"),
        (b"words", "not a tar"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_layer_is_refused(tmp_path, content, problem):
    with pytest.raises(ValueError, match=problem):
        unpacked(tmp_path, content)
    assert sorted(os.listdir(tmp_path)) == ["0", "top"]


@pytest.mark.parametrize(
    ("archive", "problem"),
    [
        (schema.Archive(oci=schema.OciArchive("127.0.0.1:1/p", "md5:0")), "is not the digest"),
        (schema.Archive(url="ftp://127.0.0.1:1/p"), "must begin with http"),
    ],
)
def test_what_no_pod_could_fetch_is_refused_without_waiting_for_other_downloads(archive, problem):
    """While a function waits it is not defined, and its Deployment would be deleted."""
    request = FetchRequest("p", archive, "", "code", False, None, ())
    with pytest.raises(Unusable, match=problem):
        standalone.of(schema.FunctionSpec(), request, Environment("env"), FissionSettings(1))


@needs(*CONTAINER_BACKENDS)
def test_a_function_runs_from_a_private_registry_by_tag_or_digest_or_says_why_not(fission):
    def code(word):
        return {"app/main.py": f"def main(): return '{word}'".encode()}

    def served(name, **more):
        own = {"image": f"{images.name}:1", "subPath": "app", "imagePullSecrets": secrets} | more
        package = resource("Package", name, spec={"deployment": {"type": "oci", "oci": own}})
        return package, function(name, entry="main.main")

    images, secrets = Repository("fission-package", private=True), [{"name": "no"}, {"name": "s"}]
    first = images.push("1", code("first"))["digest"]
    images.push("1", code("second") | {"padding": os.urandom(2**20)})
    images.push("large", {"padding": os.urandom(2**22)})
    config = json.dumps({"auths": {images.host: {"auth": images.auth}}})
    specs = with_triggers(
        environment("env", PYTHON, poolsize=0),
        resource(
            "Secret", "s", data={".dockerconfigjson": base64.b64encode(config.encode()).decode()}
        ),
        *served("tag"),
        *served("pinned", digest=first),
        *served("wrong", digest="sha256:" + "0" * 64),
        *served("locked", imagePullSecrets=[]),
        *served("large", image=f"{images.name}:large"),
    )
    server = fission(specs, "--max-archive-size", "2Mi")
    assert [server.request(path).text for path in ("/tag", "/pinned")] == ["second", "first"]
    for name, cause in {"wrong": "does not have", "locked": "refused", "large": "has over"}.items():
        response = server.request(f"/{name}")
        assert (response.status >= 500, cause in response.text) == (True, True), response.text
