"""Each set-up is what it claims to be. Other tests skip what a machine lacks, so these may not."""

import os
import subprocess
from dataclasses import asdict
from pathlib import Path

from hotplate.backends.process.backend import ProcessBackend
from tests.vm import doctor

NAME = os.environ["VM_SET_UP"]
IS_SERVICE = NAME in ("service", "apparmor")
HAS_NAMESPACES = NAME not in ("no-namespaces", "apparmor")


def test_the_host_has_systemd_and_only_cgroup_v2():
    assert Path("/proc/1/comm").read_text() == "systemd\n"
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    assert [each for each in mounts if "cgroup" in each[1]] == [["/sys/fs/cgroup", "cgroup2"]]


def test_the_user_and_the_cgroup():
    assert (os.geteuid() == 0) == (NAME == "root")
    cgroup = Path("/proc/self/cgroup").read_text().strip().removeprefix("0::")
    cgroup = cgroup.removesuffix("/hotplate.server")  # where an earlier test's backend moved us
    place = "/system.slice/run-*.service" if IS_SERVICE else "/user.slice/*/session-*.scope"
    assert Path(cgroup).match(place)
    assert os.access(f"/sys/fs/cgroup{cgroup}", os.W_OK) == (IS_SERVICE or NAME == "root")


def test_user_namespaces():
    def works(*flags):
        return subprocess.run(["unshare", "--user", *flags, "true"]).returncode == 0

    assert works() == (NAME != "no-namespaces")
    assert works("--map-root-user", "--mount") == HAS_NAMESPACES


async def test_hotplate_uses_all_that_the_set_up_offers(tmp_path):
    backend = ProcessBackend(tmp_path / "sandboxes")
    await backend.open()
    await backend.close()
    found = doctor.by_name(map(asdict, backend.protections))
    assert found["namespaces"]["active"] == HAS_NAMESPACES
    assert ("Landlock" in found["file isolation"]["detail"]) != HAS_NAMESPACES
    for name in ("file isolation", "seccomp", "unprivileged user"):
        assert found[name]["active"], found[name]
    if IS_SERVICE:
        doctor.assert_has_cgroups(found)
    else:
        doctor.assert_lacks_cgroups(found, "no cgroup")
