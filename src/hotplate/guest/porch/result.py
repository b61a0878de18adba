"""Checks a function's result, in the same words whichever evaluator ran it."""

import json
from collections.abc import Iterator
from typing import Any

import yaml

from hotplate.agent.processes import Finished, describe_end
from hotplate.clients import krm
from hotplate.guest.porch.builtins.yaml_errors import explain

ERROR_TRAILER = "hotplate-error"
"""The gRPC trailer that tells a runner's own errors from those of the connection to it."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DEEPEST = 500
_FIELD_TYPES = {"items": list, "results": list, "functionConfig": dict}
_NULLS = ("", "~", "null", "Null", "NULL")


class EvaluationError(Exception):
    """The end of an evaluation that has no result. `code` names a gRPC status."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code


def failure_of(image: str, what: str) -> str:
    return f"function {image} failed: {what}"


def check_result(image: str, finished: Finished, size_limit: int) -> bytes:
    """The gRPC response for a good result. Slow for a large list. Raises `EvaluationError`."""
    code, stdout, stderr = finished
    if (size := len(krm.encode(stdout))) > size_limit:
        sizes = f"its output of {size} bytes or more is over the limit of {size_limit}"
        raise EvaluationError("RESOURCE_EXHAUSTED", failure_of(image, sizes))
    try:
        results, problem = _results_in(stdout), ""
    except ValueError as error:
        results, problem = [], f"its output is not a ResourceList: {error}"
    if not code and not problem:
        # A long log is no reason to lose a good result.
        room = max(size_limit - size - 8, 0)
        return krm.encode(stdout, stderr[max(len(stderr) - room, 0) :])
    what = f"it {describe_end(code)}"
    if problem and (stdout or not code):
        what += f", and {problem}"
    parts = [failure_of(image, what), *map(_render, results)]
    if stderr.strip():
        parts.append(f"stderr:\n{stderr.decode(errors='replace').rstrip()}")
    raise EvaluationError("INTERNAL", "\n\n".join(parts).encode(errors="replace").decode())


def _results_in(output: bytes) -> list[Any]:
    """The `results` of a ResourceList. Raises `ValueError` if the output is not one."""
    if not output.strip():
        raise ValueError("it is empty")
    try:
        document = json.loads(output)
    except (ValueError, RecursionError):
        document = _outline(output)
    if not isinstance(document, dict):
        raise ValueError("it is not an object")
    if document.get("kind") != "ResourceList":
        raise ValueError(f"its kind is {str(document.get('kind'))[:100]}")
    for key, kind in _FIELD_TYPES.items():
        if not isinstance(document.get(key), kind | None):
            raise ValueError(f"{key} is not a {'list' if kind is list else 'map'}")
    return list(document.get("results") or ())


def _outline(output: bytes) -> Any:
    """The document with only `results` filled in, read by events so that no stack overflows."""
    try:
        events = _content(output)
        documents = [_read(first, events, 0, keep=True) for first in events]
    except yaml.YAMLError as error:
        raise ValueError(explain(error)) from None
    if len(documents := [each for each in documents if each is not None]) != 1:
        raise ValueError(f"it has {len(documents)} documents")
    return documents[0]


def _content(output: bytes) -> Iterator[Any]:
    anchors = set()
    for event in yaml.parse(output, _LOADER):
        if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
            raise ValueError(f"the alias *{str(event.anchor)[:100]} has no anchor")
        if isinstance(event, yaml.NodeEvent):
            anchors.add(event.anchor)
            yield event
        elif isinstance(event, yaml.CollectionEndEvent):
            yield event


def _read(first: Any, events: Iterator[Any], depth: int, *, keep: bool) -> Any:
    if isinstance(first, yaml.ScalarEvent):
        return None if not first.style and first.value in _NULLS else first.value
    if isinstance(first, yaml.AliasEvent):
        return None
    if depth > _DEEPEST:
        raise ValueError("it nests too deeply")
    parts: list[Any] = []
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            break
        is_kept = keep and (depth > 0 or parts[-1:] == ["results"])
        part = _read(event, events, depth + 1, keep=is_kept)
        if keep:
            parts.append(part)
    if isinstance(first, yaml.SequenceStartEvent):
        return parts
    return dict(zip(map(str, parts[::2]), parts[1::2], strict=True))


def _render(result: Any) -> str:
    result = result if isinstance(result, dict) else {"message": result}
    maps = {key: value for key, value in result.items() if isinstance(value, dict)}
    reference, field = maps.get("resourceRef", {}), maps.get("field", {})
    keys = ("apiVersion", "kind", "namespace", "name")
    subject = "/".join(str(reference[key]) for key in keys if reference.get(key))
    head = (f"[{result.get('severity') or 'info'}]", subject, str(field.get("path") or ""))
    return f"{' '.join(filter(None, head))}: {result.get('message') or ''}"
