"""Versions and aliases run the code that they name, or none."""

import hashlib

import pytest

from hotplate.fronts.fission.resources import reading, schema, versions
from hotplate.fronts.fission.resources.resource_cache import ResourceCache, Unusable
from hotplate.fronts.fission.resources.schema import Key
from tests.support.fission import (
    PYTHON,
    Fission,
    environment,
    function,
    newdeploy,
    package,
    resource,
    trigger,
)
from tests.support.waiting import eventually


def code(word):
    return f"def main(): return '{word}'"


def digest(word):
    return "sha256:" + hashlib.sha256(code(word).encode()).hexdigest()


def version(number, word, of="f", holds=None, **spec):
    snapshot = function(of, code=word, **spec)["spec"]
    spec = {"functionName": of, "functionGeneration": number, "sequence": number}
    spec |= {"snapshot": snapshot, "packageDigest": digest(holds or word)}
    return resource("FunctionVersion", f"{of}-v{number}", spec=spec)


def alias(name, of="f", **spec):
    return resource("FunctionAlias", name, spec={"functionName": of, **spec})


def pinned(name, **tag):
    return trigger(name, functionref={"type": "name", "name": "f", **tag})


def posted(snapshot):
    """A version as Fission's router posts it."""
    spec, labels = snapshot["spec"], {schema.VERSION_LABEL: snapshot["metadata"]["name"]}
    metadata = {"name": "f", "uid": "u", "generation": spec["functionGeneration"], "labels": labels}
    return {"metadata": metadata | {"namespace": "default"}, "spec": spec["snapshot"]}


