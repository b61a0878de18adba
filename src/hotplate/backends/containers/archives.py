"""The archives that containers are given: a function's code, and packages built for an image."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hotplate.agent import bundling
from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import finish_in_thread, within
from hotplate.artifacts import installers
from hotplate.artifacts.archives import pack
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.targets import Target
from hotplate.artifacts.trees import remove_tree, scratch_folder
from hotplate.backends import builds
from hotplate.backends.builds import Add, Builds, Write
from hotplate.backends.containers import layout
from hotplate.backends.containers.agent_link import AgentLink, Linked
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.mounts import InCode, in_code
from hotplate.backends.sandbox import CODE
from hotplate.engine.backend import Exit
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import NO_RUNTIME, Code, Dependencies, Environment, Function, Template
from hotplate.model.language import NODE, PYTHON
from hotplate.model.units import GIB, format_size

_ARCHIVE = "packages.tar"
_WORK = "/tmp"
_MAX_SET_SIZE = 16 * GIB
_END_REPORTED_WITHIN = 10.0
_UV = f'#!/bin/sh\nexec {_WORK}/uv/ld.so --library-path {_WORK}/uv {_WORK}/uv/uv "$@"\n'
_UV_FROM_PIP = f"""#!/bin/sh
export PIP_INDEX_URL="${{UV_DEFAULT_INDEX:-${{PIP_INDEX_URL:-$UV_INDEX_URL}}}}"
[ -d {_WORK}/uv ] || python3 -m pip install --quiet --target {_WORK}/uv uv >&2 || exit
exec {_WORK}/uv/bin/uv "$@"
"""

_CodeKey = tuple[Code, str | None, bool, InCode]

Builder = Callable[[], AbstractAsyncContextManager[AgentLink]]
Start = Callable[[str, Template], Awaitable[Linked]]


class Archives:
    def __init__(self, folder: Path, sets: DependencySets, variables: Mapping[str, str]) -> None:
        """Takes `folder` for itself. `variables` are the server's, for reaching registries."""
        self._folder = folder
        self._variables = installers.variables_for_builds(variables)
        self.builds = Builds(sets, self._variables)
        self._code: SingleFlight[_CodeKey, Path] = SingleFlight()
        self._wanted: Mapping[_CodeKey, Function] = {}
        self._in_use: list[_CodeKey] = []

    async def open(self) -> None:
        await asyncio.to_thread(remove_tree, self._folder)
        self._folder.mkdir(0o700, parents=True)

    async def close(self) -> None:
        await self.builds.close()
        await self._code.close()
        await asyncio.to_thread(remove_tree, self._folder)

    async def keep(
        self, environments: Collection[Environment], functions: Collection[Function]
    ) -> None:
        """Packs the code of these functions, and drops all other archives and builds."""
        self.builds.keep({each for wanted in environments for each in wanted.dependencies})
        wanted = {_key(each.code, each.environment): each for each in functions if each.code}
        self._wanted = wanted
        self._evict(list(self._code.done))
        for function in wanted.values():
            if self._wanted is not wanted:
                return  # a later call has taken over
            with contextlib.suppress(OSError):  # a claim meets the error itself
                async with self.using_code(function):
                    pass

    @contextlib.asynccontextmanager
    async def using_code(self, function: Function) -> AsyncIterator[Path]:
        """The archive of a function's code, which no `keep` removes meanwhile. Raises `OSError`."""
        assert function.code is not None
        self._in_use.append(key := _key(function.code, function.environment))
        wanted = self._wanted
        try:
            yield await self._code.get(key, lambda: finish_in_thread(self._pack_code, key))
        finally:
            self._in_use.remove(key)
            if self._wanted is not wanted:
                self._evict([key])

    @contextlib.asynccontextmanager
    async def packages(
        self,
        dependencies: Dependencies,
        image_id: str,
        builder: Builder,
        *,
        own_uv: bool,
        target: Target | None = None,
    ) -> AsyncIterator[Path]:
        """An archive of the set, built if need be. Raises `CallError`.

        `own_uv` says that this machine's uv can run in the builder.
        """
        former = hashlib.sha256(image_id.encode()).hexdigest()[:12]
        target = target or Target.of_image(image_id, image_id)
        install = partial(self._install, dependencies, builder, own_uv)
        with await self.builds.acquire(dependencies, target, install, former) as lock:
            yield lock.path / _ARCHIVE

    def _pack_code(self, key: _CodeKey) -> Path:
        code, packages, is_bare, changes = key
        target = self._folder / f"{hashlib.sha256(ascii(key).encode()).hexdigest()}.tar"
        # Node.js looks for packages in each folder above a module.
        links = {str(NODE.packages_folder): packages} if packages else {}
        links |= {f"{CODE}/{path}": mounted for path, mounted in changes.links}
        writable = [f"{CODE}/{path}" for path in changes.writable]
        tops = {name: f"{code.path}/{name}" for name in os.listdir(code.path)}
        entries = tops if is_bare else {CODE: code.path}
        return pack(target, entries, links, follow_links=False, writable=writable)

    def _evict(self, keys: list[_CodeKey]) -> None:
        for key in keys:
            is_needed = key in self._wanted or key in self._in_use
            if not is_needed and (archive := self._code.done.pop(key, None)):
                archive.unlink(missing_ok=True)

    async def _install(
        self, wanted: Dependencies, builder: Builder, own_uv: bool, write: Write, add: Add
    ) -> str | None:
        with scratch_folder(self._folder) as scratch:
            entries, variables = await asyncio.to_thread(self._inputs, wanted, own_uv)
            inputs = await finish_in_thread(pack, scratch / "inputs.tar", entries)
            folders = (f"{_WORK}/inputs", _WORK)
            command = installers.command(wanted, *folders, f"{_WORK}/run-uv", "python3")
            (result := scratch / installers.RESULT).mkdir()
            async with builder() as link:
                try:
                    await link.unpack(contextlib.nullcontext(inputs), _WORK)
                    code = await link.run(command, variables, partial(write, "stderr"))
                    if code != 0:
                        return f"the installer {Exit(code if isinstance(code, int) else None)}"
                    # Never unpacked here: the build may have put anything in it.
                    with (result / _ARCHIVE).open("wb") as archive:
                        await link.pack(f"{_WORK}/{installers.RESULT}", partial(_add, archive))
                except CallError as error:
                    return error.message
            await add(result)
        return None

    def _inputs(
        self, dependencies: Dependencies, own_uv: bool
    ) -> tuple[dict[str, str | bytes], dict[str, str]]:
        entries: dict[str, str | bytes] = {"inputs": dependencies.inputs.path}
        if dependencies.runtime == PYTHON.name:
            entries["run-uv"] = (_UV if own_uv else _UV_FROM_PIP).encode()
        if dependencies.runtime == PYTHON.name and own_uv:
            uv = installers.own_uv()
            needed = {"uv": uv, "ld.so": bundling.loader(), **bundling.libraries_of([uv])}
            entries |= {f"uv/{name}": path for name, path in needed.items()}
        named = installers.paths_named_by(self._variables)
        moved = {path: f"named/{n}/{os.path.basename(path)}" for n, path in enumerate(set(named))}
        entries |= {name: path for path, name in moved.items()}
        inside = {path: f"{_WORK}/{name}" for path, name in moved.items()}
        return entries, {
            name: ",".join(inside.get(part, part) for part in value.split(","))
            for name, value in self._variables.items()
        }


