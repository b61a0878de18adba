"""Turns one function's settings into its entry and its scaling, and checks that they agree."""

from pathlib import Path

from hotplate.model.function import (
    Command,
    Entry,
    Function,
    Handler,
    Placement,
    Scaling,
    Strategy,
    WebServer,
)
from hotplate.project.schema import NODE_SUFFIXES, SCALING_KEYS, Section, Settings


def entry_of(name: str, settings: Settings, section: Section, folder: Path) -> Entry:
    own = section.settings
    if len(given := [key for key in ("handler", "app", "command") if key in own]) > 1:
        raise section.node.error(f"function {name} has {' and '.join(given)}; it takes one")
    if "port" in own and "command" not in own:
        raise section.node.error(f"function {name} has a port, which is only for a command")
    if own.get("prestart") and ("command" not in own or "port" in own):
        message = f"function {name} has prestart, which is only for a command with no port"
        raise section.node.error(message)
    if "port" in own:
        return WebServer(own["command"], None if own["port"] == "auto" else own["port"])
    if "command" in own:
        return Command(own["command"], settings.get("prestart", False))
    if given:
        entry: Entry = own[given[0]]
        return entry
    files = (f"{name}{suffix}" for suffix in (".py", *NODE_SUFFIXES))
    return Handler(next((file for file in files if (folder / file).exists()), f"{name}.py"))


def scaling_of(function: Function, settings: Settings, section: Section) -> Scaling:
    values = {key: settings[key] for key in SCALING_KEYS if key in settings}
    values.setdefault("cpu_request", function.cpu)
    dedicated = values.get("strategy") is Strategy.DEDICATED
    if dedicated:
        values.setdefault("placement", Placement.SPREAD)
    scaling = Scaling(**values)
    problem = ""
    if scaling.min_instances > scaling.max_instances:
        problem = f"min_instances is more than max_instances ({scaling.max_instances})"
    elif scaling.target_cpu and not scaling.cpu_request:
        problem = "target_cpu is a percentage of cpu_request, so set that, or cpu"
    elif scaling.target_cpu and not dedicated:
        problem = "target_cpu needs `strategy: dedicated`"
    if problem:
        raise section.node.error(f"function {function.name}: {problem}")
    return scaling