LIVE = function("f", code="live") | {"metadata": {"name": "f", "uid": "u", "generation": 9}}
BASE = [
    environment("env", PYTHON, poolsize=0),
    *(package(word, code(word)) for word in ("one", "two", "live")),
    *(LIVE, trigger("f"), function("g", code="live")),
    *(version(1, "one"), version(2, "two"), version(3, "live", holds="one")),
    version(4, "two", strategy=newdeploy(1)),
    version(1, "live", of="g"),
    {"kind": "ArchiveUploadSpec", "name": "a", "include": ["edited.py"]},
    resource("Package", "uploaded", spec={"deployment": {"url": "archive://a"}}),
    version(5, "uploaded"),
]
REFUSED = {
    "gone": {"version": "f-v8"},
    "others": {"version": "g-v1"},
    "unknown": {"alias": "nowhere"},
    "foreign": {"alias": "of-g"},
    "dangling": {"alias": "dangling"},
    "unmatched": {"alias": "unmatched"},
    "half": {"alias": "half"},
    "mistaken": {"version": "prod"},
}
TAGGED = [
    *(pinned("first", version="f-v1"), pinned("prod", alias="prod")),
    *(pinned(name, **tag) for name, tag in REFUSED.items()),
    alias("of-g", "g", version="g-v1"),
    alias("dangling", version="f-v8"),
    alias("unmatched", packageDigest=digest("other")),
    alias("half", version="f-v1", weight=50, secondaryVersion="f-v8"),
    alias("split", version="f-v1", weight=50, secondaryVersion="f-v2"),
    alias("none", version="f-v1", weight=0, secondaryVersion="f-v2"),
    trigger("later", "f", invocationMode="async"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    specs = [*BASE, *TAGGED, alias("prod", version="f-v1")]
    files = {"edited.py": code("edited")}
    with Fission(tmp_path_factory.mktemp("versions"), specs, files=files) as server:
        yield server


def test_a_version_whose_digest_cannot_be_checked_is_refused(server):
    response = server.internal("/fission-function/f:f-v5")
    assert response.status >= 500
    assert "cannot be shown to match the packageDigest of f-v5" in response.text


def test_a_trigger_runs_its_version_and_follows_its_alias(server):
    assert [server.request(path).text for path in ("/f", "/first", "/prod")] == [
        "live",
        "one",
        "one",
    ]
    server.rewrite([*BASE, *TAGGED, alias("prod", version="f-v2")])
    eventually(lambda: server.request("/prod").text == "two")
    assert [server.request(path).text for path in ("/f", "/first")] == ["live", "one"]
    assert "not acted on" not in server.log


@pytest.mark.parametrize("name", REFUSED)
def test_a_reference_that_leads_nowhere_is_not_served(server, name):
    assert server.request(f"/{name}").status == 404
    assert f"the trigger {name} is not served" in server.log


def test_the_internal_port_takes_tags_and_splits_calls_by_weight(server):
    def answers(name, count):
        return {server.internal(f"/fission-function/{name}").text for _ in range(count)}

    assert answers("default/f:f-v1", 1) == {"one"}
    assert answers("f:split", 40) == {"one", "two"}
    assert answers("f:none", 20) == {"two"}
    assert server.internal("/fission-function/f:g-v1").status == 404
    assert "has changed since f-v3" in server.internal("/fission-function/f:f-v3").text


def test_the_executor_runs_the_posted_version_whether_or_not_it_has_heard_of_it(server):
    def answer(function):
        return server.at(server.address_of(function)).text

    assert answer(posted(version(1, "one"))) == "one"
    assert answer(posted(version(7, "two"))) == "two"
    assert not server.sandboxes("f:f-v4")  # whose MinScale counts only once it is in use
    assert answer(posted(version(4, "two", strategy=newdeploy(1)))) == "two"
    assert answer(LIVE) == "live"


def test_an_asynchronous_call_is_refused_and_not_made_at_once(server):
    assert server.request("/later").status == 501
    assert server.request("/f", headers={"X-Fission-Invoke-Mode": "async"}).status == 501


def test_a_version_comes_and_goes_with_either_resource_and_a_digest_means_the_newest():
    def put(document):
        found = reading.read_resource(schema.KINDS[document["kind"]], document, "default", [])
        cache.put(found.key, found)
        return found.key

    cache, by_digest = ResourceCache(), Key("FunctionAlias", "default", "f:d")
    put(alias("d", packageDigest=digest("one")))
    put(version(1, "one"))
    newest = put(version(2, "one"))
    live = put(LIVE)
    assert [key.name for key in cache.resolve(by_digest)] == ["f:f-v2"]
    cache.take_changes()
    cache.put(newest, None)
    assert {by_digest, Key("Function", "default", "f:f-v2")} <= cache.take_changes()
    assert [key.name for key in cache.resolve(by_digest)] == ["f:f-v1"]
    assert "u" not in cache.deleted
    cache.put(live, None)
    with pytest.raises(Unusable, match="there is no Function default/f:f-v1"):
        cache.resolve(by_digest)


def literal(word):
    return schema.Archive(code(word).encode())


def image(word):
    return schema.Archive(oci=schema.OciArchive("code", digest(word)))


@pytest.mark.parametrize(
    ("deployment", "source", "has_changed"),
    [
        (literal("one"), schema.Archive(), False),
        (literal("two"), schema.Archive(), True),
        pytest.param(literal("two"), literal("source"), False, id="a copy that was built again"),
        (image("one"), literal("source"), False),
        pytest.param(image("two"), literal("source"), True, id="the builder pushed a newer image"),
        pytest.param(image("two"), literal("one"), False, id="published before it was built"),
    ],
)
def test_a_version_knows_a_package_that_holds_other_code(deployment, source, has_changed):
    held = schema.Package(schema.Metadata("p"), spec=schema.PackageSpec(deployment, source))
    assert versions.has_changed(held, digest("one")) is has_changed


def test_only_a_digest_that_fetching_checks_is_believed():
    claimed = schema.Checksum(type="sha256", sum=digest("one").removeprefix("sha256:"))
    archives = [
        (literal("one"), True),
        (image("one"), True),
        (schema.Archive(url="http://a.test/", checksum=claimed), True),
        (schema.Archive(url="http://a.test/"), False),
        (schema.Archive(oci=schema.OciArchive("code")), False),
        (schema.Archive(b"other", checksum=claimed), False),
        (schema.Archive(upload=schema.ArchiveFiles(), checksum=claimed), False),
    ]
    assert [(each, versions.is_verified(each, digest("one"))) for each, _ in archives] == archives
