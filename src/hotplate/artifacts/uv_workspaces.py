"""uv's workspaces: several projects that share the lock and the settings of their root."""

import re
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts.manifest_files import (
    Table,
    folders_matching,
    read_above,
    read_table,
    reading,
    table_at,
)

PYPROJECT = "pyproject.toml"


@dataclass(frozen=True, slots=True)
class UvWorkspace:
    root: Path
    projects: dict[Path, Table]
    """The pyproject.toml of each folder, the root included."""

    @classmethod
    def around(cls, folder: Path) -> "UvWorkspace":
        """The workspace of the project in `folder`, which may be that project alone."""
        own = read_table(folder / PYPROJECT)
        for root in (folder, *folder.parents):
            with reading(root / PYPROJECT):
                document = own if root == folder else read_above(root / PYPROJECT)
                declared = table_at(document, "tool", "uv").get("workspace")
                if declared is None and (root == folder or not document):
                    continue
                wanted, unwanted = ((declared or {}).get(key, []) for key in ("members", "exclude"))
                members = {root, *folders_matching(root, wanted, unwanted, PYPROJECT)}
            if folder in members:
                return cls(root, {each: read_table(each / PYPROJECT) for each in sorted(members)})
            break  # uv looks no further than the nearest pyproject.toml above
        return cls(folder, {folder: own})

    def needed_by(self, folder: Path) -> set[Path]:
        """The members that one depends on, directly or not. A root that is no project needs all."""
        if "project" not in self.projects[folder]:
            return self.projects.keys() - {folder}
        by_name = {
            name_in(document["project"].get("name", "")): member
            for member, document in self.projects.items()
            if "project" in document
        }
        found, waiting = set[Path](), [folder]
        while waiting:
            user = waiting.pop()
            names = map(name_in, _requirements(self.projects[user]))
            new = {by_name[name] for name in names if name in by_name} - found - {user}
            found |= new
            waiting += new
        return found


def name_in(requirement: str) -> str:
    """The normalized name that a requirement begins with."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _requirements(document: Table) -> list[str]:
    lists = (
        table_at(document, "project").get("dependencies", ()),
        *table_at(document, "project", "optional-dependencies").values(),
        *table_at(document, "dependency-groups").values(),
        table_at(document, "tool", "uv").get("dev-dependencies", ()),
    )
    return [each for listed in lists for each in listed if isinstance(each, str)]
