"""One soak of one backend: load and faults, then rest, then the checks."""

import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.soak import accounts, background, leaks
from tests.soak.callers import CALLERS_EACH, MIX, Attempt, attempts
from tests.soak.faults import inflict
from tests.soak.life import Life
from tests.soak.sites import SITES
from tests.soak.witness import Witness
from tests.support.waiting import eventually

_LOOK_EVERY = 0.2
_POOL_FILLS_WITHIN = 120


class Run:
    def __init__(
        self,
        backend,
        folder,
        seed,
        seconds,
        recovery_timeout=90,
        program="tests.soak.observed",
        functions=(*MIX, background.FUNCTION),
    ):
        """`recovery_timeout` is for things to right themselves, once the faults have stopped."""
        self.backend, self.folder, self.seed, self.seconds = backend, folder, seed, seconds
        self.lives, self.attempts, self.faults, self.records = [], [], [], {}
        self.violations = defaultdict(list)
        """By the name of the check."""
        self.postings, self._posts = [], background.FUNCTION in functions
        self._functions = [each for each in functions if each in MIX]
        self.answered = dict.fromkeys(self._functions, 0.0)
        """When each function was last sent a call that it answered."""
        self.grown = 0
        self._recovery_timeout, self._program = recovery_timeout, program
        self._serving, self._enough = threading.Event(), threading.Event()

    @property
    def life(self):
        return self.lives[-1]

    def carry_out(self):
        with SITES[self.backend](self.folder) as self.site, Witness(self.site.host) as self.witness:
            self._start()
            try:
                eventually(lambda: not list(leaks.slots(self.life.server)), _POOL_FILLS_WITHIN)
                self.baseline = leaks.Baseline(self.life, self.site)
                self._call_each("first")
                self._torment()
                self._call_each("last")
                self._settle(background.check)
                self._settle(leaks.at_rest)
                self._settle(leaks.memory)
                self._read_records()
            finally:
                self.life.stop()
            self._settle(leaks.after_stopping)
        for check in (accounts.answers, accounts.runs, accounts.records):
            self._note((check.__name__, line) for line in check(self))
        for life in self.lives:
            self._note(("log", f"server {life.number}: {line}") for line in life.complaints)
        return self

    def restart(self):
        self._serving.clear()
        self.life.kill()
        self._start()

    def _start(self):
        variables = {"WITNESS": self.witness.address}
        self.lives.append(Life(len(self.lives), self.folder, self.site, variables, self._program))
        self.site.note(self.life.server)
        self._serving.set()

    def _torment(self):
        scripts = [
            (attempts(self.seed, function, number), self._make)
            for function in self._functions
            for number in range(CALLERS_EACH)
        ]
        if self._posts:
            scripts.append((background.postings(self.seed), self._post))
        with ThreadPoolExecutor(len(scripts)) as threads:
            callers = [threads.submit(self._keep_calling, *each) for each in scripts]
            try:
                inflict(self)
            finally:
                self._enough.set()
                self._serving.set()
        for caller in callers:
            caller.result()

    def _keep_calling(self, script, make):
        for pause, call in script:
            if self._serving.wait() and self._enough.wait(pause):
                return
            if self._serving.is_set():
                make(call)

    def _post(self, posting):
        self.postings.append(posting.make(self.life))

    def _make(self, attempt):
        self.attempts.append(attempt.make(self.life))
        if attempt.outcome == "ok":
            self.answered[attempt.function] = attempt.sent

    def _call_each(self, when):
        """Until it answers, which every function has to do again after the faults."""

        def call(function):
            def refusal(_):
                token = f"{function}-{when}-{time.monotonic_ns()}"
                self._make(attempt := Attempt(token, function))
                if attempt.outcome != "ok":
                    yield "recovery", str(attempt)

            self._settle(refusal)

        with ThreadPoolExecutor(len(self._functions)) as threads:
            list(threads.map(call, self._functions))

    def _settle(self, check):
        began = time.monotonic()
        while (found := list(check(self))) and (
            waited := time.monotonic() - began
        ) < self._recovery_timeout:
            time.sleep(_LOOK_EVERY + waited / 10)
        self._note(found)

    def _read_records(self):
        for function in self._functions:
            listed = self.life.server.api(f"calls?function={function}&limit=100000")
            self.records |= {each["id"]: each for each in listed}

    def _note(self, violations):
        for check, line in violations:
            self.violations[check].append(line)
