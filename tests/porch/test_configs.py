import json

import pytest

from hotplate.fronts.porch import versions
from hotplate.fronts.porch.configs import Configs, PodConfig
from hotplate.fronts.porch.names import ImageRef
from hotplate.model.errors import SetupError
from tests.support.files import write_files

TAGS = [
    "v0.0.3",
    "v0.1.0",
    "0.1.7",
    "v0.2.0-rc.2",
    "v0.2.0-rc.10",
    "v1",
    "v1.2.3",
    "v1.9.0",
    "v2.0.0",
    "latest",
    "v3.0.0-git-a",
]


@pytest.mark.parametrize(
    ("constraint", "tag"),
    [
        ("*", "v2.0.0"),
        ("~0.1", "0.1.7"),
        ("~1", "v1.9.0"),
        ("^0.0.3", "v0.0.3"),
        ("^0.1.0", "0.1.7"),
        ("^1.2", "v1.9.0"),
        ("1.2.x", "v1.2.3"),
        (">= v0.1, <1", "0.1.7"),
        ("<=1.2", "v1.2.3"),
        (">1", "v2.0.0"),
        (">=1 !=2.0.0", "v1.9.0"),
        ("0.1 - 1.2", "v1.2.3"),
        ("<0.1 || 1.2", "v1.2.3"),
        (">=0.2.0-0, <0.3.0-0", "v0.2.0-rc.10"),
        (">2.0.0-0 >2", None),
    ],
)
def test_a_constraint_picks_the_highest_tag_as_it_is_spelled(constraint, tag):
    assert versions.is_constraint(constraint)
    assert versions.highest(constraint, TAGS) == tag


@pytest.mark.parametrize("text", ["v1.2.3", "1.2.3-rc.1", "latest", "", ">", "1 ||", "x" * 9999])
def test_an_exact_version_and_other_text_are_tags(text):
    assert not versions.is_constraint(text)


def test_the_older_files_are_read_in_both_forms(tmp_path, caplog):
    files = {
        "exec": "functions:\r\n- {function: a, images: [r.example/f:v1.0.0]}\r\n- {function: b, images: [r.example/f:v1.0.0, r.example/f:v1.1.0]}".encode(
            "utf-16"
        ),
        "list": "[{name: r.example/f:1, timeToLive: 1h, maxWaitlistLength: 3, resources: {limits: {cpu: 1}}}]",
        "map": "r.example/g:1: 90s",
        "bad": "- a",
    }
    configs, folder = Configs("p"), write_files(tmp_path, files)
    configs.read_binaries(folder / "exec")
    assert [
        configs.binary_for(ImageRef.parse("r.example/f", "p", tag))
        for tag in ("v1.0.0", "^1", "^2")
    ] == ["a", "b", None]
    configs.read_pod_cache(folder / "list")
    assert configs.pod_for(ImageRef.parse("r.example/f:1", "p")) == PodConfig(
        3600, 0, 3, {"container": {"resources": {"limits": {"cpu": 1}}}}
    )
    for name in ("map", "bad"):
        configs.read_pod_cache(folder / name)
    assert (configs.to_warm_up(), "bad is ignored" in caplog.text) == (["r.example/g:1"], True)


def test_a_config_is_ignored_while_another_has_its_image_as_a_name():
    configs, wanted = Configs("p/"), ImageRef.parse("f:1", "p")
    assert (
        configs.put("alias", {"image": "f", "binaryExecutor": {"tags": ["1"], "path": "x"}}) == ""
    )
    assert configs.binary_for(wanted) == "x"
    configs.put("f", {"image": "f", "podExecutor": {"tags": ["2"], "timeToLive": "-1s"}})
    assert (configs.binary_for(wanted), configs.to_warm_up(), configs.pod_for(wanted)) == (
        None,
        ["p/f:2"],
        PodConfig(),
    )
    assert "at least one executor" in configs.put("f", {"image": "f"})
    configs.put("alias", None)
    assert configs.binary_for(wanted) is None


