"""What can be imported ahead of a function, and the trial that decides it."""

import asyncio
import contextlib
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from hotplate.artifacts.import_prefix import Import, modules_among, read_opening, third_party
from hotplate.backends.process.instance import ProcessInstance
from hotplate.model.function import Function, Handler, Network, Template
from hotplate.model.language import PYTHON

WORTH_SAVING = 0.01
"""Seconds. A quicker load does not pay for a zygote."""

_TRIAL_TIMEOUT = 60.0
_LONGEST_REASON = 100

_decode_verdict = msgspec.json.Decoder(float | str).decode


@dataclass(frozen=True, slots=True)
class Machine:
    has_namespaces: bool = False
    has_cpu_cgroup: bool = False


@dataclass(frozen=True, slots=True)
class Lesson:
    """All that sets a zygote and its forks apart. Functions with equal ones share it."""

    template: Template
    variables: frozenset[tuple[str, str]]
    imports: tuple[Import, ...]


@dataclass(frozen=True, slots=True)
class Proposal:
    """A function's whole opening, and what its imports must not depend on."""

    lesson: Lesson
    own_names: frozenset[str]
    unknown_variables: frozenset[str]


@dataclass(frozen=True, slots=True)
class Verdict:
    lesson: Lesson | None
    """As much of the proposal as is safe, if that is worth having."""
    objection: str = ""


def can_learn_in(template: Template) -> bool:
    environment = template.environment
    return (
        sys.platform == "linux"
        and environment.learn_preload
        and environment.runtime == PYTHON.name
        and bool(environment.dependencies or environment.interpreter)
        and not (environment.server or environment.code_at or template.own_ports)
        # A zygote has the host's network, so these functions' packages must never run in one.
        and template.network is Network.OUTBOUND
    )


def propose(function: Function, machine: Machine) -> Proposal | None:
    """This blocks."""
    if not isinstance(function.entry, Handler) or not function.code:
        return None
    if function.files or function.secret_files or not can_learn_in(function.template()):
        return None
    if function.cpu and not machine.has_cpu_cgroup:
        return None  # it is pinned to some cores, which libraries count as they are imported
    try:
        opening = read_opening(Path(function.code.path), function.entry.file)
    except OSError:
        return None
    if not third_party(opening.imports):
        return None
    variables = frozenset(each for each in function.env.items() if each[0] not in function.secrets)
    unknown = {*function.secrets, *(() if machine.has_namespaces else ("HOME", "TMPDIR"))}
    lesson = Lesson(function.template(), variables, opening.imports)
    return Proposal(lesson, opening.own_names, frozenset(unknown))


async def try_out(proposal: Proposal, sandbox: ProcessInstance) -> Verdict:
    """`sandbox` runs `agent/autopreload/probe.py`. All that it can do is cut the imports short."""
    imports = proposal.lesson.imports
    request = {
        "imports": imports,
        "variables": dict(proposal.lesson.variables),
        "own_names": list(proposal.own_names),
        "own_modules": list(modules_among(proposal.own_names)),
        "unknown": list(proposal.unknown_variables),
    }
    seconds: list[float] = []
    reason = "crashes or hangs"
    reader, writer = await asyncio.open_connection(sock=await sandbox.connect())
    with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        writer.write(json.dumps(request).encode() + b"\n")
        async with asyncio.timeout(_TRIAL_TIMEOUT):
            for _ in imports:
                if isinstance(said := _decode_verdict(await reader.readline()), str):
                    reason = "".join(filter(str.isprintable, said[:_LONGEST_REASON]))
                    break
                seconds.append(said)
    safe, rest = imports[: len(seconds)], imports[len(seconds) :]
    is_worth_it = third_party(safe) and sum(seconds) >= WORTH_SAVING
    return Verdict(
        replace(proposal.lesson, imports=safe) if is_worth_it else None,
        f"importing {rest[0][0]} {reason}" if rest else "",
    )
