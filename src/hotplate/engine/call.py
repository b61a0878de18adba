"""One call, from its arrival to its record.

A call is driven by callbacks, so a slot passes to the next call in the same step that frees it,
and nothing is left to clean up in a task that may have been cancelled.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from hotplate.aio.deadlines import Deadline
from hotplate.engine.driver import Driver, now
from hotplate.engine.external_lease import ExternalLease
from hotplate.engine.log_lines import LogLines
from hotplate.engine.runtime import STREAM_WINDOW
from hotplate.engine.slots import Slots
from hotplate.engine.stream import ReplyStream
from hotplate.model.budget import NEGLIGIBLE
from hotplate.model.errors import CallError, Fault, Reason
from hotplate.model.invocation import Headers, Invocation, Reply, StartKind
from hotplate.model.record import Output, Record
from hotplate.model.units import format_duration
from hotplate.scheduler.state import Lease

log = logging.getLogger(__name__)

_MOST_DELIVERIES = 5
_NEVER_DELIVERED = f"{_MOST_DELIVERIES} sandboxes in a row were gone before the call reached them"
_KILLED = ("Was-Killed", "1")
"""A header of a command's report, if the command was killed, perhaps for its memory."""
_DEATHS = (Reason.CRASHED, Reason.SANDBOX_LOST)
_WARM = StartKind.WARM


