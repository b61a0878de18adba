"""What can be imported ahead of a function, and the probe that decides it."""

import asyncio
import contextlib
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from hotplate.artifacts.import_prefix import Import, modules_among, read_import_prefix, third_party
from hotplate.backends.process.instance import ProcessInstance
from hotplate.model.function import Function, Handler, Template
from hotplate.model.language import PYTHON

MIN_SAVING = 0.01
"""The seconds that preloading must save to be worth a parent."""

_PROBE_TIMEOUT = 60.0
_MAX_REASON_LENGTH = 100

_decode_reply = msgspec.json.Decoder(float | str).decode


@dataclass(frozen=True, slots=True)
class HostFeatures:
    has_namespaces: bool = False
    has_cpu_cgroup: bool = False


@dataclass(frozen=True, slots=True)
class PreloadPlan:
    """All that sets a parent and its forks apart. Functions with equal plans share one."""

    template: Template
    variables: frozenset[tuple[str, str]]
    imports: tuple[Import, ...]


@dataclass(frozen=True, slots=True)
class Proposal:
    """A plan for a function's whole import prefix, and what those imports must not depend on."""

    plan: PreloadPlan
    own_names: frozenset[str]
    unknown_variables: frozenset[str]


def can_autopreload(template: Template) -> bool:
    environment = template.environment
    return (
        sys.platform == "linux"
        and environment.learn_preload
        and environment.runtime == PYTHON.name
        and bool(environment.dependencies or environment.interpreter)
        and not (environment.server or environment.code_at or template.own_ports)
        and not template.hides_ports
    )


def propose(function: Function, host: HostFeatures) -> Proposal | None:
    """What might be preloaded for the function, judged from its source. This blocks."""
    if not isinstance(function.entry, Handler) or not function.code:
        return None
    if function.files or function.secret_files or not can_autopreload(function.template()):
        return None
    if function.cpu and not host.has_cpu_cgroup:
        return None  # it is pinned to some cores, which libraries count as they are imported
    try:
        prefix = read_import_prefix(Path(function.code.path), function.entry.file)
    except OSError:
        return None
    if not third_party(prefix.imports):
        return None
    variables = frozenset(each for each in function.env.items() if each[0] not in function.secrets)
    unknown = {*function.secrets, *(() if host.has_namespaces else ("HOME", "TMPDIR"))}
    plan = PreloadPlan(function.template(), variables, prefix.imports)
    return Proposal(plan, prefix.own_names, frozenset(unknown))


async def run_probe(proposal: Proposal, sandbox: ProcessInstance) -> tuple[PreloadPlan | None, str]:
    """The safe part of a plan, if it is worth having, and why the rest is unsafe.

    The probe in the sandbox can only shorten the plan.
    """
    imports = proposal.plan.imports
    request = {
        "imports": imports,
        "variables": dict(proposal.plan.variables),
        "own_names": list(proposal.own_names),
        "own_modules": list(modules_among(proposal.own_names)),
        "mounted": [each.path for each in proposal.plan.template.environment.mounts],
        "unknown": list(proposal.unknown_variables),
    }
    seconds: list[float] = []
    reason = "crashes or hangs"
    reader, writer = await asyncio.open_connection(sock=await sandbox.connect())
    with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        writer.write(json.dumps(request).encode() + b"\n")
        async with asyncio.timeout(_PROBE_TIMEOUT):
            for _ in imports:
                if isinstance(reply := _decode_reply(await reader.readline()), str):
                    reason = "".join(filter(str.isprintable, reply[:_MAX_REASON_LENGTH]))
                    break
                seconds.append(reply)
    safe, rest = imports[: len(seconds)], imports[len(seconds) :]
    objection = f"importing {rest[0][0]} {reason}" if rest else ""
    is_worth_it = third_party(safe) and sum(seconds) >= MIN_SAVING
    return (replace(proposal.plan, imports=safe) if is_worth_it else None), objection
