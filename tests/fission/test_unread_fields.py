"""What Fission's CLI writes into every resource is not reported as not acted on."""

import pytest

from hotplate.fronts.fission.resources import reading, schema
from tests.support.fission import environment, trigger


def unread_in(kind, document):
    unread = []
    reading.read_resource(kind, document, "default", unread)
    return unread


@pytest.mark.parametrize(
    ("more", "reported"),
    [
        ({}, []),
        (
            {"env": [{"name": "PIP_INDEX_URL", "value": "http://index"}]},
            ["spec.builder.container.env", "spec.builder.podspec.containers.env"],
        ),
    ],
)
def test_a_builder_is_reported_only_for_what_the_cli_did_not_write(more, reported):
    container = {"name": "builder", "resources": {}} | more
    builder = {"container": container, "podspec": {"containers": [container]}}
    assert unread_in(schema.Environment, environment("env", "own", builder=builder)) == reported


@pytest.mark.parametrize(("wanted", "reported"), [(False, []), (True, ["spec.createingress"])])
def test_an_ingress_is_reported_only_if_one_is_wanted(wanted, reported):
    document = trigger("t", createingress=wanted, ingressconfig={"host": "*", "path": "/t"})
    assert unread_in(schema.Trigger, document) == reported
