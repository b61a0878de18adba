import pytest

from tests.released import goldens, python_api
from tests.released.parts import PARTS
from tests.support.marks import needs_program
from tests.support.services import needs

_MARKS = {
    "chart-objects": needs_program("helm"),
    "docker": needs("docker"),
    "kubernetes": needs("kubernetes"),
    "porch-pods": needs("kubernetes"),
}


@pytest.mark.parametrize("part", [pytest.param(e, marks=_MARKS.get(e, ())) for e in PARTS])
def test_what_was_released_is_still_there(part, tmp_path):
    today = PARTS[part](tmp_path)
    for release in goldens.RELEASES:
        goldens.assert_none(goldens.breaks(goldens.read(release, part), today), release)


@pytest.mark.parametrize("release", goldens.RELEASES)
def test_a_program_written_against_a_release_still_fits(release):
    goldens.assert_none(python_api.breaks(goldens.read(release, "python")), release)


def test_an_addition_passes_and_a_loss_is_named():
    assert goldens.RELEASES
    golden = {"kept": ["a"], "changed": ["a", "b"], "removed": []}
    today = {"kept": {"a", "more"}, "changed": {"a", "c"}, "added": set()}
    assert list(goldens.breaks(golden, today)) == [
        "changed: lost ['b'], and now has ['c']",
        "removed: it is gone",
    ]


class Sample:
    def method(self, a, b=1, *, c=2):
        pass


@pytest.mark.parametrize(
    ("released", "fits"),
    [
        (".method(a)", True),
        (".method(a, b)", True),
        (".method(a, *, b=1)", True),
        (".method()", False),
        (".method(a=0)", False),
        (".method(b, a)", False),
        (".method(a, b=0)", False),
        (".method(a, b=1, c=2)", False),
        (".method(a, *, d=2)", False),
        (".method(a, **more)", False),
        (".method(a) async", False),
        (".other(a)", False),
    ],
)
def test_a_signature_may_only_grow(released, fits):
    assert (not list(python_api.breaks({f"{__name__}.Sample": [released]}))) == fits
