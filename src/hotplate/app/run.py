"""One call with no server, isolated like any other, as `hotplate run` makes it."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path

from hotplate import factory
from hotplate.backends.plugin import Folders
from hotplate.engine.core import Engine
from hotplate.engine.observer import Observer
from hotplate.engine.prompts import Terminal
from hotplate.model.function import Function, Strategy
from hotplate.model.revision import with_stored_secrets
from hotplate.project.baked import bake_of
from hotplate.project.load import Project
from hotplate.settings import RunSettings
from hotplate.store.secrets import SecretStore
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import default_state_folder

_A_DAY = 86400.0


@contextlib.asynccontextmanager
async def single_function(
    settings: RunSettings,
    choose: Callable[[Project], Function],
    observer: Observer,
    warn: Callable[[str], None],
    terminal: Terminal | None = None,
) -> AsyncIterator[tuple[Engine, Function]]:
    """An engine with a temporary state folder, on which one function of the project is defined."""
    with tempfile.TemporaryDirectory(prefix="hotplate-") as folder:
        state = StateFolder(Path(folder))
        # Caches are the project's, so that the next run need not install anything again.
        caches = StateFolder(default_state_folder(settings.project))
        project = factory.load(settings, state)
        for warning in project.warnings:
            warn(warning)
        function = choose(project)
        stored: dict[str, str] = {}
        unreadable: dict[str, str] = {}
        if function.stored_secrets and caches.secrets.exists():
            async with SecretStore(caches.secrets, settings.secret_keys) as store:
                stored, unreadable = store.values, store.unreadable
        function = with_stored_secrets(function, stored, state.key(), unreadable)
        in_use = [each for used in project.functions for each in used.all_dependencies()]
        folders = Folders(state, caches, project.private, bake=bake_of(settings.project))
        folders.dependency_sets().prune(in_use)
        runtime = factory.default_runtime(settings, terminal=terminal)
        async with factory.running_engine(settings, folders, [observer], runtime) as engine:
            backend = engine.backend
            spec, [function] = function, await backend.fit([function])
            for each in backend.protections:
                if each.required and not each.active:
                    warn(f"missing {each.name}: {each.detail}")
            if not function.defect:
                steps = factory.steps(settings, caches, engine, folders)
                async with contextlib.aclosing(steps):
                    plan = await steps.plan(spec)
                    function = await steps.release(await steps.build(function, plan), plan)
                await backend.ready_for(function.environment)
            just_one = replace(function.scaling, min_instances=0, warm_up=0, strategy=Strategy.POOL)
            if terminal:  # where a module may stop at a breakpoint, and Ctrl-C ends a hang
                just_one = replace(just_one, start_timeout=_A_DAY)
            engine.define(replace(function, scaling=just_one, load_once=bool(function.load_once)))
            yield engine, function
