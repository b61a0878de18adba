"""One soak of three servers on one database: load and faults, then rest, then the checks."""

import itertools
import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.soak.replicas import checks
from tests.soak.replicas.load import Operator, Request
from tests.soak.replicas.servers import LEASE, LOST, Replica, TimingWitness
from tests.support.postgres import OwnPostgres
from tests.support.waiting import eventually

SERVERS = 3

_CALLERS = 3
"""Of each kind."""
_PAUSE = 0.05
_LONGEST_CALL = 0.3
_MARKED_CALL = 1.0
_RECOVERS_WITHIN = 60


@dataclass
class Fault:
    kind: str
    replica: Replica | None
    """None if it harms them all."""
    began: float
    ended: float = 0.0


class Run:
    def __init__(self, folder, seed, kills, gap=3.0):
        """`gap` is the mean of the seconds between faults."""
        self.folder, self.seed, self._kills, self._gap = folder, seed, kills, gap
        self.replicas, self.serving = [], []
        self.calls, self.postings, self.faults = [], [], []
        self.operator = Operator(folder / "app")
        self.violations = defaultdict(list)
        """By the name of the check."""
        self._numbers = itertools.count()
        self._enough = threading.Event()

    def carry_out(self):
        with OwnPostgres() as self.postgres, TimingWitness("127.0.0.1") as self.witness:
            try:
                for _ in range(SERVERS):
                    self._start()
                self.began = time.time()
                self.operator.change("secret", self.serving[0])
                self.operator.settle([None, "word-0"])
                self._change("deploy", self.serving[1])
                self._torment()
                self.ended = time.time()
                for check in checks.AT_REST:
                    self._settle(check)
            finally:
                for replica in self.serving:
                    replica.end()
        for check in checks.AFTERWARDS:
            self._note(check, check(self))
        return self

    def replica_of(self, call_id):
        return next((each for each in self.replicas if call_id.endswith(each.suffix)), None)

    def _start(self, folder=None):
        number = len(self.replicas)
        folder = folder or self.folder / f"server-{number}"
        self.replicas.append(Replica(number, folder, self.postgres.url, self.witness))
        self.serving = [*self.serving, self.replicas[-1]]

    def _torment(self):
        steps = [*[self._call, self._post] * _CALLERS, self._look, self._operate]
        with ThreadPoolExecutor(len(steps)) as threads:
            workers = [threads.submit(self._repeat, *each) for each in enumerate(steps)]
            try:
                self._inflict()
            finally:
                self._enough.set()
                for replica in self.serving:
                    replica.server.process.send_signal(signal.SIGCONT)
        for worker in workers:
            worker.result()

    # The load

    def _repeat(self, number, step):
        dice = random.Random(f"{self.seed} {number}")
        while not self._enough.wait(dice.expovariate(1 / _PAUSE)):
            step(dice, dice.choice(self.serving))

    def _request(self, replica, function, seconds):
        return Request(replica, function, f"{function}-{next(self._numbers)}", seconds)

    def _call(self, dice, replica):
        function = dice.choice(["direct", "app"])
        self.calls.append(self._request(replica, function, dice.uniform(0, _PAUSE)).make())

    def _post(self, dice, replica):
        self.postings.append(self._request(replica, "work", dice.uniform(0, _LONGEST_CALL)).post())

    def _look(self, dice, _):
        """Notes outcomes early, so that one which changes later is noticed."""
        for posting in [each for each in self.postings if each.location and not each.outcome]:
            awake = [each for each in self.serving if not self._is_stalled(each)]
            if posting.token in self.witness.runs:
                posting.outcome = posting.look(dice.choice(awake))

    def _is_stalled(self, replica):
        return any(each.replica is replica and not each.ended for each in self.faults[-1:])

    def _operate(self, dice, replica):
        kinds = ["deploy", "secret", *["rollback"] * self.operator.may_roll_back]
        self._change(dice.choice(kinds), replica)
        self._enough.wait(dice.uniform(0, self._gap / 2))

    def _change(self, kind, replica):
        change = self.operator.change(kind, replica)

        def agreement(_):
            answers = self._answers()
            if answers and answers[0] in self.operator.allowed and len({*map(str, answers)}) == 1:
                self.operator.settle(answers[0])
            else:
                yield f"after {change}, the servers answer {answers}, not {self.operator.allowed}"

        # With no fault near it, a change has reached every server by the time that it returns.
        early = list(agreement(self))
        if early and not checks.is_near_a_fault(self, change.sent, time.time()):
            self._note(agreement, early)
        self._settle(agreement)

    def _answers(self):
        def answer(replica):
            try:
                return replica.server.call("app").json()
            except LOST:
                return None

        return [each for each in map(answer, self.serving) if each]

    # The faults

    def _inflict(self):
        dice = random.Random(self.seed)
        faults = [self._kill] * self._kills + [self._stall, self._restart_postgres]
        dice.shuffle(faults)
        for fault in faults:
            time.sleep(dice.uniform(0, 2 * self._gap))
            fault(dice, *self._marked_call(dice))
            self.faults[-1].ended = self.faults[-1].ended or time.time()

    def _marked_call(self, dice):
        """A long background call that has just begun, and its server. So each fault cuts one."""

        def accepted():
            posting = self._request(dice.choice(self.serving), "work", _MARKED_CALL).post()
            self.postings.append(posting)
            return posting.location and posting

        posting = eventually(accepted, _RECOVERS_WITHIN)
        runs = eventually(lambda: self.witness.runs.get(posting.token), _RECOVERS_WITHIN)
        return posting, self.replica_of([*runs.values()][-1])

    def _kill(self, dice, _, victim):
        self.serving = [each for each in self.serving if each is not victim]
        self.faults.append(fault := Fault("kill -9", victim, time.time()))
        victim.kill()
        fault.ended = time.time()
        # A host's server comes back to its state folder, and a pod does not.
        self._start(dice.choice([victim.folder, None]))

    def _stall(self, _, posting, victim):
        """Until another server has ended the victim's call, whose own result then comes too late."""
        other = next(each for each in self.serving if each is not victim)
        self.faults.append(Fault("SIGSTOP", victim, time.time()))
        victim.server.process.send_signal(signal.SIGSTOP)
        time.sleep(LEASE)
        posting.outcome = eventually(lambda: posting.look(other), _RECOVERS_WITHIN)
        victim.server.process.send_signal(signal.SIGCONT)

    def _restart_postgres(self, *_):
        self.faults.append(Fault("restart of PostgreSQL", None, time.time()))
        self.postgres.stop()
        time.sleep(1.5 * LEASE)  # so that every lease runs out
        self.postgres.start()

    # The checks

    def _settle(self, check):
        give_up = time.monotonic() + _RECOVERS_WITHIN
        while (found := list(check(self))) and time.monotonic() < give_up:
            time.sleep(0.2)
        self._note(check, found)

    def _note(self, check, lines):
        for line in lines:
            self.violations[check.__name__].append(line)