class Call:
    """Await `result` for the reply, or ask for a callback with `when_answered`.

    `record` is complete once the sandbox has finished.
    """

    __slots__ = (
        "id",
        "invocation",
        "record",
        "deadline",
        "_outcome",
        "_future",
        "_callback",
        "_driver",
        "_lease",
        "_slots",
        "_arrived",
        "_granted",
        "_timeout",
        "_deliveries",
        "_resent",
        "_caller_deadline",
        "_stream",
        "_logs",
        "_abandoned",
        "_ended",
    )

    def __init__(self, driver: Driver, call_id: str, invocation: Invocation) -> None:
        self.id = call_id
        self.record = Record(call_id, time.time(), invocation.function)
        if driver.observer.tracer:
            # A copy, because the caller may submit its own again.
            headers = driver.observer.call_began(self.record, invocation.headers)
            invocation = replace(invocation, headers=headers)
        self.invocation = invocation
        self.deadline = 0.0
        self._outcome: Reply | CallError | None = None
        self._future: asyncio.Future[Reply] | None = None
        self._callback: Callable[[Reply | CallError], object] | None = None
        self._driver = driver
        self._lease = Lease(self, invocation.function, invocation.sharing_key)
        self._slots: Slots | None = None
        self._arrived = self._granted = now()
        self._timeout = 0.0
        self._deliveries = self._resent = 0
        self._caller_deadline: Deadline | None = None
        self._stream: ReplyStream | None = None
        self._logs: LogLines | None = None
        self._abandoned: CallError | None = None
        self._ended = False

    # For the caller

    def begin(self, lease: ExternalLease | None = None) -> None:
        driver = self._driver
        if self.invocation.patience is not None:
            self._caller_deadline = Deadline(self.invocation.patience, self._deadline_passed)
        if lease is None or not lease.held:
            driver.apply(driver.scheduler.submit(self._lease, self._arrived))
            return
        self._lease, slots = lease.transfer()
        self._lease.owner, self._lease.term = self, None
        assert slots.sandbox.function is not None
        driver.apply(driver.scheduler.renew(self._lease, slots.sandbox.function.timeout, now()))
        self.granted(slots)

    def when_answered(self, callback: Callable[[Reply | CallError], object]) -> None:
        """Calls back once, with the reply or the error: at once, if the call has one already.

        That costs no task and no turn of the loop. The callback may submit or abandon calls. By
        then the record has its times, and unless the reply is a stream the slot is free.
        """
        self._callback = callback
        if self._outcome is not None:
            self._answer()

    @property
    def answer(self) -> asyncio.Future[Reply]:
        """The reply or the error, as a future."""
        if self._future is None:
            self._future = self._driver.loop.create_future()
            if self._outcome is not None:
                self._answer()
        return self._future

    async def result(self) -> Reply:
        """Waits for the reply, or raises `CallError`. Cancelling this cancels the call."""
        try:
            return await self.answer
        except asyncio.CancelledError:
            self.abandon()
            raise

    def abandon(self, error: CallError | None = None) -> None:
        """Cancels the call. The caller hears at once, but the slot is held until the call stops."""
        if self._ended or self._abandoned:
            return
        self._abandoned = error or CallError(Reason.CANCELLED, "the caller went away")
        self._conclude(self._abandoned)
        if self._slots is None or not self._slots.cancel(self):
            self._end(self._abandoned)
        else:
            self._answer()

    # For the engine

    def granted(self, slots: Slots) -> None:
        if self._ended:
            return
        record, sandbox, start = self.record, slots.sandbox, self._lease.start
        function = sandbox.function
        assert function is not None
        self._slots = slots
        self._granted = granted = self._driver.timers.now  # when the scheduler granted it
        self._timeout = timeout = function.timeout
        waited = granted - self._arrived
        if start is _WARM:
            record.start = "warm"
        else:
            record.start, record.starting = start.value, min(waited, granted - sandbox.bound_at)
        record.queued = waited - record.starting
        record.sandbox, record.revision = sandbox.id, function.revision
        self.deadline = record.time + waited + timeout
        if self.invocation.patience is not None:
            self.deadline = min(self.deadline, record.time + self.invocation.patience)
        slots.send(self)

    def revoked(self, error: CallError) -> None:
        if self._slots and not self._ended:
            self._slots.cancel(self)
            may_resend = self._resent < self.invocation.resends and not self._abandoned
            if may_resend and error.reason in _DEATHS:
                self._resent += 1
                self._requeue()
                return
        self._end(error.copy())

    # For the runtime: see `Exchange`

    def log(self, stream: str, data: bytes) -> None:
        assert self._slots is not None
        if self._ended:
            self._slots.output.write_late(stream, data)
            return
        if self._logs is None:
            limit = self._driver.limits.log_size
            self._logs = LogLines(self._emit, self._slots.output.redactor, limit)
        self._logs.write(stream, data)

    def reply(self, status: int, headers: Headers, body: bytes) -> None:
        if status == 500 and _KILLED in headers and self._ran_out_of_memory():
            self.fail(CallError(Reason.OUT_OF_MEMORY, ""))
            return
        if self._outcome is None and not (self._future and self._future.cancelled()):
            self.record.status = status
            if len(body) > NEGLIGIBLE and (claim := self.invocation.claim):
                claim.charge(len(body))
            self._outcome = Reply(status, headers, body)
        self._end(None)

    def begin_stream(self, status: int, headers: Headers) -> None:
        if self._outcome is None and not (self._future and self._future.cancelled()):
            self.record.status = status
            self.record.running = now() - self._granted
            self._stream = ReplyStream(self._read, self.abandon, self.invocation.claim)
            self._outcome = Reply(status, headers, stream=self._stream)
            self._renew()
            self._answer()

    def chunk(self, data: bytes) -> None:
        if self._stream and not self._abandoned:
            self._stream.feed(data)
            self._renew()

    def end_stream(self) -> None:
        self._end(None)

    def progressed(self) -> None:
        self._renew()

    def awaits_caller(self) -> None:
        self._renew(awaits_caller=True)

    def fail(self, error: CallError) -> None:
        assert self._slots is not None
        if error.reason is Reason.CRASHED and self._slots.died.is_set():
            return  # how it ended says more, and is on its way
        # Stopping early is what a cancelled call was asked to do.
        self._end(None if self._abandoned else self._slots.diagnose(error))

    def undelivered(self) -> None:
        self._deliveries += 1
        if self._ended or self._abandoned:
            self._end(None)
        elif self._deliveries >= _MOST_DELIVERIES:
            self._end(CallError(Reason.START_FAILED, _NEVER_DELIVERED))
        else:
            old = self._requeue()
            self._driver.apply(self._driver.scheduler.release(old, now()))

    def turned_away(self) -> None:
        slots = self._slots
        assert slots is not None
        assert slots.sandbox.function is not None
        timeout = slots.sandbox.function.scaling.start_timeout
        if self._ended or self._abandoned:
            self._end(None)
        elif now() - self._arrived > timeout:
            message = f"other servers' calls filled its sandboxes for {format_duration(timeout)}"
            self._end(CallError(Reason.START_TIMEOUT, message))
        else:
            slots.mark_taken(self._requeue())

    def _requeue(self) -> Lease:
        """Queues the call again. Returns its old lease, which still holds its slot."""
        assert self._slots is not None
        self._slots.forget(self)
        self._slots = None
        driver, old = self._driver, self._lease
        self._lease = Lease(self, old.function, old.sharing_key)
        old.owner = None
        driver.apply(driver.scheduler.submit(self._lease, now(), again=True))
        return old

    def _read(self, size: int) -> None:
        if not self._ended and self._slots:
            self._slots.consumed(self, size)
            self._renew()

    def _renew(self, *, awaits_caller: bool = False) -> None:
        """Restarts the timeout, which limits a stream's silence but not a slow caller's delay."""
        driver, term = self._driver, self._timeout
        if awaits_caller or (self._stream and self._stream.unread >= STREAM_WINDOW // 2):
            term += driver.limits.stall_timeout
        driver.apply(driver.scheduler.renew(self._lease, term, now()))

    def _deadline_passed(self) -> None:
        timeout = format_duration(self.invocation.patience or 0)
        self.abandon(CallError(Reason.DEADLINE_EXCEEDED, f"the caller's {timeout} have passed"))

    def _emit(self, stream: str, text: str) -> None:
        record = self.record
        output = Output(time.time(), record.function, record.sandbox, self.id, stream, text)
        self._driver.observer.function_wrote(output)

    def _ran_out_of_memory(self) -> bool:
        return bool(not self._ended and self._slots and self._slots.instance.ran_out_of_memory())

    def _conclude(self, error: CallError | None) -> None:
        """Ends the reply's stream, or else makes the error the outcome if there is none yet."""
        if self._stream:
            self._stream.end(error)
        elif self._outcome is None:
            self._outcome = error

    def _answer(self) -> None:
        """Gives the outcome to whoever has asked for it and has not had it."""
        outcome, future, callback = self._outcome, self._future, self._callback
        if outcome is None:
            return
        if future and not future.done():
            if isinstance(outcome, Reply):
                future.set_result(outcome)
            else:
                future.set_exception(outcome)
                future.exception()  # a caller that has left will never look
        if callback:
            self._callback = None
            try:
                callback(outcome)
            except Exception:
                log.exception("the answer to call %s could not be passed on", self.id)

    def _end(self, error: CallError | None) -> None:
        if self._ended:
            return
        record, driver, ended = self.record, self._driver, now()
        if self._slots:
            self._slots.finish(self)
            record.running = ended - self._granted
        else:
            record.queued = ended - self._arrived
        self._ended = True
        if self._caller_deadline:
            self._caller_deadline.cancel()
        if self._logs:
            self._logs.flush()
            record.log_size = self._logs.size
            self._logs = None
        if self._abandoned and (error is None or error.reason.fault is not Fault.FUNCTION):
            error = self._abandoned
        if error:
            record.outcome, record.fault = error.reason.value, error.reason.fault.value
            record.cause, record.detail = error.message, error.detail
        if error or self._stream:
            self._conclude(error)
        # Without the cycle, this call is freed at once and not by the garbage collector.
        self._lease.owner = None
        driver.apply(driver.scheduler.release(self._lease, ended))
        self._answer()
        driver.observer.call_ended(record)
        if record.function not in driver.scheduler.state.functions:
            driver.observer.function_removed(record.function)
