"""The native routes, and Fission's patterns."""

from hypothesis import given, settings
from hypothesis import strategies as st

from hotplate.fronts.fission.router.routes import RouteTable
from hotplate.fronts.native.routes import Routes
from hotplate.model.function import Environment, Function, Handler
from tests.fission.test_routes import route
from tests.properties.damage import spelled_from

PLAIN_ROUTES = st.lists(st.sampled_from(["a", "ab", "fn2"]), max_size=3).map("/".join)
PATHS = spelled_from("/", "/a", "b", "/fn2", "é").map("/{}".format)
PATTERNS = spelled_from("/", "a", "{", "}", "{x}", "{y:", ".*", "(", ")", "|", "\\", "é")


@given(st.sets(PLAIN_ROUTES.map("/{}".format), max_size=5), PATHS)
def test_the_longest_route_of_whole_segments_wins(routes, path):
    table = Routes(Function(r, "", Handler("f.py"), Environment("e"), route=r) for r in routes)
    fitting = [each for each in routes if f"{path}/".startswith(f"{each.rstrip('/')}/")]
    best = max(fitting, key=len, default=None)
    assert table.match(path) == (best and (best, path.removeprefix(best.rstrip("/")) or "/"))


@settings(max_examples=200)
@given(PATTERNS, st.sampled_from(["prefix", "relativeurl"]), PATHS)
def test_a_fission_pattern_is_refused_or_gives_parameters_from_the_path(pattern, kind, path):
    try:
        accepted = route("r", **{kind: f"/{pattern}"})
    except ValueError:
        return
    for found in RouteTable([accepted]).match("", path):
        assert all(value in path for _, value in found.parameters(path))
