"""Looks at the cluster with kubectl, which hotplate itself never uses."""

import functools
import json
import secrets
import subprocess
import tempfile
from pathlib import Path

import pathspec
import webencodings

import hotplate
from hotplate.artifacts.bundle import make
from tests.support.images import Repository
from tests.support.services import PYTHON_IMAGE


def kubectl(*arguments, check=True, **more):
    done = subprocess.run(["kubectl", *map(str, arguments)], capture_output=True, text=True, **more)
    assert not check or done.returncode == 0, done.stderr
    return done.stdout


def pod_of(sandbox):
    location = sandbox["location"] if isinstance(sandbox, dict) else sandbox.location
    return location.removeprefix("pod ")


@functools.cache
def agent_image():
    """What pods need of hotplate's image: the bundle, and a Python that can fetch a package."""
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
        files = _files_in(Path(folder), "*", "opt/hotplate/bundle")
    for package in (hotplate, pathspec, webencodings):
        files |= _files_in(Path(package.__file__).parent, "*.py", f"app/{package.__name__}")
    repository = Repository("agent")
    pushed = repository.push(
        "1", files, base=PYTHON_IMAGE, Env=["PATH=/usr/bin", "PYTHONPATH=/app"]
    )
    return f"{repository.name}@{pushed['digest']}"


def _files_in(folder, pattern, place):
    paths = filter(Path.is_file, sorted(folder.rglob(pattern)))
    return {f"{place}/{path.relative_to(folder)}": path.read_bytes() for path in paths}


class Namespace:
    def __init__(self, *, restricted=True):
        """By default it admits only pods that meet the `restricted` standard."""
        self._standard = "restricted" if restricted else "baseline"
        self.name = f"hotplate-test-{secrets.token_hex(4)}"

    def __enter__(self):
        labels = {"pod-security.kubernetes.io/enforce": self._standard}
        self.apply({"kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})
        self.kubectl("create", "serviceaccount", "default", check=False)  # or it would come late
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "deployments,pods", "--all", "--wait=false", "--now")
        kubectl("delete", "namespace", self.name, "--wait=false")

    @property
    def flags(self):
        return ("--namespace", self.name, "--agent-image", agent_image())

    def kubectl(self, *arguments, **more):
        return kubectl("--namespace", self.name, *arguments, **more)

    def apply(self, item):
        self.kubectl("apply", "--filename=-", input=json.dumps({"apiVersion": "v1"} | item))

    def get(self, kind, *more):
        found = json.loads(self.kubectl("get", kind, "--output=json", *more))
        return found.get("items", found)

    def pods(self, function):
        """Those that are not on their way out."""
        found = self.get("pods", f"--selector=hotplate.dev/function={function}")
        return {
            pod["metadata"]["name"]: pod
            for pod in found
            if "deletionTimestamp" not in pod["metadata"]
        }

    def grant(self, rules):
        """Makes an account that has only these verbs, by `RESOURCE[:NAME]`, and returns its name."""
        name = f"limited-{secrets.token_hex(2)}"
        self.kubectl("create", "serviceaccount", name)
        for number, (resource, verbs) in enumerate(rules.items()):
            role = f"{name}-{number}"
            kind, _, one = resource.partition(":")
            only = [f"--resource-name={one}"] if one else []
            self.kubectl("create", "role", role, f"--verb={verbs}", f"--resource={kind}", *only)
            self.kubectl(
                "create",
                "rolebinding",
                role,
                f"--role={role}",
                f"--serviceaccount={self.name}:{name}",
            )
        return name

    def account(self, folder, rules):
        """The variables with which to be such an account."""
        name, config = self.grant(rules), kubeconfig()
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", name).strip()}
        (folder / name).write_text(json.dumps(config))
        return {"KUBECONFIG": str(folder / name)}


def kubeconfig():
    return json.loads(kubectl("config", "view", "--raw", "--minify", "--output=json"))
