"""The one path of an activation, however it came: fetch, run, judge and record."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import msgspec

from hotplate.aio.tasks import Tasks
from hotplate.clients.openwhisk import Answer, LogPolicy, Run
from hotplate.engine.core import Engine
from hotplate.fronts.openwhisk import actions, records, responses
from hotplate.fronts.openwhisk.actions import Action, Actions
from hotplate.fronts.openwhisk.backlog import RecordBacklog
from hotplate.fronts.openwhisk.dialects import Dialect
from hotplate.fronts.openwhisk.functions import ActionFunctions, UnknownKind
from hotplate.fronts.openwhisk.manifest import parse_size
from hotplate.fronts.openwhisk.message import EMPTY, Message, Parameters, Undecryptable
from hotplate.fronts.openwhisk.metrics import CONTAINER_STATES, STATUSES, WhiskMetrics
from hotplate.fronts.openwhisk.records import Acks, ActivationRecord
from hotplate.fronts.openwhisk.responses import Response, StatusCode
from hotplate.fronts.openwhisk.settings import InvokerSettings
from hotplate.model.admission import admit
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Fault, ImagePullError, NoExecutableError, Reason
from hotplate.model.invocation import Invocation, trace_headers

log = logging.getLogger(__name__)

_STEPS = {"initTime": "activationInit", "runTime": "activationRun", "logTime": "collectLogs"}
_MOST_STARTS = 3
_LONGEST_BACKOFF = 2.0
"""A longer back-off means that starts keep failing, which the controller should hear of."""


@dataclass(slots=True)
class Activation:
    message: Message
    labels: dict[str, str]
    """Fields for the activation's line in the server's log."""
    parameters: Parameters | None = None
    on_result: Callable[[ActivationRecord], None] | None = None
    """Gets the record before its logs, if the action ran and logs are collected."""

    # The invoker fills these in.
    action: Action | None = None
    run: Run | None = None
    response: Response | None = None
    record: ActivationRecord = field(default_factory=dict)
    is_finished: bool = False
    failed_starts: int = 0
    reserved: int = 0
    """The bytes of the backlog that its result holds until its record is added."""

    @property
    def status(self) -> int:
        return int(self.record["response"]["statusCode"])


@dataclass(eq=False, repr=False)
class Invoker:
    settings: InvokerSettings
    engine: Engine
    actions: Actions
    functions: ActionFunctions
    metrics: WhiskMetrics
    bodies: Budget
    backlog: RecordBacklog
    add_record: Callable[[ActivationRecord], None]
    note: Callable[[str, dict[str, str]], None]

    def __post_init__(self) -> None:
        self.is_enabled = True
        self.acks = Acks(self.settings)
        self.activations = Tasks()
        """The activations that `start` has begun."""
        self._dialect = self.settings.dialect

    def decrypt(self, message: Message) -> Parameters:
        """The message's parameters, decrypted. Raises `Undecryptable`."""
        return Parameters.of(message, self._dialect, self.settings.keys)

    def has_no_room_for(self, message: Message) -> bool:
        """Whether the activation would wait for long, as its record could not be kept."""
        return self._needs_storing(message) and self.backlog.refuses(str(message.action))

    def start(self, activation: Activation, size: int) -> asyncio.Task[None]:
        """Runs an activation in a task of its own, to outlast its caller. Raises `CallError`."""
        admit(claim := Claim(self.bodies, str(activation.message.action)), size)
        running = self.activations.spawn(self.activate(activation), "activation")
        running.add_done_callback(lambda _: claim.release())
        return running

    async def activate(self, activation: Activation) -> None:
        """Runs an activation and fills in its record. This never raises."""
        dialect, message = self._dialect, activation.message
        self.metrics.count("invoker_activation_start")
        try:
            await self._until_room(message)
            response = await self._respond(activation)
        except Exception:
            log.exception("the activation %s failed", message.activation_id)
            response = Response.failure(StatusCode.SYSTEM_ERROR, dialect.texts.not_provisioned)
        if activation.response is None:
            self._set_response(activation, response)
        assert activation.response is not None
        record = activation.record
        if activation.run:
            record["logs"] = records.logs_of(activation.run, activation.response, dialect)
        activation.is_finished = True
        self._reserve(activation, 0)
        try:
            if self._needs_storing(message):
                self._store(message, record)
            self._report(activation, activation.response)
        except Exception:  # it is still owed its acknowledgement
            log.exception("the activation %s was not recorded", message.activation_id)
        self.backlog.changed()
        if activation.run:
            activation.run.let_go()
        message.content, activation.parameters, activation.action = EMPTY, None, None

    def store_for_the_controller(self, message: Message, record: ActivationRecord) -> None:
        """Stores a record whose acknowledgement has only the id, for the controller to look up."""
        if message.blocking and not self._dialect.stores_blocking_calls:
            self._store(message, record)

    def _store(self, message: Message, record: ActivationRecord) -> None:
        if message.limit("storeActivations") is not False:
            extras = {"entityType": "activation", "updated": int(time.time() * 1000)}
            self.add_record(record | extras if self._dialect.stored_extras else record)

    def _needs_storing(self, message: Message) -> bool:
        is_wanted = message.limit("storeActivations") is not False
        return is_wanted and (self._dialect.stores_blocking_calls or not message.blocking)

    def _reserve(self, activation: Activation, size: int) -> None:
        self.backlog.in_memory.charge(str(activation.message.action), size - activation.reserved)
        activation.reserved = size

    async def _until_room(self, message: Message) -> None:
        if self._needs_storing(message):
            await self.backlog.until_room(str(message.action))

    async def _respond(self, activation: Activation) -> Response:
        message, texts = activation.message, self._dialect.texts
        try:
            parameters = activation.parameters or self.decrypt(message)
            action = await self.actions.get(str(message.action), message.revision)
        except Undecryptable as error:
            return self._refuse(message, StatusCode.DEVELOPER_ERROR, texts.not_decrypted, error)
        except actions.ActionNotFound:
            return self._refuse(message, StatusCode.APPLICATION_ERROR, texts.not_found)
        except actions.StoreUnavailable as error:
            return self._refuse(message, StatusCode.SYSTEM_ERROR, texts.not_fetched, error)
        except actions.InvalidAction:
            return self._refuse(message, StatusCode.SYSTEM_ERROR, texts.incompatible)
        ranges = self.settings.ranges if self._dialect.checks_limits else {}
        if problem := actions.out_of_range(action.limits, ranges, message.limit):
            return self._refuse(message, StatusCode.APPLICATION_ERROR, problem)
        while (response := await self._run(activation, action, parameters)) is None:
            await self._until_room(message)
        return response

    async def _run(
        self, activation: Activation, action: Action, parameters: Parameters
    ) -> Response | None:
        """Runs the action. Returns None if it did not begin, and is to be tried again."""
        message, dialect = activation.message, self._dialect
        try:
            function = await self.functions.function_for(action)
        except UnknownKind:
            why = f"the manifest has no {action.kind}"
            return self._refuse(message, StatusCode.SYSTEM_ERROR, dialect.texts.unknown_kind, why)
        except ValueError as error:
            text = dialect.texts.not_pulled.format(image=action.image)
            return self._refuse(message, StatusCode.DEVELOPER_ERROR, text, error)
        except CallError as error:
            activation.action = action
            if error.reason.fault is Fault.FUNCTION:
                return self._refuse(message, StatusCode.DEVELOPER_ERROR, error.message)
            text = dialect.texts.not_provisioned
            return self._refuse(message, StatusCode.SYSTEM_ERROR, text, error)
        activation.action = action
        if function.defect and function.defect.reason.fault is Fault.FUNCTION:
            return self._refuse(message, StatusCode.DEVELOPER_ERROR, function.defect.message)
        run = self._plan(activation, action, parameters)
        key = message.user.namespace.name
        if not dialect.shares_across_bindings:
            key += f"/{message.action.binding}"
        headers = trace_headers((message.trace_context or {}).items())
        call = self.engine.submit(
            Invocation(function.name, headers=headers, sharing_key=key, extra=run)
        )
        try:
            await call.result()
        except CallError as error:
            error.__traceback__ = None  # a cycle, through which the record would stay in memory
            if error.reason is Reason.NOT_STORED:
                return None
            if _may_start_again(activation, run, error):
                activation.failed_starts += 1
                await asyncio.sleep(error.retry_after or 0)
                return None
            activation.run = run if run.init_began or run.run_began else None
            return activation.response or responses.of_failure(error, run, action, dialect)
        finally:
            activation.labels["containerType"] = CONTAINER_STATES.get(call.record.start, "")
            if call.record.start == "cold":
                self.functions.started_cold(function)
            if activation.run is None:
                run.let_go()
        assert activation.response is not None
        return activation.response

    def _plan(self, activation: Activation, action: Action, parameters: Parameters) -> Run:
        message, dialect, settings = activation.message, self._dialect, self.settings

        def judge(answer: Answer) -> str | None:
            prefix = _size(message.limit("truncationSize"), settings.result_prefix)
            activation.run, response = run, responses.of_answer(answer, run, dialect, prefix)
            self._set_response(activation, response)
            if self._needs_storing(message):  # now, since the sandbox's next call asks for room
                self._reserve(activation, len(response.result))
            return response.cause if response.status >= StatusCode.DEVELOPER_ERROR else None

        timeout = action.limits["timeout"] / 1000
        log_limit = min(action.limits["logs"] * dialect.log_unit, settings.log_limit)
        if action.binary and self.functions.has_agent(action.kind):  # which has it unpacked
            action = msgspec.structs.replace(action, code=None)
        payloads = Payloads(message, action, parameters, dialect)
        policy = LogPolicy(
            None if dialect.no_logs_at_zero and not log_limit else log_limit,
            dialect.log_overhead,
            self.functions.has_markers(action),
            dialect.marker_silence,
            dialect.longest_marker_wait,
            dialect.survives_truncation,
        )
        run = Run(
            payloads.init,
            payloads.run,
            max(timeout, dialect.shortest_init_timeout),
            timeout,
            _size(message.limit("maxPayloadSize"), settings.result_limit),
            policy,
            judge,
        )
        if self._needs_storing(message):
            run.may_begin = partial(self.backlog.has_room_soon, str(message.action))
        return run

    def _set_response(self, activation: Activation, response: Response) -> None:
        run, activation.response = activation.run, response
        activation.record = records.record_of(
            activation.message, activation.action, run, response, self._dialect
        )
        if activation.on_result and run and run.log_policy.limit is not None:
            activation.on_result(activation.record.copy())

    def _refuse(
        self, message: Message, status: StatusCode, text: str, why: object = ""
    ) -> Response:
        """Fails an activation that never ran, and enters it in hotplate's own history too."""
        reason = Reason.START_FAILED if status is StatusCode.SYSTEM_ERROR else Reason.LOAD_FAILED
        error = CallError(reason, f"{text} ({why})" if why else text)
        self.engine.refuse(Invocation(str(message.action)), error)
        return Response.failure(status, text)

    def _report(self, activation: Activation, response: Response) -> None:
        message, metrics, run = activation.message, self.metrics, activation.run
        metrics.count("activations_status_counter", STATUSES[response.status])
        metrics.observe("activations_resultSize_counter_bytes", len(response.result))
        times: Mapping[str, float | None] = {}
        if run:
            running = run.ended - run.run_began if run.run_began and run.ended else None
            times = {"initTime": run.init_took, "runTime": running, "logTime": run.logs_took}
            metrics.observe("activations_logsSize_counter_bytes", sum(map(len, run.logs)))
        fields = {
            "tid": message.transid[0],
            "aid": message.activation_id,
            "account": message.user.subject,
            "namespace": message.user.namespace.name,
            "function": str(message.action),
            **activation.labels,
            "activationStatus": STATUSES[response.status],
        }
        for name, seconds in times.items():
            if seconds is not None:
                metrics.observe(f"invoker_{_STEPS[name]}_finish_seconds", seconds)
                fields[name] = f"{seconds * 1000:.1f}"
        self.note("invocation completed", fields)


