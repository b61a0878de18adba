import pytest

from hotplate.fronts.porch import versions
from hotplate.fronts.porch.configs import Configs, PodConfig
from hotplate.fronts.porch.names import Wanted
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
        configs.binary_for(Wanted.parse("r.example/f", "p", tag)) for tag in ("v1.0.0", "^1", "^2")
    ] == ["a", "b", None]
    configs.read_pod_cache(folder / "list")
    assert configs.pod_for(Wanted.parse("r.example/f:1", "p")) == PodConfig(
        3600, 0, 3, {"container": {"resources": {"limits": {"cpu": 1}}}}
    )
    for name in ("map", "bad"):
        configs.read_pod_cache(folder / name)
    assert (configs.to_warm_up(), "bad is ignored" in caplog.text) == (["r.example/g:1"], True)


def test_a_config_is_ignored_while_another_has_its_image_as_a_name():
    configs, wanted = Configs("p/"), Wanted.parse("f:1", "p")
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
