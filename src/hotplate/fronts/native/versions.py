"""Numbers the versions of a deploy, and chooses those to roll back to."""

import time
from collections.abc import Callable, Mapping

from msgspec import structs

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.store.deploys import DeployedProject, Upload, Version

_SAME_DEPLOY = 0.01
"""Seconds. Stored versions of one deploy may each have a time of their own."""


def serving(versions: list[Version]) -> Mapping[str, Version]:
    return {each.function: each for each in versions if each.is_current}


def numbering(
    known: list[Version], upload: Upload, owner: DeployedProject
) -> Callable[[Function], Version]:
    newest = {each.function: each.number for each in reversed(known)}
    current_of, now = serving(known), time.time()

    def version_of(function: Function) -> Version:
        current, has_route = current_of.get(function.name), function.route is not None
        if current and current.upload == upload and current.project.name in ("", owner.name):
            # The same again is no new version, or a rollback would change nothing.
            version = structs.replace(current, revision=function.revision)
        else:
            number, previous = newest.get(function.name, 0) + 1, current.number if current else 0
            version = Version(function.name, number, now, function.revision, upload, previous)
        return structs.replace(version, project=owner, has_route=has_route)

    return version_of


def choose(versions: list[Version], to: str | None) -> Version:
    """Of one function's versions, newest first, the one that a rollback means."""
    current = next((each for each in versions if each.is_current), None)
    if not current and not to:  # its deploy was rolled back
        return versions[0]
    for each in versions:
        if (to or str(current and current.previous)) in (str(each.number), each.revision):
            return each
    wanted = f"version from before {current.number}" if current and not to else f"version {to!r}"
    message = f"{versions[0].function} has no {wanted}; `hotplate versions` lists them"
    raise CallError(Reason.NOT_FOUND, message)


def before_deploy(known: list[Version], name: str | None) -> tuple[list[Version], list[str]]:
    """What undoes a deploy: the versions that it replaced, and the functions that it added.

    It is the latest deploy that is being served, or the latest of the project or function named.
    """
    current = list(serving(known).values())
    named = [each for each in current if name in (None, each.project.name)]
    if not (named := named or [each for each in current if each.function == name]):
        subject = f"no project or function named {name!r} is" if name else "nothing is"
        raise CallError(Reason.NOT_FOUND, f"{subject} deployed")
    latest = max(named, key=lambda each: each.time)
    deploy = [
        each
        for each in current
        if each.upload == latest.upload and abs(each.time - latest.time) < _SAME_DEPLOY
    ]
    added = [each.function for each in deploy if not each.previous]
    if len(added) == len(deploy):
        message = f"the deploy of {', '.join(added)} replaced nothing; `hotplate delete` removes it"
        raise CallError(Reason.NOT_FOUND, message)
    replaced = (each.function for each in deploy if each.previous)
    return [choose([v for v in known if v.function == each], None) for each in replaced], added
