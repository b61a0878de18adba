"""Which trigger a request is for. The time that takes does not grow with their number.

Paths lie in a tree of segments. A pattern that needs a regular expression is kept at the node where
its plain part ends, and all those at a node are matched in one pass.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from http import HTTPMethod
from operator import attrgetter

from hotplate.fronts.fission.resources import schema, versions
from hotplate.fronts.fission.resources.resource_cache import ResourceCache, Unusable
from hotplate.fronts.fission.resources.schema import Key
from hotplate.fronts.fission.router.cors import Cors, InvalidCors
from hotplate.fronts.fission.router.regexp import Regexp, RegexpSet, Steps, at_once
from hotplate.fronts.fission.router.regexp_syntax import quote

log = logging.getLogger(__name__)

_RESERVED = ("/", "/router-healthz", "/readyz", "/_version", "/auth/login", "/fission-function")
_PLAIN_VARIABLE = re.compile(r"\{(\w+)\}", re.ASCII)
_METHODS = {method.value for method in HTTPMethod}
_BY_RANK = attrgetter("rank")


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    trigger: Key
    host: str
    pattern: str
    is_prefix: bool
    keeps_prefix: bool
    methods: frozenset[str]
    functions: tuple[Key, ...]
    weights: tuple[int, ...]
    cors: Cors | None
    rank: tuple[object, ...]
    segments: tuple[str, ...]
    """The pattern's leading plain segments, which the tree holds."""
    variables: tuple[tuple[str, int], ...]
    expression: Regexp | None
    """The compiled pattern, if the segments are not all of it."""
    is_async: bool = False

    @classmethod
    def of(cls, trigger: schema.Trigger) -> Route:
        """The trigger's route. Raises `ValueError`."""
        spec, metadata = trigger.spec, trigger.metadata
        pattern, is_prefix = spec.prefix or spec.relativeurl, bool(spec.prefix)
        if problem := trigger.problem or _pattern_problem(pattern):
            raise ValueError(problem)
        weights = _weights(metadata.namespace, spec.functionref)
        methods = list(dict.fromkeys(m.upper() for m in (*spec.methods, spec.method) if m))
        if unknown := set(methods) - _METHODS:
            raise ValueError(f"{min(unknown)} is not a method")
        cors = Cors.of(spec.cors_config, methods) if spec.cors_config else None
        whole = (pattern.removesuffix("/") if is_prefix else pattern).split("/")[1:]
        is_plain = ["{" not in each or bool(_PLAIN_VARIABLE.fullmatch(each)) for each in whole]
        segments = whole[: [*is_plain, False].index(False)]
        return cls(
            trigger.key,
            spec.host,
            pattern,
            is_prefix,
            spec.keep_prefix,
            frozenset([*methods, "OPTIONS"] if cors and methods else methods),
            tuple(weights),
            tuple(weights.values()),
            cors,
            (not spec.host, is_prefix, -len(spec.prefix), metadata.creation_timestamp, trigger.key),
            tuple(segments),
            tuple((each[1:-1], n + 1) for n, each in enumerate(segments) if "{" in each),
            None if all(is_plain) else _compile(pattern, is_prefix=is_prefix),
            spec.invocation_mode.lower() == "async",
        )

    def parameters(self, path: str) -> Iterable[tuple[str, str]]:
        return at_once(self.parameters_in_steps(path))

    def parameters_in_steps(self, path: str) -> Steps[list[tuple[str, str]]]:
        if self.expression:
            return list(((yield from self.expression.groups(path)) or {}).items())
        parts = path.split("/")
        return [(name, parts[position]) for name, position in self.variables]


@dataclass(slots=True)
class _Node:
    children: dict[str, _Node] = field(default_factory=dict)
    variable: _Node | None = None
    exact_routes: list[Route] = field(default_factory=list)
    prefix_routes: list[Route] = field(default_factory=list)
    regex_routes: list[Route] = field(default_factory=list)
    expressions: RegexpSet | None = None


