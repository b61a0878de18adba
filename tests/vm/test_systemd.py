"""The unit in the docs, and the least that somebody might write, under the system's systemd."""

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
from tests.support.waiting import eventually
from tests.vm import doctor

PAGE = (Path(__file__).parents[2] / "docs/server/deploying.md").read_text()
DOCUMENTED = re.search(r"```ini\n(.*?)```", PAGE, re.DOTALL)[1]
BARE = f"[Service]\n{re.search('ExecStart=.*', DOCUMENTED)[0]}\n"
FILES = {
    "hotplate.yaml": "defaults: {memory: 64Mi}",
    "f.py": "def handler(request): return [eval(request.text)]",
}
TOO_MUCH = "len(b'x' * 200_000_000)"


def systemctl(*arguments):
    return subprocess.check_output(["systemctl", *arguments], text=True).strip()


class Service(Server):
    state = Path("/var/lib/hotplate")
    _log = Path("/run/hotplate.log")

    def __init__(self, unit):
        write_files(Path("/srv/functions"), FILES)
        # Polling the journal would take the guest's one CPU from the server.
        to_a_file = f"[Service]\nStandardOutput=truncate:{self._log}\n"
        units = {"hotplate.service": unit, "hotplate.service.d/log.conf": to_a_file}
        write_files(Path("/etc/systemd/system"), units)
        self._log.write_text("")
        subprocess.run(re.search("systemd-sysusers .*", PAGE)[0], shell=True, check=True)
        systemctl("daemon-reload")

    def __enter__(self):
        systemctl("start", "hotplate")
        self.wait_until_serving()
        return self

    def __exit__(self, *_):
        print(self.log)
        systemctl("stop", "hotplate")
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


def test_the_documented_unit(gate):
    with Service(DOCUMENTED) as service:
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


def test_the_documented_unit_comes_back_with_its_cgroups_after_a_crash():
    with Service(DOCUMENTED) as service:
        assert service.call("f", "1").json() == [1]
        crashed = service.log
        systemctl("kill", "--kill-whom=main", "--signal=KILL", "hotplate")
        eventually(lambda: not service.log.startswith(crashed))
        service.wait_until_serving()
        doctor.assert_has_cgroups(service.isolation)
        outlives_a_function_s_lack_of_memory(service)


@pytest.mark.parametrize("kind", ["--scope", "--pipe"], ids=["scope", "service"])
def test_doctor_is_not_content_with_a_unit_that_is_not_delegated(kind):
    found = doctor.isolation("systemd-run", "--quiet", kind)
    doctor.assert_lacks_cgroups(found, "lacks Delegate=yes")
