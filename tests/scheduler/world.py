"""Plays the engine's part for the scheduler, on a virtual clock."""

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Environment, Function, Handler, Scaling, Template
from hotplate.model.units import MIB
from hotplate.scheduler import actions
from hotplate.scheduler.core import Scheduler
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import Abilities, Lease

UNIT = 256 * MIB
ENVIRONMENT = Environment("python")
POOL = Template(ENVIRONMENT)
BROKEN = CallError(Reason.LOAD_FAILED, "SyntaxError")
CRASH = CallError(Reason.CRASHED, "exited with code 1")


def function(name="f", revision="1", memory=UNIT, timeout=60.0, **scaling):
    return Function(
        name,
        revision,
        Handler("f.py"),
        ENVIRONMENT,
        memory=memory,
        timeout=timeout,
        scaling=Scaling(**scaling),
    )


class World:
    def __init__(self, *functions, budget=None, pool=0, **abilities):
        abilities = Abilities(**{"pause": True, "resize": True} | abilities)
        self.scheduler = Scheduler(abilities, budget and budget * UNIT)
        self.state = self.scheduler.state
        self.now = 0.0
        self.actions = []
        self.errors = {}
        for each in functions:
            self.define(each)
        if pool:
            self.resize_pool(POOL, pool)

    def __getattr__(self, event):
        """Any of the scheduler's events, at the present time."""
        return lambda *arguments, **more: self.take(
            getattr(self.scheduler, event)(*arguments, now=self.now, **more)
        )

    def take(self, new):
        self.actions += new
        self.errors |= {a.lease: a.error for a in new if isinstance(a, actions.Revoke)}
        return new

    def found(self, sandbox_id, holds, ready=True):
        sandbox, new = self.scheduler.found(sandbox_id, holds, self.now, ready=ready)
        self.take(new)
        return sandbox

    def call(self, name="f", key=None, term=None):
        lease = Lease("test", name, key, term)
        self.submit(lease)
        return lease

    def calls(self, count, name="f"):
        return [self.call(name) for _ in range(count)]

    def complete(self, name="f"):
        """One call, from start to end. Returns the sandbox that ran it."""
        lease = self.call(name)
        self.settle()
        sandbox = lease.sandbox
        assert sandbox, self.errors.get(lease)
        self.release(lease)
        return sandbox

    def wait(self, seconds):
        end = self.now + seconds
        while (due := self.scheduler.next_due()) <= end:
            self.now = max(self.now, due)
            self.tick()
        self.now = end

    def settle(self):
        """Lets every start, load and stop that is under way succeed."""
        for _ in range(1000):
            if not (pending := [s for s in self.sandboxes() if s.is_starting or s.stopping]):
                return
            self.advance(pending[0])
        raise AssertionError("sandboxes start and stop for ever")

    def advance(self, sandbox):
        if sandbox.stopping:
            self.exited(sandbox, None)
        elif sandbox.state is State.STARTING:
            self.started(sandbox)
        else:
            self.loaded(sandbox)

    def sandboxes(self, name=None, state=None):
        return [
            each
            for each in self.state.sandboxes.values()
            if name is None or (each.function and each.function.name == name)
            if state is None or each.state == state
        ]

    def done(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    def reason(self, lease):
        return self.errors[lease].reason
