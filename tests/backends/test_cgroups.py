from pathlib import Path

import pytest

from hotplate.backends.process import systemd
from hotplate.backends.process.cgroups import CgroupDir, own_cgroups
from tests.support.files import write_files


@pytest.mark.parametrize("own", ["/app.scope", "/app.scope/hotplate.server"])
def test_under_v2_the_controllers_are_those_that_our_cgroup_was_given(tmp_path, own):
    files = {
        "proc/cgroup": f"0::{own}\n",
        "proc/mountinfo": f"35 24 0:30 / {tmp_path}/fs rw,nosuid shared:9 - cgroup2 cgroup2 rw\n",
        "fs/app.scope/cgroup.controllers": "memory pids\n",
    }
    cgroup = CgroupDir(write_files(tmp_path, files) / "fs/app.scope", unified=True)
    assert own_cgroups(tmp_path / "proc") == {"memory": cgroup, "pids": cgroup}


def test_under_v1_a_container_s_mount_may_begin_at_its_own_cgroup(tmp_path):
    files = {
        "cgroup": "4:cpu,cpuacct:/docker/abc\n3:memory:/elsewhere\n",
        "mountinfo": (
            "1 0 0:1 /docker/abc /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
            "2 0 0:2 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
        ),
    }
    cgroup = CgroupDir(Path("/sys/fs/cgroup/cpu"), unified=False)
    assert own_cgroups(write_files(tmp_path, files)) == {"cpu": cgroup, "cpuacct": cgroup}


def test_a_cgroup_that_systemd_does_not_know_is_not_said_to_lack_delegation(monkeypatch):
    """A container may see the cgroup that the host's systemd made for it."""
    scope = Path("/sys/fs/cgroup/system.slice/docker-0123abc.scope")
    assert systemd.is_delegated(Path("/sys/fs/cgroup")) is None
    monkeypatch.setenv("PATH", "")
    assert systemd.is_delegated(scope) is None
