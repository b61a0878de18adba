"""Starts and stops the guest, and runs commands in it over ssh."""

import contextlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.waiting import eventually
from tests.vm import image

_BOOT_TIMEOUT = 600
_MACHINES = {
    "amd64": ("ttyS0", "-machine", "q35", "-cpu", "Nehalem"),
    "arm64": ("ttyAMA0", "-machine", "virt", "-cpu", "cortex-a72"),
}
_KERNEL_FLAGS = (
    "root=/dev/nvme0n1 rootwait rw quiet panic=-1 systemd.unit=guest.target",
    "no_timer_check tsc=reliable",  # a busy host looks like a broken clock
    "norandmaps",  # or qemu translates the libraries again for each process
    "mitigations=off init_on_alloc=0 audit=0 cryptomgr.notests systemd.mask=user@0.service",
)


class Guest:
    def __init__(self, folder, architecture):
        self.folder, self.architecture = folder, architecture
        self._console = folder / "console.log"

    @property
    def process(self):
        """qemu, if it is running."""
        pid_file = self.folder / "qemu.pid"
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            process = psutil.Process(int(pid_file.read_text()))
            if str(pid_file) in process.cmdline():
                return process
        return None

    @property
    def cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])

    def start(self):
        """Boots from the disk as it was built: `snapshot` throws away what the guest writes."""
        console, *machine = _MACHINES[self.architecture]
        folder = self.folder
        self._console.write_text("")
        command = (
            *(f"qemu-system-{image.CPUS[self.architecture]}", *machine, "-accel", "tcg"),
            *("-smp", "1", "-m", "3G", "-nodefaults", "-display", "none", "-no-reboot"),
            *("-kernel", folder / "kernel", "-serial", f"file:{self._console}"),
            *("-append", " ".join([*_KERNEL_FLAGS, f"console={console}"])),
            *("-drive", f"id=disk,if=none,format=raw,snapshot=on,file={folder / 'disk'}"),
            *("-device", "nvme,drive=disk,serial=disk"),
            # `restrict` lets nothing out of the guest, not even to this machine.
            *("-netdev", "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-:22"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
            *("-daemonize", "-pidfile", folder / "qemu.pid"),
        )
        subprocess.run(command, check=True)
        try:
            eventually(self._has_booted, _BOOT_TIMEOUT)
        except BaseException:
            self.stop()
            print(self._console.read_text(errors="replace"), file=sys.stderr)
            raise

    def stop(self):
        if process := self.process:
            process.terminate()
            eventually(lambda: not self.process)

    def run(self, user, *command, check=True, **more):
        """Runs a command in the user's one login session. With no command, it runs a shell."""
        port = next(
            each.laddr.port
            for each in self.process.net_connections()
            if each.status == psutil.CONN_LISTEN
        )
        ssh = (
            *("ssh", "-F", "none", "-i", self.folder / "key", "-p", str(port)),
            *("-o", "HostKeyAlias=guest", "-o", f"UserKnownHostsFile={self.folder}/known_hosts"),
            *("-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes"),
            *("-o", "ControlMaster=auto", "-o", "ControlPersist=yes", "-S", self.folder / "%r.ssh"),
            *("-o", "KexAlgorithms=curve25519-sha256", f"{user}@127.0.0.1"),
        )
        return subprocess.run([*ssh, shlex.join(command)], check=check, **more)

    def copy_project(self):
        with tempfile.TemporaryDirectory() as folder:
            checkout = Path(folder, image.CHECKOUT[1:])
            no_caches = shutil.ignore_patterns("__pycache__")
            for name in ("src", "tests", "docs", "deploy"):
                shutil.copytree(image.PROJECT / name, checkout / name, ignore=no_caches)
            shutil.copy(image.PROJECT / "pyproject.toml", checkout)
            image.compile_bytecode(folder, checkout / "src", checkout / "tests/support")
            pack = ("tar", "-c", "--owner=0", "--group=0", "--mode=a+rX", "-C", checkout, ".")
            archive = subprocess.check_output(pack)
        unpack = 'rm -rf "$0" && mkdir "$0" && tar -x --warning=no-timestamp -C "$0"'
        self.run("root", "sh", "-c", unpack, image.CHECKOUT, input=archive)

    def _has_booted(self):
        assert self.process, "qemu ended"
        return b"Server listening on" in self._console.read_bytes()
