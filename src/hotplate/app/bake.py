"""`hotplate bake`: installs and builds a project in sandboxes, and keeps the results beside it."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate import factory
from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.bake import Bake, Entry, Index, is_baked
from hotplate.artifacts.targets import KEY_LENGTH, Artifact
from hotplate.artifacts.trees import scratch_folder
from hotplate.backends.plugin import Folders
from hotplate.engine.observer import Observer
from hotplate.functions.rollout import naming, raise_any_defect
from hotplate.functions.steps import Steps
from hotplate.model.errors import CallError, SetupError
from hotplate.model.function import Function, Network
from hotplate.project.baked import bake_of
from hotplate.project.load import Project, load_project
from hotplate.settings import RunSettings
from hotplate.store.state_folder import StateFolder


@dataclass(frozen=True, slots=True)
class Baked:
    artifact: Artifact
    size: int
    is_new: bool


class _OldBake(Bake):
    def mismatch(self, artifact: Artifact) -> None:
        """None is worth a warning, since this is what puts it right."""


async def bake_project(
    settings: RunSettings,
    observer: Observer,
    warn: Callable[[str], None],
    *,
    fresh: bool = False,
    skip_builds: Collection[str] = (),
) -> tuple[Path, list[Baked]]:
    """Returns the bake's folder, and what it now has for this backend.

    What is baked already stays, unless `fresh`. Raises `SetupError` and `CallError`, and then
    leaves the bake as it was.
    """
    with scratch_folder(prefix="hotplate-") as folder:
        # Nothing comes from a server's state folder, whose sets may be of any age.
        state, caches = StateFolder(folder), StateFolder(folder / "caches")
        context = replace(factory.load_context(settings, state), is_for_baking=True)
        project = load_project(settings.project, context)
        if not (bake := bake_of(settings.project)):
            raise SetupError(f"{project.folder} is a shared folder; give the file one of its own")
        _check(project, skip_builds, warn)
        specs = [
            _to_bake(each) for each in project.functions if each.all_dependencies() or each.builds
        ]
        used: dict[Artifact, Path] = {}
        old = None if fresh else _OldBake(project.folder)
        folders = Folders(state, caches, project.private, bake=old, on_use=used.__setitem__)
        async with factory.running_engine(settings, folders, [observer]) as engine:
            for each in engine.backend.protections:
                if each.required and not each.active:
                    warn(f"missing {each.name}: {each.detail}")
            steps = factory.steps(settings, caches, engine, folders)
            async with contextlib.aclosing(steps):
                await _make(steps, specs, skip_builds)
        try:
            return bake.folder, await finish_in_thread(_write, bake, specs, used)
        except OSError as error:
            raise SetupError(f"cannot write {bake.folder}: {error.strerror or error}") from None


def _check(project: Project, skip_builds: Collection[str], warn: Callable[[str], None]) -> None:
    raise_any_defect(project.functions)
    built = {each.name: each for each in project.functions if each.builds}
    if unknown := sorted(set(skip_builds) - built.keys()):
        raise SetupError(f"there is no function named {unknown[0]!r} that has a build")
    for warning in project.warnings:
        warn(warning)
    for name, function in built.items():
        settings = project.settings[name]
        has_secrets = settings.get("secrets") or settings.get("env_file")
        would_get_them = function.network is Network.OUTBOUND and not function.builds[0].handler
        if has_secrets and would_get_them and name not in skip_builds:
            warn(
                f"{name} is built without its secrets and env_file. If its build reads them, give "
                f"`--skip-build {name}`, and servers build it from the baked packages"
            )


def _to_bake(function: Function) -> Function:
    """The function without what only serving needs, which this machine may well lack."""
    environment = replace(function.environment, mounts=(), writable=(), preload=())
    return replace(function, environment=environment, network=Network.OUTBOUND, release=())


async def _make(steps: Steps, specs: list[Function], skip_builds: Collection[str]) -> None:
    backend = steps.engine.backend
    raise_any_defect(functions := await backend.fit(specs))
    for spec, function in zip(specs, functions, strict=True):
        try:
            plan = await steps.plan(spec)
            # A build's packages too, since a server keeps them installed for the next build.
            for each in (function, *plan.builds):
                await backend.ready_for(each.environment)
            if spec.name not in skip_builds:
                await steps.build(function, plan)
        except CallError as error:
            raise naming(spec, error) from None


def _write(bake: Bake, specs: list[Function], used: dict[Artifact, Path]) -> list[Baked]:
    """What was baked for another backend or machine stays, for as long as its inputs do."""
    manifests = {each.digest for spec in specs for each in spec.all_dependencies()}
    before = bake.index() or Index()
    entries: dict[tuple[str, str], Entry] = {}
    baked = []
    for artifact, tree in used.items():
        if (key := (artifact.baked_digest or artifact.digest, artifact.target.key)) not in entries:
            old = bake.find(artifact) if is_baked(tree.name) else None
            entries[key] = entry = old or bake.add(artifact, tree)
            baked.append(Baked(artifact, (bake.folder / entry.file).stat().st_size, not old))
    digests = manifests | {digest for digest, _ in entries}
    # An image's key begins with that of its name, whatever the name has stood for.
    replaced = {(digest, target[:KEY_LENGTH]) for digest, target in entries}
    others = [
        each
        for each in before.entries
        if each.digest in digests and (each.digest, each.target[:KEY_LENGTH]) not in replaced
    ]
    if entries or bake.folder.exists():
        bake.commit(manifests, [*others, *entries.values()])
    return baked