class RouteTable:
    def __init__(self, routes: Iterable[Route] = ()) -> None:
        self._roots: dict[str, _Node] = {}
        regex_nodes = []
        for route in routes:
            node = self._node_for(route)
            if route.expression:
                regex_nodes += [] if node.regex_routes else [node]
                node.regex_routes.append(route)
                continue
            if route.is_prefix:
                node.prefix_routes.append(route)
            if not (route.is_prefix and route.pattern.endswith("/")):
                node.exact_routes.append(route)
        for node in regex_nodes:
            node.expressions = RegexpSet([e.expression for e in node.regex_routes if e.expression])
        self.has_expressions = bool(regex_nodes)

    def match(self, host: str, path: str) -> list[Route]:
        """The routes for a decoded path, whatever their methods, with the best first."""
        return at_once(self.match_in_steps(host, path))

    def match_in_steps(self, host: str, path: str) -> Steps[list[Route]]:
        found: list[Route] = []
        nodes = [root for each in {host, ""} if (root := self._roots.get(each))]
        for segment in path.split("/")[1:]:
            reached = []
            for node in nodes:
                found += node.prefix_routes
                if node.expressions:
                    numbers = yield from node.expressions.matching(path)
                    found += [node.regex_routes[n] for n in numbers]
                if child := node.children.get(segment):
                    reached.append(child)
                if node.variable and segment:
                    reached.append(node.variable)
            if not (nodes := reached):
                break
        for node in nodes:
            found += node.exact_routes
        return found if len(found) < 2 else sorted(found, key=_BY_RANK)

    def _node_for(self, route: Route) -> _Node:
        node = self._roots.setdefault(route.host, _Node())
        for segment in route.segments:
            if "{" in segment:
                node.variable = node = node.variable or _Node()
            else:
                node = node.children.get(segment) or node.children.setdefault(segment, _Node())
        return node


class Triggers:
    """Keeps the table of routes in step with the triggers."""

    def __init__(self, resources: ResourceCache) -> None:
        self.table = RouteTable()
        self.routes: dict[Key, Route] = {}
        self.refused: dict[Key, ValueError] = {}
        self._resources = resources

    def update(self, changed: set[Key]) -> None:
        keys = sorted(key for key in changed if key.kind == schema.Trigger.kind)
        for key in keys:
            self.routes.pop(key, None)
            self.refused.pop(key, None)
            if trigger := self._resources.get(schema.Trigger, key):
                self._add(trigger)
        if keys:
            self.table = RouteTable(self.routes.values())

    def patterns(self) -> list[str]:
        return [each.pattern for each in self.routes.values()]

    def problem(self, key: Key) -> str | None:
        """Why the trigger is not served, or None if it is."""
        if (route := self.routes.get(key)) is None:
            return str(self.refused[key]) if key in self.refused else None
        try:
            for each in route.functions:
                self._resources.resolve(each)
        except Unusable as error:
            return error.message
        return None if route.methods else "it names no method"

    def reason(self, key: Key) -> str:
        """The reason, in a trigger's conditions, that goes with its `problem`."""
        if key not in self.refused:
            return "FunctionNotFound"
        return "InvalidCorsConfig" if isinstance(self.refused[key], InvalidCors) else "InvalidSpec"

    def _add(self, trigger: schema.Trigger) -> None:
        try:
            self.routes[trigger.key] = Route.of(trigger)
        except ValueError as error:
            self.refused[trigger.key] = error
        if problem := self.problem(trigger.key):
            log.warning("the trigger %s is not served: %s", trigger.key.short, problem)


def _pattern_problem(pattern: str) -> str | None:
    if not pattern.startswith("/") or ".." in pattern.split("/"):
        return "its relativeurl or prefix must begin with /, and have no .."
    if pattern in _RESERVED or pattern.startswith(f"{_RESERVED[-1]}/"):
        return f"{pattern} is the router's own"
    return None


def _weights(namespace: str, reference: schema.FunctionReference) -> dict[Key, int]:
    if reference.type == "name" and reference.name:
        return {versions.key_of(namespace, reference): 1}
    if reference.alias or reference.version:
        raise ValueError("an alias or a version needs a functionref by name")
    weights = reference.functionweights
    if reference.type == "function-weights" and any(weights.values()):
        return {Key(schema.Function.kind, namespace, name): weights[name] for name in weights}
    raise ValueError("its functionref needs a name, or weights that are not all zero")


def _compile(pattern: str, *, is_prefix: bool) -> Regexp:
    anchor = "$" if not is_prefix else "" if pattern.endswith("/") else "(?:/|$)"
    translated = "".join(_translated(pattern))
    try:
        return Regexp(translated + anchor)
    except ValueError as error:
        raise ValueError(f"{pattern} is not a valid pattern: {error}") from None


def _translated(pattern: str) -> Iterator[str]:
    depth = start = 0
    for position, character in enumerate(pattern):
        if character == "{":
            start, depth = start if depth else position + 1, depth + 1
        elif not depth:
            yield quote(character)
        elif character == "}" and not (depth := depth - 1):
            name, colon, expression = pattern[start:position].partition(":")
            if not re.fullmatch(r"\w+", name, re.ASCII):
                raise ValueError(f"{name!r} in {pattern} is not a variable's name")
            yield f"(?P<{name}>{expression if colon else '[^/]+'})"
    if depth:
        raise ValueError(f"{pattern} has a {{ that is never closed")
