"""The harm that a run does, and when."""

import contextlib
import random
import time
from dataclasses import dataclass
from statistics import median

import psutil

from tests.soak.observed import DESCRIPTORS
from tests.support.waiting import eventually

_MEAN_GAP = 1.5
_LONGEST_OUTAGE = 5.0
_LONGEST_RESPITE = 10.0
_A_SANDBOX_COMES_WITHIN = 120
_LONG_RUN = 120
"""A connection that has gone silent takes most of a minute to notice."""


@dataclass
class Fault:
    kind: str
    began: float
    ended: float = 0.0
    sandbox: str | None = None


def kill_sandbox(run, dice, fault):
    server, luck = run.life.server, dice.random()

    def placed():
        time.sleep(0.05)
        return [each for each in server.api("sandboxes") if each["location"]]

    among = eventually(placed, _A_SANDBOX_COMES_WITHIN)
    if luck < 0.6:
        among = [each for each in among if each["running"]] or among
    victim = among[int(dice.random() * len(among))]
    fault.sandbox = victim["id"]
    run.site.kill(server, victim, dice)


def kill_zygote(run, dice, fault):
    for child in run.life.process.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


def kill_server(run, dice, fault):
    run.restart()


def take_descriptors(run, dice, fault):
    """With more idle connections than the server has descriptors. The admin port must answer."""
    server = run.life.server
    with contextlib.ExitStack() as connections:
        for _ in range(DESCRIPTORS):
            connections.enter_context(server.connect())
        time.sleep(_outage(run, dice))
        try:
            health = server.admin("/healthz").text
        except OSError as error:
            health = repr(error)
    if health != "ok\n":
        run.violations["health"].append(f"with no descriptors to spare, /healthz gave {health}")


def cut_cable(run, dice, fault):
    """Half the time it is silent first, so that requests are under way when it goes."""
    cable = run.site.cable
    if dice.random() < 0.5:
        cable.flowing.clear()
        time.sleep(_outage(run, dice) / 2)
    cable.unplug()
    cable.flowing.set()
    time.sleep(_outage(run, dice))
    cable.plug_in()


def stall_cable(run, dice, fault):
    run.site.cable.flowing.clear()
    time.sleep(_outage(run, dice))
    run.site.cable.flowing.set()


def forget_connections(run, dice, fault):
    run.site.cable.forget()


def _outage(run, dice):
    return min(_LONGEST_OUTAGE, run.seconds / 4) * dice.random() ** 2


def inflict(run):
    """Each kind at least once. The last server is spared, so that its leaks can add up."""
    dice, began = random.Random(f"{run.seed} faults"), time.monotonic()
    own = [cut_cable, cut_cable, stall_cable] if run.site.cable else [kill_zygote]
    own.append(take_descriptors)
    usual = [kill_sandbox] * 4 + own
    due = [kill_sandbox, kill_server, *dict.fromkeys(own)]
    gap = min(_MEAN_GAP, run.seconds / 8)
    while True:
        time.sleep(dice.uniform(0, 2 * gap))
        passed = (time.monotonic() - began) / run.seconds
        if passed >= 1 and not due:
            break
        harm, is_fatal = dice.choice(usual), dice.random() < 0.2
        harm = due.pop(0) if due else kill_server if is_fatal and passed < 0.5 else harm
        fault = _do(harm, run, random.Random(dice.random()))
        if dice.random() < 0.7:
            _let_it_recover(run, fault)
    if run.backend == "kubernetes" and run.seconds >= _LONG_RUN:
        _do(forget_connections, run, dice)  # last, or a cut would put it right


def _do(harm, run, dice):
    run.site.note(run.life.server)
    run.faults.append(fault := Fault(harm.__name__.replace("_", " "), time.monotonic()))
    harm(run, dice, fault)
    fault.ended = time.monotonic()
    return fault


def _let_it_recover(run, fault):
    """Or a slow machine would spend the whole run refusing calls, with nothing left to harm."""
    give_up = fault.ended + min(_LONGEST_RESPITE, run.seconds / 8)
    while time.monotonic() < give_up and median(run.answered.values()) < fault.ended:
        time.sleep(0.05)
