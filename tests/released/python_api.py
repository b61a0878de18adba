"""The Python names that programs are written against, by the paths that they were released at."""

import ast
import enum
import importlib
import inspect
import pkgutil
import warnings
from inspect import Parameter

from tests.released.goldens import Facts

_WHOLE = ("engine.backend", "engine.runtime", "engine.observer", "scheduler.actions")
_CHOSEN = {
    "engine.core": "Engine EngineSettings",
    "scheduler.core": "Scheduler",
    "scheduler.lifecycle": "State",
    "scheduler.state": "Abilities Lease Sandbox",
    "backends.process.backend": "ProcessBackend",
    "backends.docker.backend": "DockerBackend",
    "backends.docker.settings": "DockerSettings Reach",
    "backends.kubernetes.backend": "KubernetesBackend",
    "backends.kubernetes.settings": "KubernetesSettings",
    "runtimes.agent.session": "AgentRuntime",
    "runtimes.http.session": "HttpRuntime",
}
_IMPLEMENTED_BY_PROGRAMS = (
    *("Backend", "Provider", "Replicated", "GroupOwner", "Instance", "Pausable", "Metered"),
    *("Detachable", "Addressed", "Shared", "Runtime", "Session", "Observer", "Tracer"),
)
"""Protocols that may not ask for more. A `Backend` or a `Provider` may be asked for less."""
_ASKS_ONLY_FOR = "asks only for "


def observe(_):
    """Only for recording. `breaks` looks names up, wherever they are now defined."""
    facts = Facts()
    model = pkgutil.iter_modules(importlib.import_module("hotplate.model").__path__)
    whole = dict.fromkeys((*(f"model.{each.name}" for each in model), *_WHOLE), "")
    for path, names in (whole | _CHOSEN).items():
        module = importlib.import_module(f"hotplate.{path}")
        for name in names.split() or _defined_in(module):
            value, subject = getattr(module, name), f"hotplate.{path}.{name}"
            facts.note(subject, *filter(None, [_describe(value)]))
            if inspect.isclass(value):
                members = _members(value)
                facts.note(subject, *(f".{e}{_describe(getattr(value, e, None))}" for e in members))
                if name in _IMPLEMENTED_BY_PROGRAMS:
                    facts.note(subject, _ASKS_ONLY_FOR + " ".join(members))
    return facts


def breaks(golden):
    for subject, facts in golden.items():
        module, _, name = subject.rpartition(".")
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                value = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError) as error:
            yield f"{subject}: {error}"
            continue
        for fact in facts:
            if problem := _problem(name, value, fact):
                yield f"{subject}{' ' * fact[0].isalpha()}{fact}: {problem}"


def _problem(name, value, fact):
    if fact.startswith(_ASKS_ONLY_FOR):
        added = set(_members(value)) - set(fact.split())
        return added and f"it now also asks for {sorted(added)}"
    if fact.startswith("."):
        member = fact[1:].partition("(")[0].partition(" ")[0]
        if not hasattr(value, member) and member not in _members(value):
            return None if name in ("Backend", "Provider") else "it is gone"
        value, fact = getattr(value, member, None), fact[1 + len(member) :]
    today = _describe(value)
    if isinstance(value, property) and not fact.startswith("("):
        return None
    if fact in ("", today) or (fact[0] == today[:1] == "(" and _takes_the_same(fact, today)):
        return None
    return f"it is now {today.strip() or 'something else'}"


def _takes_the_same(released, today):
    """Whether every call that fitted the one signature means the same with the other."""
    old, new = _parameters(released), _parameters(today)
    by_position = [
        [name for name, (is_positional, _) in each.items() if is_positional] for each in (old, new)
    ]
    return (
        released.endswith(" async") == today.endswith(" async")
        and by_position[1][: len(by_position[0])] == by_position[0]
        and all(name in new and old[name][1] in (None, new[name][1]) for name in old)
        and all(new[name][1] is not None for name in new.keys() - old.keys())
    )


def _parameters(signature):
    """By name: whether it can be given by position, and its default if it has one."""
    given = ast.parse(f"def f{signature.removesuffix(' async')}: pass").body[0].args
    positional = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
    found = {
        each.arg: (each in positional, default and ast.unparse(default))
        for each, default in zip(
            (*positional, *given.kwonlyargs), (*defaults, *given.kw_defaults), strict=True
        )
    }
    return found | {
        stars: (False, "") for stars, e in (("*", given.vararg), ("**", given.kwarg)) if e
    }


def _defined_in(module):
    for node in ast.parse(inspect.getsource(module)).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
        name = getattr(target, "id", None) or getattr(target, "name", "_")
        if not name.startswith("_") and name != "log":
            yield name


def _members(kind):
    """Its own public ones, and those of its bases that are hotplate's."""
    ours = (each for each in kind.__mro__ if each.__module__.startswith("hotplate"))
    names = {name for e in ours for name in (*vars(e), *inspect.get_annotations(e))}
    return sorted(name for name in names if not name.startswith("_"))


def _describe(value):
    if isinstance(value, enum.Enum) or _is_literal(value):
        return "" if value is None else f" = {_literal(value)}"
    is_class = inspect.isclass(value) and not issubclass(value, enum.Enum)
    if not (is_class or inspect.isroutine(value)) or getattr(value, "_is_protocol", False):
        return ""
    try:
        signature = inspect.signature(value)
    except (ValueError, TypeError):
        return ""
    bare = [
        each.replace(annotation=Parameter.empty, default=_Shown.of(each.default))
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return f"{inspect.Signature(bare)}{' async' * inspect.iscoroutinefunction(value)}"


def _is_literal(value):
    return value is None or value == () or isinstance(value, (str, bytes, int, float))


def _literal(value):
    value = value.value if isinstance(value, enum.Enum) else value
    return repr(value) if _is_literal(value) else "..."


class _Shown(str):
    """A default, as a signature is to print it."""

    __repr__ = str.__str__

    @classmethod
    def of(cls, default):
        return default if default is Parameter.empty else cls(_literal(default))
