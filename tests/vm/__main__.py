"""The commands of README.md."""

import os
import sys
import time
from pathlib import Path

import click

from tests.vm import image
from tests.vm.guest import Guest
from tests.vm.set_ups import RESET, SET_UPS

_SLOWDOWN = 4
_PYTEST = (
    f"HOTPLATE_TEST_SLOWDOWN={_SLOWDOWN}",
    *(
        f"{image.VENV}/bin/python",
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--durations=5",
        "-p",
        "no:cacheprovider",
    ),
    # Or pytest would compile Hypothesis afresh, to rewrite its assertions.
    *("--disable-plugin-autoload", "-p", "pytest_asyncio.plugin", "-p", "pytest_timeout"),
    f"--timeout={400 * _SLOWDOWN}",
)
_PASS_ON = {"ignore_unknown_options": True}


@click.group()
@click.option("--arch", type=click.Choice(list(image.CPUS)), default="amd64", envvar="VM_ARCH")
@click.option("--folder", type=Path, default="/var/tmp/hotplate-vm", envvar="VM_DIR")
@click.pass_context
def vm(context, arch, folder):
    if os.getuid() != 0:
        raise click.ClickException("must run as root")
    context.obj = Guest(folder.resolve() / arch, arch)
    context.obj.folder.mkdir(0o700, parents=True, exist_ok=True)


@vm.command()
@click.pass_obj
def build(guest):
    """Installs qemu and builds the disk, if need be."""
    image.build(guest.folder, guest.architecture)


@vm.command()
@click.pass_obj
def up(guest):
    """Starts the guest and leaves it running, for `test` and `ssh`."""
    _up(guest)


@vm.command()
@click.pass_obj
def down(guest):
    """Stops the guest."""
    guest.stop()


@vm.command(context_settings=_PASS_ON)
@click.option("--user", default=image.USER)
@click.argument("command", nargs=-1)
@click.pass_obj
def ssh(guest, user, command):
    """Runs a command, or a shell, in the running guest."""
    if not guest.process:
        raise click.ClickException("the guest is not up")
    sys.exit(guest.run(user, *command, check=False).returncode)


@vm.command(context_settings=_PASS_ON)
@click.option("--set-up", "names", type=click.Choice(list(SET_UPS)), multiple=True)
@click.option("--short", is_flag=True, help="Run fewer tests, as CI does.")
@click.argument("arguments", nargs=-1)
@click.pass_context
def test(context, names, short, arguments):
    """Runs the tests in each set-up. ARGUMENTS, for pytest, replace a set-up's own tests."""
    guest = context.obj
    if not guest.process:
        context.call_on_close(guest.stop)
    _up(guest)
    names = names or [name for name, each in SET_UPS.items() if each.short or not short]
    failed = [name for name in names if not _passes(guest, name, short, arguments)]
    if failed:
        raise click.ClickException(f"tests failed in: {', '.join(failed)}")


def _up(guest):
    if not guest.process:
        image.build(guest.folder, guest.architecture)
        guest.start()
    guest.copy_project()


def _passes(guest, name, short, arguments):
    set_up, began, cpu = SET_UPS[name], time.monotonic(), guest.cpu_seconds
    click.echo(f"vm: {name}, on {guest.architecture}", err=True)
    in_checkout = ("env", "-C", image.CHECKOUT)
    guest.run("root", *in_checkout, "sh", "-ec", f"{RESET}\n{set_up.prepare}")
    pytest = ("env", f"VM_SET_UP={name}", *_PYTEST, *(arguments or set_up.arguments(short)))
    ran = guest.run(set_up.login, *in_checkout, *set_up.launcher, *pytest, check=False, input=b"")
    taken, cpu = time.monotonic() - began, guest.cpu_seconds - cpu
    click.echo(f"vm: {name} took {taken:.0f} s, and {cpu:.0f} s of CPU", err=True)
    return ran.returncode == 0


vm(prog_name="python -m tests.vm")
