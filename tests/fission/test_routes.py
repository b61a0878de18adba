import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.router.routes import Route, RouteTable
from tests.support.fission import trigger


def route(name, created="", **spec):
    document = trigger(name, **spec)
    document["metadata"]["creationTimestamp"] = created
    return Route.of(reading.read_resource(schema.Trigger, document, "default", []))


def names(routes):
    return [each.trigger.name for each in routes]


def test_precedence_is_host_then_whole_path_then_length_then_age_then_name():
    table = RouteTable(
        [
            route("short", prefix="/a"),
            route("long", prefix="/a/b"),
            route("literal", "2021", relativeurl="/a/b"),
            route("twin", "2021", relativeurl="/a/{y:b}"),
            route("older", "2020", relativeurl="/a/{x}"),
            route("hosted", prefix="/a", host="h:1"),
        ]
    )
    assert names(table.match("h:1", "/a/b")) == [
        "hosted",
        "older",
        "literal",
        "twin",
        "long",
        "short",
    ]
    assert names(table.match("h", "/a/b/c")) == ["long", "short"]


def test_variables_are_found_in_segments_and_across_them():
    plain, spanning = (
        route("a", relativeurl="/u/{id}/{part}"),
        route("b", relativeurl="/f/{n:[0-9]{2}}-{rest:.*}"),
    )
    assert plain.parameters("/u/7/x") == [("id", "7"), ("part", "x")]
    assert dict(spanning.parameters("/f/12-a/b")) == {"n": "12", "rest": "a/b"}


SEGMENTS = {
    "a": "a",
    "b": "b",
    "": "",
    "{V}": "[^/]+",
    "{V:a+}": "a+",
    "{V:.*}": ".*",
    "a{V}": "a[^/]+",
}


@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from(list(SEGMENTS)), min_size=1, max_size=3), st.booleans()),
        max_size=6,
    ),
    st.lists(st.sampled_from(["a", "aa", "b", ""]), min_size=1, max_size=4),
)
def test_the_table_finds_what_trying_each_pattern_would(patterns, segments):
    path, routes, expected = "/" + "/".join(segments), [], set()
    for number, (parts, is_prefix) in enumerate(each for each in patterns if each[0] != [""]):
        pattern = "".join(f"/{part.replace('V', f'v{n}')}" for n, part in enumerate(parts))
        routes.append(route(f"r{number}", **{"prefix" if is_prefix else "relativeurl": pattern}))
        rest = "" if not is_prefix else ".*" if pattern.endswith("/") else "(/.*)?"
        if re.fullmatch("".join(f"/{SEGMENTS[part]}" for part in parts) + rest, path):
            expected.add(f"r{number}")
    assert sorted(names(RouteTable(routes).match("", path))) == sorted(expected)


def test_thousands_of_expressions_can_hang_in_one_place():
    table = RouteTable(
        route(f"r{n}", relativeurl=f"/{{id:[0-9]+}}/thing-{n}") for n in range(10_000)
    )
    assert names(table.match("", "/12/thing-9876")) == ["r9876"]


@pytest.mark.parametrize(
    "spec",
    [
        *(
            {"relativeurl": path}
            for path in ("", "a", "/", "/a/../b", "/readyz", "/fission-function/f")
        ),
        *({"relativeurl": path} for path in ("/{a", "/{:x}", "/{a:(}", "/{a-b}")),
        {"functionref": {"type": "function-weights", "functionweights": {"f": 0}}},
        {"corsConfig": {"allowOrigins": ["*"], "allowCredentials": True}},
        {"corsConfig": {"allowOrigins": ["https://a.test/"]}},
        {"corsConfig": {"allowOrigins": ["a.test"]}},
        {"corsConfig": {"allowHeaders": ["a\r\nb"]}},
    ],
    ids=str,
)
def test_what_fission_would_refuse_is_refused(spec):
    with pytest.raises(ValueError, match=r"\w"):
        route("r", **spec)
