"""A server with a bug for each check to find."""

import logging
import os
import subprocess

from hotplate.backends.process.cgroups import Cgroup
from hotplate.engine.call import Call
from hotplate.engine.core import Engine
from hotplate.store.records import RecordStore
from tests.soak import observed

kept = []


def submit(engine, invocation, loan=None, real=Engine.submit):
    if invocation.body.startswith(b"command-last-"):
        kept.append(engine._sandbox_tasks.spawn(engine.lend("web", 600), "hold a slot"))
        kept.append(
            (os.open(__file__, os.O_RDONLY), subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        )
        kept.extend(engine._new_call(invocation) for _ in range(100))
        logging.error("something broke")
    return real(engine, invocation, loan)


def reply(call, status, headers, body, real=Call.reply):
    if body.startswith(b"command-last-") and not call._deliveries:
        call.undelivered()  # so it runs again
    else:
        real(call, status, headers, body[:-1] if body.startswith(b"sync-last-") else body)


def call_ended(store, record, real=RecordStore.call_ended):
    if record.function != "async":
        real(store, record)


if __name__ == "__main__":
    Engine.submit, Call.reply, RecordStore.call_ended = submit, reply, call_ended
    Cgroup.remove = lambda _: None
    observed.main()
