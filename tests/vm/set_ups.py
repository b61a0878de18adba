"""The ways in which the guest runs the tests, and which tests each runs."""

from dataclasses import dataclass

from tests.vm.image import USER

_CHECK = "tests/vm/test_set_up.py"
_PROCESS = "tests/backends/test_process.py"
_ISOLATION = "tests/backends/test_process_isolation.py"
_ZYGOTES = "tests/backends/test_zygote_limits.py"
_SYSTEMD = "tests/vm/test_systemd.py"
_EGRESS = "tests/backends/test_egress.py"
_RULES = "tests/vm/test_network_rules.py"
_KERNEL = ("tests/vm/test_filter.py", f"{_ZYGOTES}::test_process_1_ignores_its_children_and_waits")
_CONTRACT = f"{_PROCESS}::TestContract"
_BOTH = (_CONTRACT, _ISOLATION)
_USUAL = (*_BOTH, _RULES)
_ENDS = (
    f"{_CONTRACT}::test_stopping_ends_its_children_and_is_not_reported_as_an_exit",
    f"{_CONTRACT}::test_the_function_s_memory_limit_holds",
)
_NOT_AS_ROOT = "not [other"
"""Leaves out the cases in which root starts a server as another user."""
_FIRST_SERVER_ONLY = "not (isolation.py and (ns] or once] or dies or doctor or zygote))"
_SERVICE = (
    *("systemd-run", "--quiet", "--wait", "--pipe", "--collect", "--same-dir", f"--uid={USER}"),
    *("-p", "Delegate=yes"),
)


@dataclass(frozen=True)
class SetUp:
    login: str
    launcher: tuple[str, ...] = ()
    """The command that starts pytest."""
    tests: tuple[str, ...] = _USUAL
    short: tuple[str, ...] = ()
    """With none, the short form leaves the set-up out."""
    prepare: str = ""
    """What root runs first."""

    def arguments(self, is_short):
        if is_short:
            return (_CHECK, *self.short, "-k", f"{_NOT_AS_ROOT} and {_FIRST_SERVER_ONLY}")
        return (_CHECK, *self.tests, "-k", _NOT_AS_ROOT)


SET_UPS = {
    "shell": SetUp(
        USER, tests=(*_USUAL, "tests/vm/test_user_units.py"), short=(_ISOLATION, *_ENDS)
    ),
    "service": SetUp("root", _SERVICE, tests=(_PROCESS, _ISOLATION, _ZYGOTES), short=_BOTH),
    "no-namespaces": SetUp(
        USER, short=(_ISOLATION, *_ENDS), prepare="sysctl -q kernel.unprivileged_userns_clone=0"
    ),
    "apparmor": SetUp(
        "root",
        (*_SERVICE, "-p", "AppArmorProfile=no-capabilities"),
        prepare="apparmor_parser --replace --skip-cache tests/vm/no-capabilities.apparmor",
    ),
    "root": SetUp(
        "root",
        tests=(*_KERNEL, _SYSTEMD, _EGRESS),
        short=(*_KERNEL, f"{_SYSTEMD}::test_a_bare_unit_as_root"),
    ),
}
RESET = "sysctl -q kernel.unprivileged_userns_clone=1"