@contextlib.asynccontextmanager
async def builder_for(
    environment: Environment, images: DefaultImages, start: Start
) -> AsyncIterator[AgentLink]:
    """Starts a container of the environment's image to build in, with its /tmp on disk."""
    image, pinned = images.of(environment), environment.pinned
    bare = Environment("build", NO_RUNTIME, image=image, pinned=pinned, writable=(_WORK,))
    instance = await start("build", Template(bare, memory=builds.MEMORY))
    try:
        yield instance.link
    except ConnectionError:
        # A dying container closes its connections one by one. Stopping it now would hide the cause.
        instance.watch(listener := _EndListener())
        await within(_END_REPORTED_WITHIN, listener.ended.wait())
        ended = await instance.stop()
        if ended.out_of_memory:
            raise OSError("it ran out of memory") from None
        raise CallError(Reason.START_FAILED, f"the build's container {ended}") from None
    finally:
        await instance.stop()


class _EndListener:
    def __init__(self) -> None:
        self.ended = asyncio.Event()

    def wrote(self, stream: str, data: bytes) -> None:
        """Drops the agent's own output. The installer's comes through its connection."""

    def leaving(self) -> None:
        self.ended.set()

    def exited(self) -> None:
        self.ended.set()


def _key(code: Code, environment: Environment) -> _CodeKey:
    packages = layout.packages_folder(environment, NODE.name)
    return code, packages, environment.code_at is not None, in_code(environment)


def _add(archive: BinaryIO, data: bytes) -> None:
    if archive.tell() > _MAX_SET_SIZE:
        raise OSError(f"the packages take over {format_size(_MAX_SET_SIZE)}")
    archive.write(data)
