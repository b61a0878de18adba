"""One sandbox of an action. Its first activation runs /init, whose variables are that one's."""

import asyncio
import time
from functools import partial

from hotplate.aio.tasks import Tasks
from hotplate.clients.openwhisk import Answer, Run
from hotplate.engine.backend import Instance, LoadSpec
from hotplate.engine.runtime import Exchange, Runtime, Session, SessionListener
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, WebServer
from hotplate.model.units import format_duration
from hotplate.runtimes.openwhisk.logs import Lines, Log, OutputRouter, Sink
from hotplate.runtimes.openwhisk.request import RuntimeRequest, Undelivered

_UNAVAILABLE = 503
_LATE_OUTPUT_WAIT = 0.05
_LAST_OUTPUT_WAIT = 1.0
_INTERNAL_ERROR = "the invoker failed while it ran the action; its log says why"


class WhiskRuntime:
    def __init__(self, inner: Runtime) -> None:
        self._inner = inner

    async def attach(self, instance: Instance, listener: SessionListener) -> "WhiskSession":
        return WhiskSession(await self._inner.attach(instance, listener), instance, listener)


class WhiskSession:
    def __init__(self, inner: Session, instance: Instance, listener: SessionListener) -> None:
        self._inner, self._instance, self._listener = inner, instance, listener
        self._output = OutputRouter(listener.wrote_late)
        self._is_server = True
        """False for our agent, which says whose each line is and sends it before the reply."""
        self._init: asyncio.Future[Answer | Exception] | None = None
        self._trace: dict[str, str] = {}
        self._is_closed = False
        self._tasks = Tasks()

    async def load(self, function: Function, provision: LoadSpec) -> "WhiskSession":
        self._inner = await self._inner.load(function, provision)
        self._is_server = isinstance(function.entry, WebServer)
        self._output.is_shared = function.scaling.concurrency > 1
        self._listener.divert_output(self._output.lines.write)
        return self

    def send(self, exchange: Exchange) -> None:
        task = self._tasks.spawn(self._activate(exchange), "activate")
        task.add_done_callback(partial(self._ended, exchange))

    def cancel(self, exchange: Exchange) -> None:
        """An activation runs to its end whatever its caller does."""

    def consumed(self, exchange: Exchange, size: int) -> None:
        """No reply of ours is streamed."""

    async def wind_down(self) -> None:
        """OpenWhisk gives an action no warning."""

    async def close(self, *, read_to_end: bool) -> None:
        await self._inner.close(read_to_end=read_to_end)
        self._is_closed = True
        await self._tasks.cancel()  # the engine ends their calls, with the cause
        self._output.close()

    def _ended(self, exchange: Exchange, task: asyncio.Task[None]) -> None:
        """An activation that raised still holds its slot, in a sandbox whose state is unknown."""
        if not self._is_closed and (task.cancelled() or task.exception()):
            self._listener.spoil("the invoker failed")
            exchange.fail(CallError(Reason.START_FAILED, _INTERNAL_ERROR))

    async def _activate(self, exchange: Exchange) -> None:
        run = exchange.invocation.extra
        assert isinstance(run, Run)
        if run.may_begin and not await run.may_begin():
            exchange.fail(CallError(Reason.NOT_STORED, "it waits for room for its record"))
            return
        log, is_alone = Log(run, exchange.log), not self._output.is_shared
        own_lines = Lines(log.add)
        if is_alone:
            self._output.begin(log)
        try:
            failure = await self._attempt(exchange, run, own_lines.write)
            if failure:
                self._listener.spoil("its action failed")
            await self._collect_logs(run, log, has_failed=failure is not None)
        except Undelivered:
            self._listener.spoil("it turned an activation away")
            run.run_began = 0.0
            exchange.undelivered()
            return
        finally:
            own_lines.flush()
            if is_alone:
                self._output.end()
        if failure:
            exchange.fail(failure)
        else:
            exchange.reply(200, (), b"")

    async def _attempt(self, exchange: Exchange, run: Run, log: Sink) -> CallError | None:
        """Runs the action, and returns any failure. Raises `Undelivered` if it may be resent."""
        is_warm = self._init is not None and self._init.done()
        try:
            answer = await self._initialize(exchange, run, log)
            if answer.status == 200:
                run.run_began = time.time()
                request = RuntimeRequest(self._inner, exchange, run.result_limit, log)
                body = run.run_body(run.run_began + run.timeout, self._trace_of(exchange))
                answer = await request.post("/run", body, run.timeout)
        except TimeoutError:
            limit = format_duration(run.timeout if run.run_began else run.init_timeout)
            return CallError(Reason.TIMEOUT, f"the action ran past its timeout of {limit}")
        except CallError as error:
            return error.copy()
        except Undelivered:
            if is_warm or not run.run_began:
                run.init_began, run.init_took = 0.0, None
                raise
            # Or an action that exits after its /init would be started again and again.
            return CallError(Reason.CRASHED, "the action stopped listening")
        finally:
            run.ended = time.time()
        if answer.status == _UNAVAILABLE and is_warm:
            raise Undelivered
        why = run.judge(answer)
        return None if why is None else CallError(Reason.HANDLER_ERROR, why)

    def _trace_of(self, exchange: Exchange) -> dict[str, str]:
        """The trace variables. A runtime keeps them, so an earlier activation's are emptied."""
        given = {name.decode(): value.decode() for name, value in exchange.invocation.headers}
        self._trace = dict.fromkeys(self._trace, "") | given
        return self._trace

    async def _initialize(self, exchange: Exchange, run: Run, log: Sink) -> Answer:
        """Posts /init once. Activations that come while it is under way share its outcome."""
        if self._init is None:
            self._init = asyncio.get_running_loop().create_future()
            run.init_began = time.time()
            request = RuntimeRequest(self._inner, exchange, run.result_limit, log)
            try:
                body = run.init_body(run.init_began + run.init_timeout)
                self._init.set_result(await request.post("/init", body, run.init_timeout))
            except (CallError, TimeoutError, Undelivered) as error:
                self._init.set_result(error)
            finally:
                run.init_took = time.time() - run.init_began
                if not self._init.done():
                    self._init.set_result(CallError(Reason.START_FAILED, _INTERNAL_ERROR))
        elif not self._init.done():
            run.init_began = time.time()
            await asyncio.shield(self._init)
        if isinstance(outcome := self._init.result(), Exception):
            raise outcome
        return outcome

    async def _collect_logs(self, run: Run, log: Log, *, has_failed: bool) -> None:
        policy = run.log_policy
        self._instance.flush_output()
        if not self._is_server or self._output.is_shared or policy.limit is None:
            run.logs_are_whole = True
        elif has_failed:
            run.logs_are_whole = await log.wait_for_markers(_LAST_OUTPUT_WAIT, _LAST_OUTPUT_WAIT)
        elif policy.has_markers:
            run.logs_are_whole = await log.wait_for_markers(policy.silence, policy.longest_wait)
        else:
            await log.wait_for_markers(_LATE_OUTPUT_WAIT, policy.longest_wait)
            run.logs_are_whole = True
        run.logs_took = time.time() - run.ended
        is_too_long = run.logs_are_cut and self._is_server and not policy.survives_truncation
        if is_too_long or not run.logs_are_whole:
            self._listener.spoil("its logs were too long" if is_too_long else "it wrote no marker")
