"""What an installation's servers have served, and whether a failure is a new release's fault."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from hotplate.model.function import Function


class Served(Struct, frozen=True, array_like=True):
    """One function on one server. It is stored, so a new field goes last and has a default."""

    revision: str
    """The revision that gets calls."""
    wanted: str
    """The revision that the server has read. It is another if a reload has failed."""
    spec: str
    """`wanted` before the backend resolved it, which no registry's answer changes."""
    works: bool = True
    needs_key: bool = False
    warm: int = 0
    has_loaded: bool = False
    """Whether `revision` has ever loaded with this `setup`, even if it fails now."""
    setup: str = ""
    """A hash of what a load depends on besides the revision, such as hotplate's version."""
    file: str = ""
    """The project's file in which the function was discovered, if it was."""


Record = Mapping[str, Served]
"""One server's functions, by name."""


@dataclass(frozen=True, slots=True)
class History:
    records: Sequence[Record] = ()
    """Of the other servers that are ready, or else of the last one that was."""
    warm: Mapping[str, int] | None = field(default_factory=dict)
    """How many sandboxes each function has there. None if that is not known."""
    has_others: bool = False
    """Whether another server is known to be ready."""
    is_only_server: bool = False
    """Whether callers are known to have no other server to go to."""
    is_takeover: bool = False
    """Whether this server is about to replace one that is running."""

    def of(self, name: str) -> list[Served]:
        return [record[name] for record in self.records if name in record]

    def was_broken(self, name: str, revision: str, setup: str) -> bool:
        """Whether a function fails on the other servers, so that nothing is lost if it does here.

        If it has loaded there before, its failure may be a passing one, which excuses no change.
        """
        if not (before := self.of(name)) or any(each.works for each in before):
            return False
        is_same = any((each.revision, each.setup) == (revision, setup) for each in before)
        return is_same or not any(each.has_loaded for each in before)

    def has_loaded(self, name: str, revision: str, setup: str) -> bool:
        before = (each for each in self.of(name) if each.has_loaded)
        return any((each.revision, each.setup) == (revision, setup) for each in before)

    def is_regression(
        self, name: str, revision: str, spec: str, setup: str, *, is_deployed: bool
    ) -> bool:
        """Whether a function's failure here makes this server worse than those before it.

        A deployed function is mended through a running server, so it counts only while another
        server does better.
        """
        if not (before := self.of(name)):
            return not is_deployed
        if self.was_broken(name, revision, setup):
            return False
        if self.is_takeover:  # which is always a release, of things that no hash covers too
            return True
        alike = [each for each in before if each.setup == setup]
        if self.has_others:
            is_warm = bool(self.warm and self.warm.get(name))
            return is_warm or all(each.revision != revision for each in alike)
        is_same = any(each.wanted == revision or each.spec == spec for each in alike)
        return not (is_same or is_deployed)

    def removed(self, names: Collection[str]) -> dict[str, str]:
        """The functions that are not among these, each with its `file` if it has worked."""
        files: dict[str, str] = {}
        for record in self.records:
            for name, each in record.items():
                if name not in names and not files.get(name):
                    files[name] = each.file if each.works or each.has_loaded else ""
        return files


class HistoryStore(Protocol):
    """Where servers leave their records. A failure to read or write one is logged, not raised."""

    async def read(self, names: Collection[str], /) -> History:
        """`names` are the functions whose warmth is of interest."""

    async def write(self, record: Record) -> None:
        """Is called every few seconds while the server is ready, and skips needless writes."""

    async def leave(self) -> None:
        """Says that this server takes no more calls. Its record stays."""

    def running(self, function: Function) -> int:
        """How many sandboxes of that revision other servers have left, to be adopted."""
