"""A function's builds and its release command, which come before it gets calls.

Each is a `Step`: a function of its own that the engine calls once, so it runs on any backend, in a
sandbox like any other, and leaves a record with its output.
"""

import asyncio
import hmac
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import IO
from weakref import WeakValueDictionary

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts import installers
from hotplate.artifacts.bake import build_digest
from hotplate.artifacts.built_code import BuiltCode
from hotplate.artifacts.targets import Artifact, Kind, Target
from hotplate.artifacts.toolchains import find_toolchains
from hotplate.engine.builds import BUILD, RELEASE_PREFIX
from hotplate.engine.core import Engine
from hotplate.functions.releaser import Releaser
from hotplate.functions.releases import Releases
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import (
    Build,
    Code,
    Environment,
    Function,
    Handler,
    Network,
    Scaling,
    Step,
    Strategy,
)
from hotplate.model.language import PYTHON
from hotplate.model.revision import revise
from hotplate.model.units import GIB, format_duration, format_size

log = logging.getLogger(__name__)

_BUILD_MEMORY = 4 * GIB
_COMPILER_MEMORY = 1 * GIB
_TIMEOUT = 30 * 60.0
_NOT_BEGUN = (Reason.START_FAILED, Reason.START_TIMEOUT, Reason.SHUTTING_DOWN)
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "NEXT_TELEMETRY_DISABLED": "1"}
_QUIET = {"npm_config_update_notifier": "false", "CI": "true"}


@dataclass(frozen=True, slots=True)
class Plan:
    """The steps of one revision, fitted to the backend."""

    builds: tuple[Function, ...] = ()
    release: Function | None = None
    outputs: tuple[Artifact, ...] = ()
    """What each build makes."""


