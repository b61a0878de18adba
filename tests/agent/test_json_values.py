"""The Python values that a handler may return as JSON."""

import collections
import dataclasses
import enum
import json
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from uuid import UUID

import numpy as np
import pydantic
import pydantic.v1
import pytest

from hotplate.agent.python.json_values import to_json

ID = "12345678-1234-5678-1234-567812345678"


class Color(enum.Enum):
    RED = "red"
    OLD = date(2000, 1, 2)


@dataclasses.dataclass(slots=True, frozen=True)
class Point:
    x: object


class Model(pydantic.BaseModel):
    made_on: date = pydantic.Field(date(2030, 1, 2), alias="madeOn")
    secret: pydantic.SecretStr = pydantic.SecretStr("hidden")


class OldModel(pydantic.v1.BaseModel):
    id: UUID = UUID(ID)


SCALARS = [
    (datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC), "2030-01-02T03:04:05+00:00"),
    (date(2030, 1, 2), "2030-01-02"),
    (time(3, 4), "03:04:00"),
    (timedelta(days=1, milliseconds=500), "P1DT0.5S"),
    (Decimal("0.10000000000000000001"), "0.10000000000000000001"),
    (UUID(ID), ID),
    (Color.RED, "red"),
    (Color.OLD, "2000-01-02"),
    (Path("/a/é"), "/a/é"),
    (np.int64(3), 3),
    (np.float32(0.5), 0.5),
    (np.longdouble(0.5), 0.5),
    (np.bool_(True), True),
    (np.datetime64("2030-01-02T03:04:05.000000001"), "2030-01-02T03:04:05.000000001"),
    (np.timedelta64(1_500_000_000, "ns"), "PT1.5S"),
]
COLLECTIONS = [
    (Point(Point({Color.RED: {2, 1}})), {"x": {"x": {"red": [1, 2]}}}),
    (frozenset("bca"), ["a", "b", "c"]),
    ({Point(1)}, [{"x": 1}]),
    ([collections.deque([1]), range(2), {1: 2}.keys(), {1: 2}.values()], [[1], [0, 1], [1], [2]]),
    (MappingProxyType({UUID(ID): 1}), {ID: 1}),
    (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
    (np.array(["2030-01-02"], "datetime64[D]"), ["2030-01-02"]),
    (np.array([Decimal(1)]), ["1"]),
    (Model(), {"madeOn": "2030-01-02", "secret": "**********"}),
    (OldModel(), {"id": ID}),
]


@pytest.mark.parametrize(("value", "plain"), SCALARS + COLLECTIONS)
def test_a_value_alone_and_within_others(value, plain):
    assert to_json(value) == json.dumps(plain, ensure_ascii=False)
    assert json.loads(to_json({Color.RED: (value,)})) == {"red": [plain]}


@pytest.mark.parametrize(("value", "plain"), SCALARS)
def test_a_value_as_a_key(value, plain):
    assert to_json({value: 1}) == json.dumps({plain: 1}, ensure_ascii=False)


@pytest.mark.parametrize("seconds", [0, 10, 90, 86400, 86410, 1e-6, -0.5, -90000])
def test_a_duration_reads_back(seconds):
    delta = timedelta(seconds=seconds)
    assert pydantic.TypeAdapter(timedelta).validate_json(to_json(delta)) == delta


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([b"bytes"], "holds a bytes"),
        (Point, "holds a type"),
        (Point(np.array([1j])), "holds a complex"),
        ({(1, 2): 3}, "a tuple as a key"),
        ({Point(1): 3}, "a Point as a key"),
        ({Color.RED: 1, "red": 2}, "two keys"),
        (np.array([np.nan]), "Out of range float"),
    ],
)
def test_anything_else_is_named(value, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        to_json(value)


def test_no_module_is_imported_to_recognise_a_value():
    code = (
        "import sys; from hotplate.agent.python import json_values; before = set(sys.modules)\n"
        "json_values.to_json({1}); print(set(sys.modules) - before, {'decimal', 'uuid', 'numpy'} & before)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set() set()\n"
