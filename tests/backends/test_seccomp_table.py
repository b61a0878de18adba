"""The numbers of system calls on each processor, against libseccomp's."""

import ctypes
import ctypes.util

import pytest

from hotplate.agent.isolation import seccomp


@pytest.mark.parametrize(("machine", "column"), seccomp._COLUMNS.items())
def test_the_numbers_are_libseccomp_s(machine, column):
    if not (name := ctypes.util.find_library("seccomp")):
        pytest.skip("this needs libseccomp")
    library = ctypes.CDLL(name)
    library.seccomp_arch_resolve_name.restype = ctypes.c_uint32
    architecture = library.seccomp_arch_resolve_name(machine.encode())
    assert seccomp._AUDIT_ARCH[column] == architecture
    ours = {call: each[column] for call, each in (seccomp._REFUSED | seccomp._OTHERS).items()}
    number_of = library.seccomp_syscall_resolve_name_arch
    assert ours == {call: number_of(ctypes.c_uint32(architecture), call.encode()) for call in ours}
