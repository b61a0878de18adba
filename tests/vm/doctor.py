import json

from tests.support.server import HOTPLATE, hotplate

LIMITS = ("memory limits", "CPU limits", "process limits")


def isolation(*launcher):
    """What `hotplate doctor` finds, by name, when `launcher` starts it."""
    report = hotplate("doctor", "--json", command=(*launcher, *HOTPLATE))
    assert report.returncode == 0, report.err
    return by_name(json.loads(report.out)["isolation"])


def by_name(protections):
    return {each["name"]: each for each in protections}


def assert_has_cgroups(found):
    assert [(found[name]["active"], found[name]["detail"]) for name in LIMITS] == [
        (True, "cgroup v2")
    ] * len(LIMITS)


def assert_lacks_cgroups(found, why):
    assert why in found["memory limits"]["detail"]
    for name in LIMITS:
        assert not found[name]["active"]
        assert "Delegate=yes" in found[name]["remedy"]
