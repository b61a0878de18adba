"""Which tool installs a set of dependencies, and what it is told."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Installer:
    """It follows from the set's inputs, apart from `extras` and `groups`."""

    name: str = "plain"
    """The function `install_NAME` of the language's script. `plain` is uv or npm with no more."""
    root: str = "."
    """The folder that has the lock, relative to the manifest's. It is the workspace's root."""
    tool: str = ""
    """The package to fetch that does the work, as uv or npm spells it."""
    arguments: tuple[str, ...] = ()
    development_arguments: tuple[str, ...] = ()
    """Further arguments for a set that has the development dependencies."""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """These two are the optional parts of a pyproject.toml to install, by normalized name."""
    project: tuple[str, str] = ("", "")
    """The name and version of a Python project, which its code may look up."""
    members: tuple[str, ...] = ()
    """The folders of a Node.js workspace's packages, relative to `root`."""
    pip_options: tuple[str, ...] = ()
    """Those options of a requirements file that uv and pip treat differently, such as `-i`."""
