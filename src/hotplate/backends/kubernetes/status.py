"""Reads what has become of a pod from its status."""

from collections.abc import Iterable

from hotplate.backends.kubernetes import names
from hotplate.backends.sandbox import with_last_line
from hotplate.clients.kubernetes.api import Object
from hotplate.engine.backend import Exit
from hotplate.model.errors import CallError, ImagePullError, Reason
from hotplate.model.pods import FUNCTION_CONTAINER

_STARTING = ("PodInitializing", "ContainerCreating")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")
_WAIT = "if an autoscaler is to add a node, raise --wait-for-node"
_WHEN_STOPPED = (None, 0, 137, 143)


def address(pod: Object) -> str | None:
    return str(_status(pod).get("podIP", "")) or None


def is_running(pod: Object) -> bool:
    return "running" in _function_container(pod).get("state", {})


def is_ready(pod: Object) -> bool:
    conditions = _status(pod).get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def phase(pod: Object) -> str:
    return str(_status(pod).get("phase", ""))


def ends(pod: Object, containers: Iterable[str]) -> list[Object] | None:
    """How each of these containers ended, once all have."""
    states = {e["name"]: e.get("state", {}) for e in _status(pod).get("containerStatuses", ())}
    found = [states.get(name, {}).get("terminated") for name in containers]
    return found if all(found) else None


def restarts(pod: Object) -> int:
    return int(_function_container(pod).get("restartCount", 0))


def unschedulable(pod: Object) -> CallError | None:
    if _status(pod).get("nominatedNodeName"):  # others are being evicted to make room for it
        return None
    for condition in _status(pod).get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            return _failure(pod, f"is Unschedulable: {condition.get('message')} ({_WAIT})")
    return None


def start_error(pod: Object) -> CallError | None:
    """Why the pod is not going to start, if that is known."""
    status = _status(pod)
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = each.get("state", {}).get("waiting") or {"reason": _STARTING[0]}
        end = each.get("state", {}).get("terminated") or each.get("lastState", {}).get("terminated")
        is_up = "running" in each.get("state", {}) or each.get("ready")
        if end and not is_up and (end["exitCode"] or each["name"] == FUNCTION_CONTAINER):
            output = end.get("message", "").strip()
            how = f"{end.get('reason')}, code {end['exitCode']}"
            how += ", CrashLoopBackOff" if waiting.get("reason") == "CrashLoopBackOff" else ""
            what = f"cannot start: its container {each['name']} ended ({how})"
            return _failure(pod, with_last_line(what, output), output)
        if (reason := waiting.get("reason")) not in _STARTING:
            kind = ImagePullError if reason in _PULL_FAILURES else CallError
            return _failure(pod, f"cannot start: {reason}: {waiting.get('message')}", kind=kind)
    if status.get("phase") in ("Failed", "Succeeded"):
        return _failure(pod, f"cannot start: {status.get('reason')}: {status.get('message')}")
    return None


def termination(pod: Object, restarts_before: int) -> Object | None:
    """How the function's container ended, if it has since its restart count was that given."""
    ours = _function_container(pod)
    state = ours.get("state", {})
    was_restarted = restarts(pod) > restarts_before or "waiting" in state
    earlier = ours.get("lastState", {}).get("terminated") if was_restarted else None
    end: Object | None = earlier or state.get("terminated")
    return end


def exit_of(pod: Object, end: Object | None, *, deleted: bool) -> Exit:
    """The pod's end as an `Exit`. `deleted` says that somebody else has deleted it."""
    code = end["exitCode"] if end else None
    out_of_memory = bool(end and end.get("reason") == "OOMKilled")
    by_itself = out_of_memory or code not in _WHEN_STOPPED
    taken = "was deleted from outside hotplate" if deleted and not by_itself else ""
    for condition in _status(pod).get("conditions", ()):
        if condition["type"] == "DisruptionTarget" and condition["status"] == "True":
            taken = f"was evicted: {condition.get('message')}"
    if _status(pod).get("reason") == "Evicted":
        taken = f"was evicted: {_status(pod).get('message')}"
    return Exit.of_container(code, out_of_memory=out_of_memory, taken=taken)


def _failure(
    pod: Object, what: str, detail: str = "", kind: type[CallError] = CallError
) -> CallError:
    return kind(Reason.START_FAILED, f"the pod {names.name_of(pod)} {what}", detail)


def _status(pod: Object) -> Object:
    return dict(pod.get("status") or {})


def _function_container(pod: Object) -> Object:
    statuses = _status(pod).get("containerStatuses", ())
    return next((each for each in statuses if each["name"] == FUNCTION_CONTAINER), {})
