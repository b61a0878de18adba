"""What `serve` prints when it is ready."""

from collections.abc import Mapping, Sequence

from hotplate import __version__
from hotplate.engine.core import Engine
from hotplate.model.facility import Facility
from hotplate.terminal import printable


def describe_functions(engine: Engine, doubts: Mapping[str, str], url: str) -> list[str]:
    functions, status = engine.functions(), engine.status
    problems = {
        **doubts,
        **{each.name: each.problem for each in status.functions() if each.problem},
    }
    width = max((len(function.name) for function in functions), default=0)
    lines = [] if functions else [f"  nothing yet at {url}; send functions with `hotplate deploy`"]
    for function in functions:
        line = f"  {function.name:<{width}}  {url}/fn/{function.name}"
        if function.route:
            line += f"  {url}{function.route}"
        if problem := problems.get(function.name):
            line += f"  cannot run: {printable(problem)}"
        lines.append(line)
    return lines + [f"  {printable(pool.problem)}" for pool in status.pools() if pool.problem]


def describe_isolation(protections: Sequence[Facility]) -> list[str]:
    active = [
        f"{each.name} ({each.detail})" if each.detail.startswith("cgroup") else each.name
        for each in protections
        if each.active
    ]
    missing = [f"  missing {each.name}: {each.detail}" for each in protections if not each.active]
    advice = ["  `hotplate doctor` gives the remedies"] if missing else []
    return [f"isolation: {', '.join(active) or 'none'}", *missing, *advice]


def banner(functions: list[str], isolation: list[str], admin_url: str, state: str) -> str:
    return "\n".join(
        [
            f"hotplate {__version__} is serving",
            *functions,
            *isolation,
            f"admin: {admin_url}  (`hotplate dashboard` opens it)",
            f"state: {state}",
        ]
    )
