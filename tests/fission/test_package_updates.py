"""A Function's change and its Package's are watched apart, and may arrive in either order."""

from types import SimpleNamespace

import pytest

from hotplate.fronts.fission.packages import pins
from hotplate.fronts.fission.resources import reading, schema
from tests.support.fission import function, newdeploy, package


def at(version, generation=1, stamp="", **more):
    document = function("f", **more)
    document["metadata"] |= {"resourceVersion": str(version), "generation": generation}
    document["spec"]["package"]["packageref"]["resourceversion"] = stamp
    return reading.read_resource(schema.Function, document, "default", [])


def holding(word, version):
    document = package("f", word)
    document["metadata"]["resourceVersion"] = str(version)
    return reading.read_resource(schema.Package, document, "default", [])


@pytest.mark.parametrize(
    ("events", "runs"),
    [
        pytest.param([holding("b", 20)], "a", id="the package alone"),
        pytest.param([holding("b", 20), at(21, 1, "10")], "a", id="then the function's status"),
        pytest.param([holding("b", 20), at(21, 2, "20")], "b", id="in order"),
        pytest.param([at(21, 2, "20"), holding("b", 20)], "b", id="the function overtakes"),
        pytest.param([at(21, 2), holding("b", 20)], "b", id="it overtakes with no stamp"),
        pytest.param([at(20, 2, "x"), holding("b", 21)], "b", id="the function is written first"),
        pytest.param([holding("b", 10)], "b", id="a new function overtakes"),
        pytest.param([at(21, 2), 60, holding("b", 30)], "a", id="long after an edit"),
        pytest.param([at(21, 2, "20"), 60, holding("b", 20)], "b", id="long after its stamp"),
        pytest.param([at(21, 2, "999"), 60, holding("b", 30)], "a", id="another cluster's stamp"),
        pytest.param([at(21, 2, strategy=newdeploy(1)), 60, holding("b", 30)], "b", id="newdeploy"),
        pytest.param(
            [at(21, 2, "20"), at(31, 3, "30"), holding("b", 20), holding("c", 30)],
            "c",
            id="two updates overtake",
        ),
        pytest.param(
            [at(21, 2, "20"), holding("b", 20), holding("c", 30)], "b", id="then the package alone"
        ),
    ],
)
def test_running_sandboxes_get_the_package_that_their_function_was_updated_for(
    events, runs, monkeypatch
):
    """An event that is a number is a pause of that many seconds."""
    table, owner, latest, now = pins.PackagePins(), at(11, 1, "10"), holding("a", 5), 0
    monkeypatch.setattr(pins, "time", SimpleNamespace(monotonic=lambda: now))
    table.note(owner, latest)
    for event in events:
        now += event if isinstance(event, int) else 0
        owner = event if isinstance(event, schema.Function) else owner
        latest = event if isinstance(event, schema.Package) else latest
        table.note(owner, chosen := table.held(owner, latest) or latest)
    assert chosen.spec.deployment.literal == runs.encode()