class Payloads:
    """The bodies of /init and /run."""

    def __init__(
        self, message: Message, action: Action, parameters: Parameters, dialect: Dialect
    ) -> None:
        self._action, self._parameters, self._dialect = action, parameters, dialect
        # All are strings: a number would kill the Python runtime.
        self._context = {
            "namespace": message.user.namespace.name,
            "action_name": f"/{message.action}",
            "action_version": action.version,
            "activation_id": message.activation_id,
            "transaction_id": message.transid[0],
        }
        if action.gets_api_key and (key := (message.user.authkey or {}).get("api_key")):
            self._context["api_key"] = str(key)

    def init(self, deadline: float) -> bytes:
        action = self._action
        context = {f"__OW_{name.upper()}": text for name, text in self._until(deadline).items()}
        own = {name: self._as_variable(value) for name, value in self._parameters.for_init.items()}
        env = context | own if self._dialect.parameters_override_context else own | context
        value = {"name": action.name, "main": action.main, "binary": action.binary, "env": env}
        # Apache's skeleton would write even empty code over the image's own program.
        code = {} if action.code is None else {"code": action.code}
        return msgspec.json.encode({"value": value | code})

    def run(self, deadline: float, trace: Mapping[str, str]) -> bytes:
        context = {**self._until(deadline), **trace}
        return msgspec.json.encode({"value": self._parameters.for_run, **context})

    def _until(self, deadline: float) -> dict[str, str]:
        return self._context | {"deadline": str(int(deadline * 1000))}

    def _as_variable(self, value: msgspec.Raw) -> str | msgspec.Raw:
        text = msgspec.json.format(bytes(value), indent=-1)
        if text.startswith(b'"'):
            return value
        return self._dialect.null_variable if text == b"null" else text.decode(errors="replace")


def _may_start_again(activation: Activation, run: Run, error: CallError) -> bool:
    """Whether the activation lost a sandbox that was still starting, and so has run nothing.

    One such loss fails all that wait for the action, and four system errors among ten activations
    make the controller take the invoker for unhealthy.
    """
    is_lost = error.reason in (Reason.START_FAILED, Reason.LOAD_FAILED, Reason.SANDBOX_LOST)
    return (
        is_lost
        and not isinstance(error, ImagePullError | NoExecutableError)
        and not (run.init_began or run.run_began)
        and activation.failed_starts + 1 < _MOST_STARTS
        and (error.retry_after or 0) <= _LONGEST_BACKOFF
    )


def _size(own: object, most: int) -> int:
    """A size limit: the user's own if that is valid and smaller, or else the system's."""
    try:
        return min(parse_size(own), most) if isinstance(own, str) else most
    except ValueError:
        return most
