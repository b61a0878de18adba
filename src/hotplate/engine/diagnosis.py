"""Says why a sandbox or a call in it failed, and so whose fault that is."""

from hotplate.engine.backend import Exit, Instance
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Command
from hotplate.model.units import format_size
from hotplate.scheduler.state import Sandbox


def call_error(sandbox: Sandbox, instance: Instance, error: CallError) -> CallError:
    """The real cause of an error that the runtime reported for one call."""
    killed = error.reason is Reason.CRASHED
    if error.reason is Reason.OUT_OF_MEMORY or (killed and instance.ran_out_of_memory()):
        return _out_of_memory(sandbox, error.detail)
    if killed and sandbox.function and isinstance(sandbox.function.entry, Command):
        return CallError(Reason.HANDLER_ERROR, error.message, error.detail)
    return error


def exit_error(
    sandbox: Sandbox, ended: Exit, why: str, output: str, *, began_loading: bool
) -> CallError:
    """The error for a sandbox that died. `why` is given if the runtime gave up on it."""
    if ended.out_of_memory:
        return _out_of_memory(sandbox, output)
    message = f"the sandbox {why or ended}"
    if ended.taken:
        return CallError(Reason.SANDBOX_LOST, message, output)
    if sandbox.ready_at:
        return CallError(Reason.CRASHED, message, output)
    if began_loading:
        return CallError(Reason.LOAD_FAILED, f"{message} while loading", output)
    return CallError(Reason.START_FAILED, message, output)


def _out_of_memory(sandbox: Sandbox, detail: str) -> CallError:
    limit = f" of {format_size(sandbox.memory)}" if sandbox.memory else ""
    return CallError(Reason.OUT_OF_MEMORY, f"the sandbox went past its memory limit{limit}", detail)
