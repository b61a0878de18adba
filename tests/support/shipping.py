"""Builds hotplate's image with no network, and installs its chart."""

import functools
import importlib.metadata
import json
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from hotplate.artifacts.installers import own_uv
from tests.support.docker import docker
from tests.support.files import locked
from tests.support.packages import closure
from tests.support.services import PYTHON_IMAGE, REGISTRY

ROOT = Path(__file__).parents[2]

_BASE_IMAGE = f"{REGISTRY}/tests/base"
_BASE = f"""
FROM {PYTHON_IMAGE}
COPY packages /usr/local/lib/python3.11/dist-packages
COPY uv /usr/local/bin/uv
ENV PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PIP_BREAK_SYSTEM_PACKAGES=1
"""


@functools.cache
def own_image():
    """The first of a run's processes to need it builds it, and the others wait for that."""
    run = os.environ.get("PYTEST_XDIST_TESTRUNUID") or secrets.token_hex(16)
    image = f"{REGISTRY}/tests/hotplate:{run}"
    with tempfile.TemporaryDirectory() as folder, locked(__file__):
        if not docker("images", "--quiet", image):
            _build_image(Path(folder), image)
    return docker("inspect", "--format={{index .RepoDigests 0}}", image).strip()


def _build_image(folder, image):
    """On a base that has pip and every dependency already, as they are installed here."""
    needed = [each for each in importlib.metadata.requires("hotplate") if "extra ==" not in each]
    for found in closure(
        "pip",
        "hatchling",
        "google-re2",
        "grpcio-reflection",
        "starlark-pyo3",
        "aiokafka",
        "cramjam",
        "psycopg",
        "psycopg-binary",
        "opentelemetry-exporter-otlp",
        "opentelemetry-sdk",
        *needed,
    ):
        for file in (
            each for each in found.files if ".." not in each.parts and each.locate().exists()
        ):
            (folder / "packages" / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file.locate(), folder / "packages" / file)
    shutil.copy(own_uv(), folder / "uv")
    (folder / "Dockerfile").write_text(_BASE)
    docker("build", "--tag", _BASE_IMAGE, folder)
    build_from(ROOT, image)


def build_from(checkout, image):
    """Builds and pushes a checkout's image, on the base that `own_image` has left."""
    docker("build", "--tag", image, "--build-arg", f"BASE={_BASE_IMAGE}", checkout)
    docker("push", image)
    return image


def helm(*arguments, values=None):
    given = ["--values=-"] if values else []
    done = subprocess.run(
        ["helm", *map(str, arguments), *given],
        input=json.dumps(values),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(namespace, values):
    """Returns the address of its Service."""
    helm(
        "upgrade",
        "--install",
        "hotplate",
        ROOT / "chart",
        "--namespace",
        namespace.name,
        # Small requests, since tests share one small node.
        values={"resources": {"requests": {"cpu": "50m"}}} | values,
    )
    namespace.kubectl("rollout", "status", "deployment/hotplate", "--timeout=100s")
    return namespace.get("service", "hotplate")["spec"]["clusterIP"]