@pytest.mark.parametrize(
    ("entry", "tag", "found"),
    [
        ("0.4.x", "v0.4.2", True),
        ("v0.4.x", "v0.4.2", True),
        ("v0.4.x", "v0.5.0", False),
        ("v0.4", "v0.4.2", False),
        ("~0.4.1", "~0.4.6", True),
        ("~0.4.1", ">0.4.6, !=0.4.7", True),
        (">0.4", "<1", True),
        ("<2", "<1", True),
        ("~0.4.1", "<0.4.1 || >0.4", False),
    ],
)
def test_an_entry_among_tags_may_be_a_range(entry, tag, found):
    assert ImageRef.parse("f", "p", tag).is_among([entry]) is found


def test_a_range_is_not_warmed_up():
    configs = Configs("p")
    configs.put("f", {"image": "f", "podExecutor": {"tags": ["0.4.x"]}})
    assert configs.to_warm_up() == []


@pytest.mark.parametrize(
    "overrides",
    [
        {"container": [{"env": []}]},
        {"initContainer": {"resources": ["a"]}},
        {"container": {"env": ["a"]}},
        {"securityContext": "a"},
    ],
)
def test_overrides_of_the_wrong_shape_are_a_problem(overrides):
    spec = {"image": "f", "podExecutor": {"templateOverrides": overrides}}
    assert f"templateOverrides.{next(iter(overrides))}" in Configs("p").put("f", spec)


NAMED = "kind: FunctionConfig\nmetadata: {name: f}\n"


def read(folder, how, text):
    configs = Configs("p")
    getattr(configs, f"read_{how}")(write_files(folder, {"file": text}) / "file")
    return configs


def test_a_list_of_function_configs_is_read(tmp_path, caplog):
    spec = {
        "image": "f",
        "goExecutor": {"id": "😀"},
        "prefixes": None,
        "podExecutor": {"tags": ["1"]},
    }
    item = {"kind": "FunctionConfig", "metadata": {"name": "f"}, "spec": spec}
    configs = read(tmp_path, "resources", json.dumps({"kind": "List", "items": [item]}))
    assert (configs.to_warm_up(), caplog.text) == (["p/f:1"], "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{NAMED}spec:", "the spec of f is not valid"),
        ("kind: FunctionConfig", "document 1 needs a metadata.name"),
        ("kind: FunctionConfig\nmetadata: a", "needs a metadata.name"),
        ("kind: List\nitems: [a]", "item 1 is not an object"),
        ("&a [*a]", "too many values"),
        ("a: b: c", "not allowed here at line 1, column 5$"),
    ],
)
def test_a_function_config_that_cannot_work_is_an_error(tmp_path, text, cause):
    with pytest.raises(SetupError, match=cause):
        read(tmp_path, "resources", text)


@pytest.mark.parametrize(
    ("how", "text", "warning"),
    [
        ("resources", "", "has no FunctionConfig"),
        ("resources", "kind: Functionconfig", "its kind is Functionconfig"),
        ("resources", NAMED + "spec: {image: f, prefix: [a], podExecutor: {}}", "key prefix,"),
        ("resources", NAMED + "spec: {image: f, podExecutor: {ttl: 1s}}", "key podExecutor.ttl,"),
        ("binaries", "functions: [{function: a, image: b}]", "key functions[0].image,"),
        ("pod_cache", "[{name: a, timetolive: 1s}]", "key [0].timetolive,"),
    ],
)
def test_what_has_no_effect_gets_a_warning(tmp_path, caplog, how, text, warning):
    read(tmp_path, how, text)
    assert warning in caplog.text


@pytest.mark.parametrize("value", ['""', "0", "", "-1"])
def test_an_empty_setting_of_a_pod_takes_the_flag(tmp_path, value):
    listed = f"- name: f:1\n  timeToLive: {value}\n  maxWaitlistLength: {value.replace('-1', '0')}"
    for text in (listed, f"f:1: {value}"):
        configs = read(tmp_path, "pod_cache", text)
        assert configs.to_warm_up() == ["p/f:1"]
        assert configs.pod_for(ImageRef.parse("f:1", "p")) == PodConfig()
