"""Image references, sizes and durations."""

import contextlib
import math
from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hotplate.model import units
from hotplate.model.image import Reference
from tests.properties.damage import spelled_from

DIGEST = "sha256:" + "0" * 64
REFERENCES = st.builds(
    Reference,
    st.sampled_from(["docker.io", "localhost", "a.example:5000", "[::1]:80"]),
    st.sampled_from(["library/a", "a/b__c/d--e.f"]),
    st.sampled_from(["latest", "_V1.0-x"]),
    st.sampled_from([None, DIGEST]),
)
NEAR_REFERENCES = spelled_from(*"aA1./:@-_ \n?é", "localhost", "index.docker.io/", "..", DIGEST)
NEAR_AMOUNTS = spelled_from(*"019.-+ eikmsbh٣\u00a0", "ns", "inf", "9" * 15)
SCALES = {"": 1, "B": 1, "k": 1000, "MB": 10**6, "G": 10**9, "Ki": 2**10, "MiB": 2**20}


@given(REFERENCES)
def test_a_reference_reads_back(reference):
    assert Reference.parse(str(reference)) == reference


@given(NEAR_REFERENCES)
@example("a" * 590)
def test_an_accepted_reference_is_canonical_and_fit_for_a_url(text):
    try:
        reference = Reference.parse(text)
    except ValueError:
        return
    assert Reference.parse(str(reference)) == reference
    assert reference.tag or reference.digest
    assert not set(str(reference)) & set(" \n?#é")
    assert not {"", ".", ".."} & set(reference.name.split("/"))


@pytest.mark.parametrize(
    "parse", [units.parse_size, units.parse_duration, units.parse_go_duration, units.parse_cpu]
)
@given(text=NEAR_AMOUNTS)
def test_an_amount_is_refused_or_finite_and_not_negative(parse, text):
    with contextlib.suppress(ValueError):
        assert 0 <= parse(text) < math.inf


@given(st.integers(0, 10**6), st.sampled_from(list(SCALES)), st.sampled_from(["", " ", "\u00a0"]))
def test_a_size_is_its_number_times_its_unit(hundredths, unit, gap):
    number = Decimal(hundredths) / 100
    assert abs(units.parse_size(f"{number}{gap}{unit}") - int(number * SCALES[unit])) <= 1


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 999), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, milliseconds, gap):
    seconds = units.parse_duration(f"{hours}h{gap}{minutes}M{gap}{milliseconds}{gap}ms")
    assert seconds == pytest.approx(hours * 3600 + minutes * 60 + milliseconds / 1000)
