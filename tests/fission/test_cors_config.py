"""A trigger whose corsConfig no browser could match is refused, with Fission's reason."""

import pytest

from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.resources.resource_cache import ResourceCache
from hotplate.fronts.fission.router.routes import Triggers
from tests.support.fission import trigger

BAD = ("https://a.test/", "https://a.test/p", "https://a.test?q", "https://u@a.test", "a.test")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        *(({"allowOrigins": [origin]}, "InvalidCorsConfig") for origin in BAD),
        ({"maxAge": "soon"}, "InvalidCorsConfig"),
        ({"allowOrigins": ["*", "http://[::1]:80", "app://a.test"]}, "FunctionNotFound"),
    ],
)
def test_an_origin_is_a_scheme_and_a_host(config, reason):
    found = reading.read_resource(schema.Trigger, trigger("t", corsConfig=config), "default", [])
    triggers = Triggers(cache := ResourceCache())
    cache.put(found.key, found)
    triggers.update({found.key})
    assert triggers.reason(found.key) == reason
