"""Builds the guest's disk. No program of the guest's runs here, so any architecture will do."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.files import write_files

PROJECT = Path(__file__).parents[2]
USER = "tester"
VENV = "/opt/hotplate"
CHECKOUT = "/opt/checkout"
PYTHON = "/usr/bin/python3.11"
"""The guest's, and this machine's too, which compiles bytecode far sooner than the guest could."""
CPUS = {"amd64": "x86_64", "arm64": "aarch64"}

_PACKAGES = """
    apparmor base-files bash ca-certificates coreutils dash dbus dbus-user-session dnsmasq-base
    grep iproute2 kmod libc-bin libpam-modules libpam-systemd libstdc++6 mount netbase
    openssh-server procps python3 sed systemd systemd-sysv tar util-linux
"""
_TEST_LIBRARIES = ("hypothesis", "pytest", "pytest-asyncio", "pytest-timeout")
_SITE = f"{VENV[1:]}/lib/python3.11/site-packages"

# What the packages' installation scripts would have written, and the guest's own settings.
_FILES = {
    "etc/passwd": f"""\
        root:*:0:0::/root:/bin/bash
        sshd:*:100:65534::/run/sshd:/bin/false
        messagebus:*:101:101::/:/bin/false
        {USER}:*:1000:1000::/home/{USER}:/bin/bash
        nobody:*:65534:65534::/:/bin/false
    """,
    "etc/group": f"root:x:0:\ntty:x:5:\nmessagebus:x:101:\n{USER}:x:1000:\nnogroup:x:65534:\n",
    "etc/shadow": "",
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n::1 localhost\n",
    "etc/resolv.conf": "nameserver 127.0.0.1\n",
    "etc/machine-id": f"{'1' * 32}\n",
    "etc/environment": f"PATH={VENV}/bin:/usr/sbin:/usr/bin\nLANG=C.UTF-8\n",
    "etc/pam.d/sshd": """\
        auth required pam_permit.so
        account required pam_permit.so
        session required pam_env.so
        session required pam_systemd.so
    """,
    "etc/pam.d/other": "",
    "etc/pam.d/systemd-user": "account required pam_permit.so\nsession required pam_systemd.so\n",
    "etc/ssh/sshd_config": """\
        HostKey /etc/ssh/host_key
        AuthorizedKeysFile /etc/ssh/authorized_keys
        AuthenticationMethods publickey
        UsePAM yes
        LoginGraceTime 0
    """,
    "etc/systemd/system.conf.d/slow.conf": "[Manager]\nDefaultTimeoutStartSec=10min\n",
    "etc/systemd/system/guest.target": """\
        [Unit]
        Requires=basic.target guest-ssh.service
    """,
    "etc/systemd/system/guest-ssh.service": """\
        [Unit]
        Wants=dbus.service systemd-logind.service systemd-user-sessions.service
        After=dbus.service systemd-logind.service systemd-user-sessions.service
        [Service]
        RuntimeDirectory=sshd
        ExecStartPre=modprobe -a virtio_pci virtio_net
        ExecStartPre=ip address add 10.0.2.15/24 dev eth0
        ExecStartPre=ip link set eth0 up
        ExecStart=/usr/sbin/sshd -D -e
        StandardError=tty
        TTYPath=/dev/console
    """,
    f"{VENV[1:]}/pyvenv.cfg": "home = /usr/bin\n",
    f"{VENV[1:]}/bin/hotplate": f"""\
        #!{VENV}/bin/python
        from hotplate.cli.main import main
        main()
    """,
    f"{_SITE}/checkout.pth": f"{CHECKOUT}/src\n",
}
_UNNEEDED_UNITS = """
    ldconfig.service systemd-journal-catalog-update.service systemd-sysusers.service
    systemd-udev-trigger.service systemd-udevd.service systemd-random-seed.service
    systemd-binfmt.service proc-sys-fs-binfmt_misc.automount systemd-modules-load.service
    sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount dev-hugepages.mount
    sys-fs-fuse-connections.mount kmod-static-nodes.service systemd-tmpfiles-clean.timer
    systemd-update-utmp.service systemd-journal-flush.service systemd-update-done.service
    modprobe@.service systemd-udevd-control.socket systemd-udevd-kernel.socket
