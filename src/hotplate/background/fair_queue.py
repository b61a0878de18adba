"""Picks the next background call to run, leaving half of the slots and memory for direct calls."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from hotplate.model.background import Job
from hotplate.model.function import Function


@dataclass(eq=False)
class FairQueue:
    """Functions take turns, and each one's calls begin in the order in which they fell due."""

    function: Callable[[str], Function | None]
    concurrency: int
    memory_budget: int | None
    admit: Callable[[Job], bool] = lambda _: True
    """May refuse a job, whose function is then passed over until `wake`."""

    def __post_init__(self) -> None:
        self._memory_left = self.memory_budget // 2 if self.memory_budget else float("inf")
        self._due: dict[str, OrderedDict[str, Job]] = {}
        self._rotation: OrderedDict[str, None] = OrderedDict()
        self._paused: set[str] = set()
        self._running: Counter[str] = Counter()
        self._memory: dict[str, int] = {}
        """The memory charged to each running job: a whole sandbox's, if it is the first in one."""

    def add(self, job: Job) -> None:
        self._due.setdefault(job.function, OrderedDict())[job.id] = job
        self._rotation.setdefault(job.function)

    def remove(self, job: Job) -> None:
        due = self._due.get(job.function)
        if due and due.pop(job.id, None) and not due:
            del self._due[job.function]
            self._rotation.pop(job.function, None)

    @property
    def room(self) -> int:
        return self.concurrency - len(self._memory)

    def would_wait(self, name: str) -> bool:
        """Whether a job of the function would wait, behind others or for a pause to end."""
        return name in self._due or name in self._paused

    def pause(self, name: str) -> bool:
        """Passes over a function until `resume`. Returns False if it was paused already."""
        was_free = name not in self._paused
        self._paused.add(name)
        return was_free

    def resume(self, name: str) -> None:
        self._paused.discard(name)
        self.wake(name)

    def wake(self, name: str) -> None:
        if name in self._due:
            self._rotation.setdefault(name)

    def take(self) -> Job | None:
        """The next job to run, if any may. The caller has to give it to `done` afterwards."""
        while self._rotation and len(self._memory) < self.concurrency:
            name = next(iter(self._rotation))
            function, running = self.function(name), self._running[name]
            if function and (name in self._paused or running >= share_of(function)):
                del self._rotation[name]  # until it is resumed, or one of its calls is done
                continue
            is_first = function and running % function.scaling.concurrency == 0
            memory = function.memory if function and is_first else 0
            if memory > self._memory_left and self._memory:
                return None
            job = next(iter(self._due[name].values()))
            # One that was sent again may have an attempt that has not let go of its slot.
            if job.id in self._memory or not self.admit(job):
                del self._rotation[name]
                continue
            self._rotation.move_to_end(name)
            self.remove(job)
            self._running[name] += 1
            self._memory[job.id] = memory
            self._memory_left -= memory
            return job
        return None

    def done(self, job: Job) -> None:
        self._memory_left += self._memory.pop(job.id)
        self._running[job.function] -= 1
        if not self._running[job.function]:
            del self._running[job.function]
        self.wake(job.function)


def share_of(function: Function) -> int:
    """How many of a function's background calls may run at once."""
    return max(function.scaling.concurrency * function.scaling.max_instances // 2, 1)