@dataclass(eq=False)
class Steps:
    engine: Engine
    built: BuiltCode
    releases: Releases
    key: Callable[[], bytes]
    """Gives the key of the state folder that holds those two."""
    variables: Mapping[str, str]
    """The server's, for finding compilers and reaching registries."""
    in_containers: bool
    target_of: Callable[[Environment], Target] = lambda _: Target.of_host()
    """Gives what a fitted environment's builds are for. It may block."""

    def __post_init__(self) -> None:
        self._building: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.shared = self.built.supplier.shared
        self._releasing = Releaser(self.releases, self.shared)

    async def drain(self) -> None:
        """Waits for a release command that has begun."""
        await self._releasing.drain()

    async def aclose(self) -> None:
        await self._releasing.close()

    async def plan(self, spec: Function) -> Plan:
        if not has_steps(spec):
            return Plan()
        spec = replace(spec, restarts=0)
        builds, made, outputs = [], spec.code, list[Artifact]()
        for build in spec.builds:
            step = await self._fit_build(replace(spec, code=made), build)
            earlier = outputs[-1] if outputs else None
            outputs.append(await finish_in_thread(self._output, spec, step, earlier))
            builds.append(await finish_in_thread(self._with_this_machine, step))
            made = Code(step.revision, "")
        release = None
        if spec.release:
            # By this folder's key, so that `run` and `serve` agree on what has been released.
            revision = revise(spec, self.key()).revision
            step = _step(spec, f"{RELEASE_PREFIX}{spec.name}", Step(spec.release))
            [release] = await self.engine.backend.fit([replace(step, revision=revision)])
        return Plan(tuple(builds), release, tuple(outputs))

    async def digests(self, spec: Function) -> list[str]:
        """Those of the sets and the builds that a function needs."""
        outputs = (await self.plan(replace(spec, release=()))).outputs
        sets = {each.digest for each in spec.all_dependencies()}
        return sorted(sets | {each.digest for each in outputs})

    async def skip_done(self, function: Function, plan: Plan) -> Function:
        """The function as it is to serve, if no step is left, or else unchanged."""
        return await finish_in_thread(self._if_done, function, plan) or function

    async def build(self, function: Function, plan: Plan) -> Function:
        """Runs the builds that have not been made, and gives the result. Raises `CallError`."""
        code = function.code
        for step, output in zip(plan.builds, plan.outputs, strict=True):
            step = replace(step, code=code)
            async with self._building.setdefault(output.name, asyncio.Lock()):
                while not (code := await finish_in_thread(self.built.find, output, step.revision)):
                    async with self.built.supplier.obtaining(output, log.info) as is_missing:
                        if is_missing:
                            await self._build(step, output)
        return _with_code(function, code)

    async def release(self, function: Function, plan: Plan) -> Function:
        """Runs a built function's release command, if that has not run. Raises `CallError`.

        One that has begun goes on if this is cancelled, since half a migration is the worst end.
        """
        if step := plan.release:
            run = partial(self._run, replace(step, code=function.code), "the release command")
            await self._releasing.once(function.name, step.revision, run)
        return replace(function, release=())

    async def prune(self, keep: Collection[Plan], serving: Collection[Code]) -> None:
        keys = {output.digest for plan in keep for output in plan.outputs}
        await finish_in_thread(self.built.prune, keys | {code.digest for code in serving})

    def _if_done(self, function: Function, plan: Plan) -> Function | None:
        if plan.release and not self.releases.has(function.name, plan.release.revision):
            return None
        code = function.code
        if plan.builds:
            code = self.built.find(plan.outputs[-1], plan.builds[-1].revision)
        is_built = code or not plan.builds
        return replace(_with_code(function, code), release=()) if is_built else None

    async def _fit_build(self, spec: Function, build: Build) -> Function:
        own = spec.environment
        environment = Environment(
            own.name,
            interpreter=own.interpreter,
            python_version=own.python_version,
            versions=own.versions,
            learn_preload=False,
            dependencies=build.dependencies,
            image=own.image,
            pool_size=0,
        )
        step = replace(
            _step(spec, f"{BUILD.prefix}{spec.name}", Step(build.argv, build=build)),
            environment=environment,
            memory=_BUILD_MEMORY,
            cpu=None,
            network=Network.OUTBOUND,
        )
        if build.handler:  # a compiler of our own, which reads no variable
            step = replace(step, env={}, memory=_COMPILER_MEMORY)
        if build.handler or spec.network is not Network.OUTBOUND:  # whose secrets must not get out
            step = replace(step, secrets={}, cluster_secrets={})
        [step] = await self.engine.backend.fit([revise(step, self.key())])
        return step

    def _output(self, spec: Function, step: Function, earlier: Artifact | None) -> Artifact:
        """Names a build by its inputs alone, so that every server and every hotplate agree."""
        assert isinstance(step.entry, Step)
        build, source = step.entry.build, spec.code.digest if spec.code else None
        assert build is not None
        public = build_digest(spec, build, earlier.baked_digest if earlier else source)
        # What a server builds from baked packages is out of date once they are baked afresh.
        packages = [] if build.baked else [each.baked for each in build.dependencies if each.baked]
        secrets = sorted(step.secrets.items())
        private = ascii((public, earlier and earlier.digest, secrets, *packages))
        digest = hmac.digest(self.key(), private.encode(), "sha256").hex()[:24]
        return Artifact(Kind.BUILD, digest, self.target_of(step.environment), spec.name, public)

    def _with_this_machine(self, step: Function) -> Function:
        """Adds what a build needs of the server, none of which changes its revision."""
        assert isinstance(step.entry, Step)
        entry, environment = step.entry, step.environment
        given = installers.variables_for_builds(self.variables)
        if not self.in_containers:
            shown = (*self._toolchains, *installers.paths_named_by(given))
            environment = replace(environment, shown=shown)
            entry = replace(entry, path=tuple(f"{root}/bin" for root in self._toolchains))
        else:
            given = {k: v for k, v in given.items() if not installers.paths_named_by({k: v})}
            environment = replace(environment, writable=("/tmp",))  # which puts it on disk
        given = {k: v for k, v in given.items() if k not in step.env and k not in step.secrets}
        credentials = installers.credentials_in(given)
        budget = self.engine.status.memory_budget
        return replace(
            step,
            entry=entry,
            environment=environment,
            memory=min(step.memory, budget // 2) if budget else step.memory,
            env={**_NO_TELEMETRY, **_QUIET, **given, **step.env},
            secrets={**credentials, **step.secrets},
        )

    @cached_property
    def _toolchains(self) -> list[str]:
        return find_toolchains(self.variables)

    async def _build(self, step: Function, output: Artifact) -> None:
        assert step.code is not None
        supplier = self.built.supplier
        try:
            with self.built.receiving() as changes:
                await self._run(step, "the build", changes)
                with supplier.staging() as scratch:
                    tree = scratch / "tree"
                    await finish_in_thread(self.built.assemble, step.code, changes, tree)
                    if await supplier.publish(output, tree):
                        supplier.place(tree, output.name)
        except (ValueError, OSError) as error:
            message = f"the build's output cannot be kept: {error}"
            raise CallError(Reason.LOAD_FAILED, message) from None

    async def _run(self, step: Function, what: str, output: IO[bytes] | None = None) -> None:
        log.info("%s runs `%s`", step.name, _command(step))
        began = time.monotonic()
        try:
            if step.defect:
                raise step.defect.copy()
            async with self.engine.run_once(step) as reply:
                if output and reply.stream:
                    async for piece in reply.stream:
                        await self._keep(piece, output)
                elif output:
                    await self._keep(reply.body, output)
        except CallError as error:
            reason = error.reason if error.reason in _NOT_BEGUN else Reason.LOAD_FAILED
            raise CallError(reason, f"{what} failed: {error.message}", error.detail) from None
        taken = format_duration(round(time.monotonic() - began, 1))
        log.info("%s is done after %s", step.name, taken)

    async def _keep(self, piece: bytes, output: IO[bytes]) -> None:
        if output.tell() > self.built.limits.source_size:
            raise ValueError(f"it is over {format_size(self.built.limits.source_size)}")
        await finish_in_thread(output.write, piece)


def has_steps(function: Function) -> bool:
    return bool(function.builds or function.release) and not function.defect


def held(function: Function) -> Function:
    """A stand-in that may have no sandbox, so that calls wait for the function's steps."""
    none = replace(function.scaling, min_instances=0, warm_up=0, max_instances=0)
    return replace(function, revision="", scaling=replace(none, strategy=Strategy.POOL))


def is_held(function: Function) -> bool:
    return not function.scaling.max_instances


def _step(spec: Function, name: str, entry: Step) -> Function:
    """A step that has the function's code, packages, variables, mounts and limits."""
    # The Python agent runs every command, whatever packages it has.
    environment = spec.environment
    if not environment.is_function:
        environment = replace(environment, runtime=PYTHON.name, preload=())
    return replace(
        spec,
        name=name,
        entry=entry,
        environment=environment,
        timeout=_TIMEOUT,
        scaling=Scaling(start_timeout=spec.scaling.start_timeout),
        route=None,
        schedule=None,
        builds=(),
        release=(),
    )


def _with_code(function: Function, code: Code | None) -> Function:
    entry, files = function.entry, [each.handler for each in function.builds if each.handler]
    if files and isinstance(entry, Handler):
        entry = replace(entry, file=files[-1])
    return replace(function, entry=entry, code=code, builds=())


def _command(step: Function) -> str:
    assert isinstance(step.entry, Step)
    argv: Sequence[str] = step.entry.argv
    return argv[2] if argv[:2] == ("sh", "-ec") else " ".join(argv).partition(" --")[0]
