"""Fits functions to containers: each gets an image, which is pinned by its digest."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass, replace

from hotplate.aio.tasks import Tasks
from hotplate.backends.containers.image_versions import image_for
from hotplate.backends.containers.layout import AGENT_PORT, AUTO_PORT, LOADED_PORT
from hotplate.model.errors import Reason, SetupError
from hotplate.model.function import NO_RUNTIME, Environment, Function, Handler, Network, WebServer
from hotplate.model.labels import runs_node
from hotplate.model.language import NODE, PYTHON
from hotplate.model.units import MIB, format_size
from hotplate.model.versions import ranges_for

_MIN_MEMORY = 32 * MIB

DigestLookup = Callable[[str], Awaitable[str | None]]
"""Gives the digest that an image's name stands for, or None if that cannot be found out."""


@dataclass(frozen=True, slots=True)
class DefaultImages:
    """The image for an environment that names none. Each field has the name of a language."""

    python: str
    node: str

    def of(self, environment: Environment) -> str:
        return environment.image or getattr(self, environment.runtime, self.python)


class DigestCache:
    """The last digest found for each image's name, which stands while look-ups give none."""

    def __init__(self, look_up: DigestLookup, timeout: float | None) -> None:
        """A look-up that outlasts `timeout` goes on in the background, for the next caller."""
        self._look_up, self._timeout = look_up, timeout
        self._known: dict[str, str | None] = {}
        self._recent: set[str] = set()
        self._tasks = Tasks()

    def __contains__(self, name: object) -> bool:
        return name in self._known

    async def get(self, name: str, *, refresh: bool) -> str | None:
        self._recent.add(name)
        is_new = name not in self._known
        last = self._known.setdefault(name, None)
        if refresh or is_new:
            lookup = self._tasks.spawn(self._refresh(name), f"look up {name}")
            await asyncio.wait([lookup], timeout=self._timeout)
            if lookup.done() and not lookup.cancelled() and not lookup.exception():
                return lookup.result() or last
        return self._known.get(name, last)

    def keep(self, names: Container[str]) -> None:
        """Forgets other names, except those asked for since the last call, whose use may follow."""
        recent, self._recent = self._recent, set()
        self._known = {
            name: digest for name, digest in self._known.items() if name in names or name in recent
        }

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _refresh(self, name: str) -> str | None:
        if (digest := await self._look_up(name)) and name in self._known:
            self._known[name] = digest
        return digest


async def resolve(
    functions: Sequence[Function], defaults: DefaultImages, look_up: DigestLookup
) -> list[Function]:
    """Gives each function a pinned image, if it has none. An image not found fails at the start."""
    with_images = [
        each if each.environment.pinned else _with_image(each, defaults) for each in functions
    ]
    names = list({each.environment.image or "" for each in with_images if _needs_digest(each)})
    digests = dict(zip(names, await asyncio.gather(*map(look_up, names)), strict=True))
    return [
        _with_digest(each, digests[each.environment.image or ""]) if _needs_digest(each) else each
        for each in with_images
    ]


def _needs_digest(function: Function) -> bool:
    return not function.defect and not function.environment.pinned


def _with_digest(function: Function, pinned: str | None) -> Function:
    image = pinned or function.environment.image
    revision = hashlib.sha256(f"{function.revision} {image}".encode()).hexdigest()[:12]
    environment = replace(function.environment, pinned=pinned)
    return replace(function, revision=revision, environment=environment)


def _with_image(function: Function, defaults: DefaultImages) -> Function:
    entry, environment = function.entry, function.environment
    language = environment.runtime
    if problem := _problem(function):
        return function.with_defect(Reason.LOAD_FAILED, problem)
    if not isinstance(entry, Handler):
        is_for_node = environment.name == NODE.name or runs_node(entry.argv, environment)
        language = NODE.name if is_for_node else PYTHON.name
        environment = _for_command(language, environment, defaults)
    ranges, is_default = ranges_for(language, environment.versions), not function.environment.image
    try:
        image = image_for(defaults.of(environment), ranges, is_default=is_default)
    except SetupError as lack:
        return function.with_defect(Reason.LOAD_FAILED, str(lack))
    if isinstance(entry, WebServer) and function.network is Network.NONE:
        # With a port of its own it gets a pool of its own, whose sandboxes may still listen.
        entry = replace(entry, port=entry.port or AUTO_PORT)
    environment = replace(environment, image=image, interpreter=None, versions=())
    return replace(function, entry=entry, environment=environment)


def _for_command(language: str, environment: Environment, defaults: DefaultImages) -> Environment:
    if environment.image:  # which need not have Python
        return replace(environment, runtime=NO_RUNTIME, preload=())
    # A default image has only one language.
    kept = tuple(each for each in environment.dependencies if each.runtime == language)
    if language == NODE.name:
        environment = replace(environment, runtime=NO_RUNTIME, preload=(), image=defaults.node)
    return replace(environment, dependencies=kept)


def _problem(function: Function) -> str | None:
    environment = function.environment
    if environment.interpreter and not environment.image:
        return (
            f"the environment {environment.name} names a Python on this machine, which a "
            "container cannot use; give it an `image` as well"
        )
    if isinstance(function.entry, WebServer) and function.entry.port in (AGENT_PORT, LOADED_PORT):
        return f"port {function.entry.port} is the agent's; choose another"
    if function.memory < _MIN_MEMORY:
        return f"a container needs a `memory` of {format_size(_MIN_MEMORY)} or more"
    for each in environment.dependencies:
        if each.outside:
            return (
                f"{each.label} refers to {each.outside[0]}, which a container cannot see; "
                "name it by a relative path"
            )
    return None
