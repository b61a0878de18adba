"""A bake: the archives of sets and builds that `hotplate bake` leaves in a project's folder."""

import hashlib
import logging
import os
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from hotplate.artifacts.source import BAKE_FOLDER, file_digest
from hotplate.artifacts.targets import Artifact, Kind
from hotplate.artifacts.tree_archives import pack_tree, unpack_tree
from hotplate.artifacts.trees import atomic_write, make_folder
from hotplate.model.function import Build, Function

log = logging.getLogger(__name__)

ADVICE = "run `hotplate bake` again"

_INDEX = "index.json"
_LOCAL = "baked"


class Entry(msgspec.Struct, frozen=True):
    kind: Kind
    label: str
    digest: str
    target: str
    built_for: str
    sha256: str

    @property
    def file(self) -> str:
        return f"{self.sha256[:24]}.tar.gz"

    @property
    def local_key(self) -> str:
        """Follows the digest in a state folder, so that a new bake is not taken for the old."""
        return f"{_LOCAL}{self.sha256[:16]}-{self.target}"


class Index(msgspec.Struct, frozen=True):
    manifests: frozenset[str] = frozenset()
    """The digests of all the project's sets, of which a backend may not need every one."""
    entries: tuple[Entry, ...] = ()

    def fingerprint(self, kind: Kind, digest: str) -> str:
        """A hash of a set's or a build's archives for all targets. Empty if there are none."""
        found = sorted(e.sha256 for e in self.entries if (e.kind, e.digest) == (kind, digest))
        return hashlib.sha256(" ".join(found).encode()).hexdigest()[:16] if found else ""


def build_digest(function: Function, build: Build, source: str | None) -> str:
    """Names a build in a bake, which serves any installation, so with no key and no secret.

    `source` is the digest of the code, or this one's of the build before.
    """
    inputs = (
        source,
        (build.argv, build.packages_at, build.packages_within, build.handler),
        [each.digest for each in build.dependencies],
        [] if build.handler else sorted(function.env.items()),  # our compiler reads no variable
        (function.environment.interpreter, function.environment.python_version),
    )
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:24]


def last_unpacked(folder: Path, artifact: Artifact) -> Path | None:
    """The artifact's newest tree in a state folder that came from any bake."""
    target = artifact.target.key + "*" * artifact.target.is_partial
    found = (e for e in folder.glob(f"{artifact.digest}-{_LOCAL}*-{target}") if not e.suffix)
    return max(found, key=os.path.getmtime, default=None)


def is_baked(name: str) -> bool:
    """Whether a set or a build in a state folder came from a bake."""
    return name.partition("-")[2].startswith(_LOCAL)


class Bake:
    """Reads the index again whenever it changes. Its methods block."""

    def __init__(self, project: Path) -> None:
        self.folder = project / BAKE_FOLDER
        self._stamp: object = None
        self._index: Index | None = None
        self._damaged: set[Entry] = set()

    def index(self) -> Index | None:
        """None if the project has no bake, or one that cannot be read."""
        file = self.folder / _INDEX
        stamp: object = None
        try:
            status = file.stat()
            stamp = status.st_ino, status.st_size, status.st_mtime_ns
            if stamp != self._stamp:
                self._index = msgspec.json.decode(file.read_bytes(), type=Index)
                self._damaged = set()
        except (OSError, ValueError) as error:
            self._index, stamp = None, stamp or type(error)
            if stamp != self._stamp and self.folder.is_dir():
                log.warning("%s is not used, since it cannot be read (%s); %s", file, error, ADVICE)
        self._stamp = stamp
        return self._index

    def find(self, artifact: Artifact) -> Entry | None:
        key, is_partial = artifact.target.key, artifact.target.is_partial
        for entry in reversed(self._entries_of(artifact)):
            fits = entry.target.startswith(key) if is_partial else entry.target == key
            if fits and entry not in self._damaged:
                return entry
        return None

    def lists(self, artifact: Artifact) -> bool:
        """Whether it was meant to have the artifact, for this target or another."""
        return bool(self._entries_of(artifact))

    def mismatch(self, artifact: Artifact) -> str | None:
        """Why `find` gives nothing for what the bake was meant to hold.

        A changed manifest is left to the project's warnings, since it may be another project's.
        """
        if same := self._entries_of(artifact):
            if self._damaged.intersection(same):
                return None  # `unpack` has said so
            had = " and for ".join(each.built_for for each in same)
            return f"it was made for {had}, and this is {artifact.target.description}"
        entries = (self.index() or Index()).entries
        built = {each.label for each in entries if each.kind is Kind.BUILD}
        if artifact.kind is Kind.BUILD and artifact.label in built:
            return "the function's source, command, packages or `env` have changed since"
        return None

    def unpack(self, entry: Entry, target: Path) -> bool:
        """False if the archive is damaged, after which `find` passes over it. Raises `OSError`."""
        file = self.folder / entry.file
        try:
            if not self.is_whole(entry):
                raise ValueError("it is missing, unreadable or changed")
            unpack_tree(file, target)
        except ValueError as error:
            log.warning("%s, for %s, is not used: %s; %s", file, entry.label, error, ADVICE)
            self._damaged.add(entry)
            return False
        return True

    def is_whole(self, entry: Entry) -> bool:
        try:
            return file_digest(self.folder / entry.file) == entry.sha256
        except OSError:
            return False

    def add(self, artifact: Artifact, tree: Path) -> Entry:
        """Writes an archive, which counts once `commit` names it. Raises `OSError`."""
        self._make_folder()
        pack_tree(tree, partial := self.folder / "partial.tar.gz")
        target, digest = artifact.target, artifact.baked_digest or artifact.digest
        sha256 = file_digest(partial)
        entry = Entry(artifact.kind, artifact.label, digest, target.key, target.description, sha256)
        partial.chmod(0o644)  # whatever the umask: the server may be another user
        partial.replace(self.folder / entry.file)
        return entry

    def commit(self, manifests: Iterable[str], entries: Collection[Entry]) -> None:
        """Makes these the whole bake. Raises `OSError`."""
        self._make_folder()
        text = msgspec.json.encode(Index(frozenset(manifests), tuple(entries)), order="sorted")
        for name, content in (".gitignore", b"*"), (_INDEX, msgspec.json.format(text)):
            with atomic_write(self.folder / name) as file:
                file.write(content + b"\n")
                os.fchmod(file.fileno(), 0o644)
        wanted = {each.file for each in entries}
        for archive in self.folder.glob("*.tar.gz"):
            if archive.name not in wanted:
                archive.unlink()

    def _entries_of(self, artifact: Artifact) -> list[Entry]:
        wanted = artifact.kind, artifact.baked_digest or artifact.digest
        return [e for e in (self.index() or Index()).entries if (e.kind, e.digest) == wanted]

    def _make_folder(self) -> None:
        if not self.folder.is_dir():
            make_folder(self.folder, 0o755)
