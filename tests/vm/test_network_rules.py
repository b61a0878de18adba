"""A function with a network rule starts only where the rule holds, and `doctor` says the same."""

import json

from tests.support.server import hotplate
from tests.vm import doctor
from tests.vm.test_set_up import HAS_NAMESPACES

FILES = {
    "hotplate.yaml": "functions: {f: {handler: f.py, network: public}}",
    "f.py": "def handler(request): return 'ran'",
}


def test_network_public_needs_namespaces(serve):
    response = serve(FILES).call("f")
    if HAS_NAMESPACES:
        assert response.text == "ran"
    else:
        assert response.error == (503, "start_failed")
        assert "`network: public` cannot be enforced: namespaces cannot be used" in response.text
    report = json.loads(hotplate("doctor", "--json").out)
    assert doctor.by_name(report["tools"])["network guard"]["active"] == HAS_NAMESPACES