"""


def build(folder, architecture):
    """Leaves `disk`, `kernel`, `key` and `known_hosts` in `folder`, unless they are current."""
    _install_tools(architecture)
    inputs = (Path(__file__), PROJECT / "pyproject.toml", PROJECT / "requirements/dev.txt")
    wanted = hashlib.sha256(b"".join(each.read_bytes() for each in inputs)).hexdigest()
    stamp, root = folder / "built-from", folder / "root"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"vm: building the {architecture} disk", file=sys.stderr)
    stamp.unlink(missing_ok=True)
    shutil.rmtree(root, ignore_errors=True)
    os.umask(0o022)
    _unpack_debian(root, architecture)
    _configure(root)
    _install_python_packages(root, architecture)
    _make_keys(root, folder)
    shutil.move(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
    (folder / "disk").unlink(missing_ok=True)
    _run(
        "mke2fs",
        "-q",
        "-t",
        "ext4",
        "-O",
        "^has_journal",
        "-d",
        root,
        folder / "disk",
        "4G",
        stdout=subprocess.DEVNULL,
    )
    shutil.rmtree(root)
    stamp.write_text(wanted)


def compile_bytecode(root, *folders):
    """For the paths that the files will have in the guest, where `root` is /."""
    _run(PYTHON, "-m", "compileall", "-qq", "-s", root, "-p", "/", *folders)


def _install_tools(architecture):
    qemu = {"amd64": "qemu-system-x86", "arm64": "qemu-system-arm"}[architecture]
    tools = (qemu, "e2fsprogs", "kmod", "mmdebstrap", "openssh-client", "python3.11")
    query = ("dpkg-query", "--show", "--showformat=${db:Status-Status} ", *tools)
    if subprocess.run(query, capture_output=True).stdout.split() == [b"installed"] * len(tools):
        return
    apt = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-oDPkg::Lock::Timeout=300")
    subprocess.run([*apt, "update"])  # which does not wait for its lock; the old lists may do
    _run(*apt, "install", "--no-install-recommends", *tools, stdout=subprocess.DEVNULL)


def _unpack_debian(root, architecture):
    packages = ",".join([*_PACKAGES.split(), f"linux-image-cloud-{architecture}"])
    merge_usr = 'for d in bin sbin lib lib64; do mkdir -p "$1/usr/$d"; ln -s usr/$d "$1/$d"; done'
    _run(
        *("mmdebstrap", "--quiet", "--variant=extract", f"--architectures={architecture}"),
        *(f"--include={packages}", f"--setup-hook={merge_usr}", "bookworm", root),
    )


def _configure(root):
    write_files(root, _FILES)
    (root / "etc/shadow").chmod(0o600)
    (root / VENV[1:] / "bin/hotplate").chmod(0o755)
    (root / VENV[1:] / "bin/python").symlink_to(PYTHON)
    (root / "home" / USER).mkdir(0o700)
    shutil.chown(root / "home" / USER, 1000, 1000)
    shutil.copy(root / "usr/share/libc-bin/nsswitch.conf", root / "etc")
    roots = sorted(root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    bundle = b"".join(each.read_bytes() for each in roots)
    (root / "etc/ssl/certs/ca-certificates.crt").write_bytes(bundle)
    for unit in _UNNEEDED_UNITS.split():
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    _run("depmod", "--basedir", root, next(root.glob("lib/modules/*")).name)


def _install_python_packages(root, architecture):
    install = (sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs")
    install += ("--target", root / _SITE, "--python", PYTHON, "--link-mode", "copy")
    _run(
        *(*install, "--python-platform", f"{CPUS[architecture]}-manylinux_2_36"),
        *("--constraint", PROJECT / "requirements/dev.txt"),
        *("--requirement", PROJECT / "pyproject.toml", *_TEST_LIBRARIES),
    )
    # Only hotplate's entry points are wanted. Its code is copied in before each run.
    _run(*install, "--no-deps", PROJECT)
    shutil.rmtree(root / _SITE / "hotplate")
    compile_bytecode(root, root / "usr/lib/python3.11", root / _SITE)


def _make_keys(root, folder):
    (folder / "key").unlink(missing_ok=True)
    for key in (folder / "key", root / "etc/ssh/host_key"):
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key)
    shutil.move(folder / "key.pub", root / "etc/ssh/authorized_keys")
    (folder / "known_hosts").write_text(f"guest {(root / 'etc/ssh/host_key.pub').read_text()}")


def _run(*command, **more):
    subprocess.run(command, check=True, **more)
