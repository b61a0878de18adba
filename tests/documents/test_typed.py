from typing import Annotated, Any, TypedDict

import msgspec
import pytest

from hotplate.documents.typed import Converter, Invalid, Scalar, format_path


class Port(msgspec.Struct, rename="camel"):
    host_port: int
    name: str = "http"


class Service(TypedDict, total=False):
    ports: dict[str, tuple[Port, ...] | None]
    weight: Annotated[float, float]
    nested: Annotated[Port, lambda value: Converter().convert(value, Port)]
    extra: Any


def test_nulls_take_defaults_and_unknown_keys_are_reported():
    converter, port = Converter(), {"hostPort": Scalar("0x50", 80), "name": None, "nmae": "a"}
    given = {"ports": {"a": [port], "b": None}, "weight": "2", "extra": {"x": None}, "other": 1}
    assert converter.convert(given, Service) == {
        "ports": {"a": (Port(80),)},
        "weight": 2.0,
        "extra": {},
    }
    assert list(map(format_path, converter.unknown_keys)) == ["ports.a[0].nmae", "other"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "must be a mapping"),
        ({"ports": {"a": {}}}, "ports.a: must be a list"),
        ({"ports": {"a": [{}]}}, "ports.a[0]: Object missing required field `hostPort`"),
        ({"ports": {"a": [{"hostPort": "80"}]}}, "ports.a[0].hostPort: Expected `int`, got `str`"),
        ({"weight": "heavy"}, "weight: could not convert"),
        ({"nested": {"hostPort": []}}, "nested.hostPort: Expected `int`"),
    ],
)
def test_an_error_names_the_key_at_fault(given, message):
    with pytest.raises(Invalid) as raised:
        Converter().convert(given, Service)
    assert str(raised.value).startswith(message)


def test_a_value_that_nests_too_deeply_is_invalid():
    deep = []
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(Invalid, match="extra: nests too deeply"):
        Converter().convert({"extra": deep}, Service)
