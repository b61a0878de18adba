"""Upgrades the chart under load, and counts the calls that were refused or failed."""

import argparse
import contextlib
import http.client
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from tests.support import services
from tests.support.docker import docker
from tests.support.kubernetes import Namespace
from tests.support.shipping import ROOT, build_from, helm, own_image
from tests.support.waiting import eventually

_OLD_RELEASE = "1328a77"
_LOAD_TIME, _LONG_CALL = 2.0, 10.0
_PAUSE = 0.02
_CODE = f"""
import time
time.sleep({_LOAD_TIME})
def handler(request):
    time.sleep(float(request.text or 0))
    return "good"
"""
_CONFIG = """
environments: {python: {pool_size: 1}}
defaults: {concurrency: 16}
functions: {quick: {handler: f.py}, slow: {handler: f.py}, unused: {handler: f.py}}
"""
_FILES = {"hotplate.yaml": _CONFIG, "f.py": _CODE}
_CALLERS = {
    "keep-alive": (4, "quick", 0, True),
    "new connection": (2, "quick", 0, False),
    "10 s call": (2, "slow", _LONG_CALL, False),
}
"""By kind: how many, the function, how long a call takes, and whether the connection is kept."""


class Load:
    """Callers that never try a call again."""

    def __init__(self, address):
        self.outcomes = {kind: Counter() for kind in _CALLERS}
        self.slowest = dict.fromkeys(_CALLERS, 0.0)
        self._address, self._stop, self._lock = address, threading.Event(), threading.Lock()
        self._threads = [
            threading.Thread(target=self._keep_calling, args=(kind, *how))
            for kind, (count, *how) in _CALLERS.items()
            for _ in range(count)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _keep_calling(self, kind, function, seconds, is_kept):
        with contextlib.closing(_connection(self._address)) as connection:
            while not self._stop.wait(_PAUSE):
                began = time.monotonic()
                outcome = _call(connection, function, seconds)
                with self._lock:
                    self.outcomes[kind][outcome] += 1
                    self.slowest[kind] = max(self.slowest[kind], time.monotonic() - began)
                if not is_kept:
                    connection.close()


def _connection(address):
    """It connects again by itself once it has been closed."""
    return http.client.HTTPConnection(address, timeout=60)


def _call(connection, function, seconds=0):
    try:
        connection.request("POST", f"/fn/{function}", str(seconds))
        with connection.getresponse() as reply:
            return "ok" if reply.read() == b"good" else f"status {reply.status}"
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        return type(error).__name__


class Release:
    def __init__(self, namespace, chart, image):
        self._namespace = namespace
        settings = {"python-image": services.PYTHON_IMAGE, "insecure-registry": [services.REGISTRY]}
        values = {"image": image, "project": {"files": _FILES}, "settings": settings}
        values["resources"] = {"requests": {"cpu": "100m"}}
        self._helm("install", chart, "--wait", values=values)
        self.address = namespace.get("service", "hotplate")["spec"]["clusterIP"]
        for function in ("quick", "slow"):
            eventually(lambda function=function: self._answers(function))

    def upgrade(self, values, timeout=300):
        flags = ("--reuse-values", "--wait", "--rollback-on-failure", f"--timeout={timeout}s")
        self._helm("upgrade", ROOT / "chart", *flags, values=values)

    def until_settled(self):
        """Waits for the servers that were replaced to have gone."""
        servers = ("pods", "--selector=app.kubernetes.io/name=hotplate")
        eventually(lambda: len(self._namespace.get(*servers)) == 2)

    def _answers(self, function):
        with contextlib.closing(_connection(self.address)) as connection:
            return _call(connection, function) == "ok"

    def _helm(self, verb, chart, *flags, values):
        helm(verb, "hotplate", chart, "--namespace", self._namespace.name, *flags, values=values)


def _new_image(folder):
    """Today's code under another digest, which replaces every function's pod as well."""
    image = f"{services.REGISTRY}/tests/hotplate:{secrets.token_hex(8)}"
    (folder / "Dockerfile").write_text(f"FROM {own_image()}\nLABEL tag={image}\n")
    docker("build", "--tag", image, folder)
    docker("push", image)
    return image


def _image(namespace, folder):
    release, image = Release(namespace, ROOT / "chart", own_image()), _new_image(folder)
    return release, lambda: release.upgrade({"image": image})


def _broken(namespace, _):
    release = Release(namespace, ROOT / "chart", own_image())

    def upgrade():
        files = _FILES | {"f.py": f"import no_such_module\n{_CODE}"}
        try:
            release.upgrade({"project": {"files": files}}, timeout=45)
        except AssertionError as error:
            assert "has been rolled back" in str(error), error  # noqa: PT017
        else:
            raise AssertionError("Helm took the broken release")

    return release, upgrade


def _old(namespace, folder):
    image = own_image()
    archive = subprocess.run(
        ["git", "archive", _OLD_RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    old_image = build_from(folder, f"{services.REGISTRY}/tests/hotplate:{_OLD_RELEASE}")
    release = Release(namespace, folder / "chart", old_image)
    return release, lambda: release.upgrade({"image": image})


_SCENARIOS = {"image": _image, "broken": _broken, "old": _old}
_KNOWN_TO_FAIL = "old", "keep-alive"
"""These connections are to the old servers, whose way of stopping no later release can change."""


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.soak.upgrades", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=_SCENARIOS, default=list(_SCENARIOS))
    options = parser.parse_args(arguments)
    if not {"docker", "kubernetes"} <= services.NAMED:
        parser.error("HOTPLATE_TEST_SERVICES has to name docker and kubernetes")
    print(f"{'scenario':<10}{'callers':<16}{'calls':>7}{'failed':>8}{'slowest':>10}")
    failed = 0
    for scenario in options.scenarios:
        with Namespace() as namespace, tempfile.TemporaryDirectory() as folder:
            release, upgrade = _SCENARIOS[scenario](namespace, Path(folder))
            with Load(release.address) as load:
                upgrade()
                release.until_settled()
        for kind, outcomes in load.outcomes.items():
            errors = {outcome: count for outcome, count in outcomes.items() if outcome != "ok"}
            counts = f"{outcomes.total():>7}{sum(errors.values()):>8}{load.slowest[kind]:>9.2f}s"
            print(f"{scenario:<10}{kind:<16}{counts}  {errors or ''}", flush=True)
            if errors and (scenario, kind) == _KNOWN_TO_FAIL:
                print(f"{'':<10}known: {_OLD_RELEASE} drops kept connections as it stops")
            else:
                failed += sum(errors.values())
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
