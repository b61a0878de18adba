"""The languages that handlers are written in, as data."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Language:
    name: str
    """What `Environment.runtime` and `Dependencies.runtime` hold."""
    suffixes: tuple[str, ...]
    """The suffixes of a handler's file, in the order in which they are looked for."""
    programs: tuple[str, ...]
    """The programs that come with the language. The first is the interpreter."""
    manifests: tuple[str, ...]
    """The files that list a project's dependencies, in the order in which they are looked for."""
    install_files: tuple[str, ...]
    """The lock files and settings, beside a manifest, that change what is installed."""
    packages_folder: str | None
    """The folder beside the manifest that packages are installed in, if the language has one."""
    programs_folder: str
    """The folder, among the installed packages, that holds their programs."""
    path_variable: str
    """The variable that tells the interpreter where the packages are."""
    default_image: str
    """The image of a container whose environment names none."""
    title: str = ""
    """The language's name in messages."""


TYPESCRIPT_SUFFIXES = (".ts", ".mts", ".cts")

PYTHON = Language(
    name="python",
    title="Python",
    suffixes=(".py",),
    programs=("python", "python3"),
    manifests=("requirements.txt", "pyproject.toml", "pylock.toml", "Pipfile"),
    install_files=("uv.lock", "uv.toml"),
    packages_folder=None,
    programs_folder="bin",
    path_variable="PYTHONPATH",
    default_image="python:3.13-slim",
)
NODE = Language(
    name="node",
    title="Node.js",
    suffixes=(".js", ".mjs", ".cjs", *TYPESCRIPT_SUFFIXES),
    programs=("node", "npm", "npx", "pnpm", "yarn"),
    manifests=("package.json", "pnpm-workspace.yaml"),
    install_files=("package-lock.json", "npm-shrinkwrap.json", ".npmrc"),
    packages_folder="node_modules",
    programs_folder=".bin",
    path_variable="NODE_PATH",
    default_image="node:22-slim",
)

LANGUAGES = {language.name: language for language in (PYTHON, NODE)}
SUFFIXES = tuple(suffix for language in LANGUAGES.values() for suffix in language.suffixes)


def language_of_file(name: str) -> Language | None:
    return next((each for each in LANGUAGES.values() if name.endswith(each.suffixes)), None)


def language_of_program(program: str) -> Language | None:
    """The language that a program, given by its name or its path, comes with."""
    name = program.rpartition("/")[2]
    return next((each for each in LANGUAGES.values() if name in each.programs), None)
