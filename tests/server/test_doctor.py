"""Which backends `doctor` reports on."""

import json
import os

from tests.support.server import hotplate

NO_SERVICES = {"DOCKER_HOST": "unix:///nonexistent", "KUBECONFIG": "/nonexistent"}


def reported(*flags, **variables):
    found = json.loads(
        hotplate("doctor", "--json", *flags, env=os.environ | NO_SERVICES | variables).out
    )
    return [name for name in ("isolation", "docker", "kubernetes") if found.get(name)]


def test_doctor_reports_on_the_backend_in_use_or_else_on_all(serve, tmp_path):
    state = str(tmp_path / "state")
    assert reported(HOTPLATE_STATE_DIR=state) == ["isolation", "docker", "kubernetes"]
    serve({"x": ""}, path=None, backend="docker", env=NO_SERVICES)
    assert reported(HOTPLATE_STATE_DIR=state) == ["docker"]
    assert reported("--state-dir", state, HOTPLATE_BACKEND="kubernetes") == ["kubernetes"]
