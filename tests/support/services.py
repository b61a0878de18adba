"""Real services, which tests use only when HOTPLATE_TEST_SERVICES names them. See CONTRIBUTING.md."""

import os

import pytest

CONTAINER_BACKENDS = ("docker", "kubernetes")
KNOWN = (*CONTAINER_BACKENDS, "couchdb", "kafka", "postgres", "metrics", "policies")
NAMED = set(os.environ.get("HOTPLATE_TEST_SERVICES", "").replace(",", " ").split())

REGISTRY = os.environ.get("LAB_REGISTRY", "127.0.0.1:1")
PYTHON_IMAGE = f"{REGISTRY}/lab/python:3.11"
NODE_IMAGE = f"{REGISTRY}/lab/node"
BUSYBOX_IMAGE = f"{REGISTRY}/lab/busybox"


def needs(*services):
    """It never asks whether the service is there: one that is named and missing fails the test."""
    reason = f"HOTPLATE_TEST_SERVICES does not name {' or '.join(services)}"
    return pytest.mark.skipif(not NAMED & set(services), reason=reason)


def on(backend, *values, marks=()):
    """A parameter that runs on that backend."""
    marks = marks if backend == "process" else [*marks, needs(backend)]
    return pytest.param(
        (backend, *values) if values else backend, marks=marks, id="-".join((backend, *values))
    )


def safe_variables():
    """Lead whatever a test starts away from any service that was not named."""
    variables = {"HOTPLATE_PYTHON_IMAGE": PYTHON_IMAGE, "HOTPLATE_NODE_IMAGE": NODE_IMAGE}
    if "docker" not in NAMED:
        variables |= {
            "DOCKER_HOST": "unix:///nonexistent/docker.sock",
            "DOCKER_CONFIG": "/nonexistent",
        }
    if "kubernetes" not in NAMED:
        variables |= {"KUBECONFIG": "/nonexistent/kubeconfig", "KUBERNETES_SERVICE_HOST": ""}
    return variables
