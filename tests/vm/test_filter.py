"""The seccomp filter on the guest's processor. It runs as root, whom nothing else refuses."""

import ctypes
import errno
import os

from hotplate.agent.isolation import seccomp


def refused_calls():
    """Every argument is -1, so a call that gets through fails in some other way."""
    libc, numbers = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
    return {
        call
        for call in seccomp._REFUSED
        for number in [numbers.seccomp_syscall_resolve_name(call.encode())]
        if libc.syscall(*map(ctypes.c_long, [number, *[-1] * 6])) == -1
        and ctypes.get_errno() == errno.EPERM
    }


def test_each_call_in_the_table_is_refused_by_the_filter_alone():
    assert refused_calls() == set()
    ours, theirs = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            seccomp.Filter(seccomp.INTERNET).install()
            os.write(theirs, " ".join(refused_calls()).encode())
        finally:
            os._exit(0)
    os.close(theirs)
    with open(ours) as answer:
        assert set(answer.read().split()) == set(seccomp._REFUSED)
    os.waitpid(pid, 0)
