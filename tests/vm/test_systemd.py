"""The units in deploy/, and the least that somebody might write, under the system's systemd."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.files import write_files
from tests.support.server import Server
from tests.support.takeover import Caller
from tests.support.waiting import eventually
from tests.vm import doctor

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/server/running.md").read_text()
SHIPPED = (ROOT / "deploy/hotplate.service").read_text()
SOCKET = (ROOT / "deploy/hotplate.socket").read_text()
BARE = f"[Service]\n{re.search('ExecStart=.*', SHIPPED)[0]}\n"
FILES = {
    "hotplate.yaml": "defaults: {memory: 64Mi, timeout: 600s}",
    "f.py": "def handler(request): return [eval(request.text)]",
    "plain.py": "def handler(request): return 'plain'",
}
TOO_MUCH = "len(b'x' * 200_000_000)"


def systemctl(*arguments):
    return subprocess.check_output(["systemctl", *arguments], text=True).strip()


class Service(Server):
    state = Path("/var/lib/hotplate")
    _log = Path("/run/hotplate.log")

    def __init__(self, unit, *, with_socket=False):
        self._units = ["hotplate.service", *["hotplate.socket"] * with_socket]
        write_files(Path("/srv/functions"), FILES)
        # Polling the journal would take the guest's one CPU from the server.
        to_a_file = f"[Service]\nStandardOutput=append:{self._log}\n"
        units = {"hotplate.service": unit, "hotplate.service.d/log.conf": to_a_file}
        Path("/etc/systemd/system/hotplate.socket").unlink(missing_ok=True)
        units |= {"hotplate.socket": SOCKET} if with_socket else {}
        write_files(Path("/etc/systemd/system"), units)
        self._log.write_text("")
        subprocess.run(re.search("systemd-sysusers .*", PAGE)[0], shell=True, check=True)
        systemctl("daemon-reload")

    def __enter__(self):
        systemctl("start", *self._units)
        self.wait_until_serving()
        return self

    def __exit__(self, *_):
        print(self.log)
        systemctl("stop", *self._units)
        shutil.rmtree(self.state)

    def wait_until_serving(self):
        eventually(lambda: "state: " in self.log)
        announced = json.loads((self.state / "server.json").read_text())
        self.url, self.admin_url = announced["url"], announced["admin_url"]

    def show(self, name):
        return systemctl("show", "--value", "--property", name, "hotplate")

    @property
    def isolation(self):
        return doctor.by_name(self.api("status")["isolation"])


def outlives_a_function_s_lack_of_memory(service):
    pid = service.show("MainPID")
    assert service.call("f", TOO_MUCH).error == (502, "out_of_memory")
    assert service.call("f", "1").json() == [1]
    assert (service.show("ActiveState"), service.show("MainPID")) == ("active", pid)


def stops_without_losing_a_call(service, gate):
    cgroup = Path(f"/sys/fs/cgroup{service.show('ControlGroup')}")
    processes = psutil.Process(int(service.show("MainPID"))).children(recursive=True)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(service.call, "f", f"{gate.wait} or 'finished'")
        try:
            eventually(lambda: service.running("f"))
            systemctl("stop", "--no-block", "hotplate")
            # systemd sends every signal before it reports this.
            eventually(lambda: service.show("ActiveState") != "active")
        finally:
            gate.open()
        assert running.result().body == b'["finished"]'
    eventually(lambda: service.show("ActiveState") != "deactivating")
    assert (service.show("ActiveState"), service.show("Result")) == ("inactive", "success")
    assert not any(each.is_running() for each in processes)
    assert not cgroup.exists()


def test_the_shipped_unit(gate):
    with Service(SHIPPED) as service:
        assert psutil.Process(int(service.show("MainPID"))).username() == "hotplate"
        doctor.assert_has_cgroups(service.isolation)
        systemctl("daemon-reload")  # which resets the controllers of units that are not delegated
        outlives_a_function_s_lack_of_memory(service)
        stops_without_losing_a_call(service, gate)


def test_a_bare_unit_as_root(gate):
    with Service(BARE) as service:
        outlives_a_function_s_lack_of_memory(service)
        doctor.assert_lacks_cgroups(service.isolation, "hotplate.service lacks Delegate=yes")
        assert "missing memory limits" in service.log
        stops_without_losing_a_call(service, gate)


def test_a_delegated_unit_as_root(gate):
    with Service(f"{BARE}Delegate=yes\n") as service:
        doctor.assert_has_cgroups(service.isolation)
        outlives_a_function_s_lack_of_memory(service)
        stops_without_losing_a_call(service, gate)


def test_the_shipped_unit_comes_back_with_its_cgroups_after_a_crash():
    with Service(SHIPPED) as service:
        assert service.call("f", "1").json() == [1]
        crashed = service.show("MainPID")
        systemctl("kill", "--kill-whom=main", "--signal=KILL", "hotplate")
        eventually(lambda: service.log.count("state: ") == 2)
        assert service.show("MainPID") != crashed
        doctor.assert_has_cgroups(service.isolation)
        outlives_a_function_s_lack_of_memory(service)


def reload_with(code):
    """Says whether systemd reports that the reload has worked."""
    write_files(Path("/srv/functions"), {"f.py": code})
    return subprocess.run(["systemctl", "reload", "hotplate"]).returncode == 0


def test_a_reload_is_a_takeover_and_a_restart_refuses_nobody(gate):
    with Service(SHIPPED, with_socket=True) as service, ThreadPoolExecutor() as threads:
        first = psutil.Process(int(service.show("MainPID")))
        running = threads.submit(service.call, "f", f"{gate.wait} or 'finished'")
        try:
            eventually(lambda: service.running("f"))
            with Caller(service.url, "/fn/plain", pause=0.5) as caller:
                assert reload_with(FILES["f.py"] + " + [2]")
        finally:
            gate.open()
        assert running.result().json() == ["finished"]
        eventually(lambda: not first.is_running())
        assert set(caller.outcomes) == {(200, b"plain")}
        assert service.call("f", "1").json() == [1, 2]

        second = service.show("MainPID")
        assert not reload_with("import missing\n" + FILES["f.py"])
        assert (service.show("ActiveState"), service.show("MainPID")) == ("active", second)
        assert service.call("f", "1").json() == [1, 2]

        assert reload_with(FILES["f.py"])
        assert service.show("MainPID") not in (second, "0")
        doctor.assert_has_cgroups(service.isolation)
        outlives_a_function_s_lack_of_memory(service)

        with Caller(service.url, "/fn/plain", pause=0.5) as caller:
            systemctl("restart", "hotplate")
        assert set(caller.outcomes) == {(200, b"plain")}
        assert service.show("NRestarts") == "0"


def test_a_server_that_has_taken_over_is_stopped_by_systemd(gate):
    with Service(SHIPPED) as service:
        assert reload_with(FILES["f.py"])
        eventually(lambda: "the earlier servers have ended" in service.log)
        stops_without_losing_a_call(service, gate)


@pytest.mark.parametrize("kind", ["--scope", "--pipe"], ids=["scope", "service"])
def test_doctor_is_not_content_with_a_unit_that_is_not_delegated(kind):
    found = doctor.isolation("systemd-run", "--quiet", kind)
    doctor.assert_lacks_cgroups(found, "lacks Delegate=yes")
