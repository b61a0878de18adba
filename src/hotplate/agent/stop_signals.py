"""Keeps zygotes and agents running through the signals that are meant for the server.

systemd sends SIGTERM to every process of a service, and the server ends its sandboxes itself once
their calls have finished. The signals are caught and not ignored, since a program that a function
starts would inherit the ignoring, and could then not be terminated.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import threading

from . import fork_hooks

_SIGNALS = (_signal.SIGTERM, _signal.SIGHUP)
_forking = threading.local()


def outlast() -> None:
    for number in _SIGNALS:
        _signal.signal(number, _carry_on)
        _signal.siginterrupt(number, False)


def restore_in_children() -> None:
    """From now on, a process that a function forks has the signals' usual effects."""
    fork_hooks.register_skippable(before=_block, after_in_parent=_unblock, after_in_child=_restore)


def _carry_on(*_: object) -> None:
    pass


def _block() -> None:
    """A signal that came before the child's hook had run would be lost."""
    _forking.mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)


def _unblock() -> None:
    _signal.pthread_sigmask(_signal.SIG_SETMASK, _forking.mask)


def _restore() -> None:
    for number in () if fork_hooks.is_zygote_forking() else _SIGNALS:
        if _signal.getsignal(number) is _carry_on:
            _signal.signal(number, _signal.SIG_DFL)
    _unblock()
