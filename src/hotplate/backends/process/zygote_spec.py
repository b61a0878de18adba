"""What a zygote is started with, besides the system's own files."""

import os
import socket
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.import_prefix import Import
from hotplate.artifacts.trees import FolderLock, link_file, link_tree
from hotplate.backends.host_volumes import Located
from hotplate.backends.process.tools import Tools
from hotplate.model.function import DEFAULT_MEMORY, Environment
from hotplate.model.language import PYTHON

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
# A fork keeps only the thread that made it, so preloaded libraries must not start any.
_SINGLE_THREADED = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "JE_ARROW_MALLOC_CONF": "background_thread:false",  # pyarrow's, which pandas imports
}


@dataclass(slots=True)
class ZygoteSpec:
    """A zygote's interpreter, files and imports. Its paths are as the sandbox sees them."""

    folder: Path
    """The zygote's own folder, as the server sees it."""
    namespaces: bool
    python: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    show: list[str] = field(default_factory=list)
    mounts: dict[str, str] = field(default_factory=dict)
    writable: list[str] = field(default_factory=list)
    own_folders: Sequence[str] = ()
    """The folders of which each fork has an empty one to itself."""
    volumes: list[Located] = field(default_factory=list)
    """What each of the environment's mounts was found to expose."""
    volume_settings: list[dict[str, Any]] = field(default_factory=list)
    own_packages: bool = False
    packages: dict[str, str] = field(default_factory=dict)
    """The folder of installed packages, by language."""
    preload: Sequence[str] = ()
    learned: Sequence[Import] = ()
    """The imports to make after `preload`, once the variables in `learned_with` are set."""
    learned_with: dict[str, str] = field(default_factory=dict)
    parent_id: str | None = None
    """The id of the sandbox that the scheduler counts it as, if it does."""
    loads_function: bool = False
    """Whether it loads a function, for `load_once`."""
    is_offline: bool = False
    memory: int = DEFAULT_MEMORY
    cpu: float | None = None
    """These two limit a zygote that `runs_user_code`."""
    agent: list[str] | None = None
    """The command that forks run, if not the Python agent."""
    program: list[str] | None = None
    """The command that a build's one fork runs."""
    locks: list[FolderLock] = field(default_factory=list)
    """The locks on its dependency sets, which are released when the zygote ends."""
    guard: socket.socket | None = None
    """A parent's connection to the network guard, until the parent takes it."""
    guard_settings: dict[str, Any] | None = None

    @property
    def runs_user_code(self) -> bool:
        """Packages count even if none is imported, since Python runs their `.pth` files."""
        has_packages = self.own_packages or PYTHON.name in self.packages
        return bool(has_packages or self.preload or self.parent_id)

    def use_tools(self, tools: Tools, environment: Environment) -> None:
        self.python = tools.python(environment)
        own = [os.path.dirname(each) for each in (self.python, tools.node) if each]
        path = ":".join(dict.fromkeys([*own, *_SYSTEM_PATH]))
        self.variables = {"PATH": path, "HOME": "/tmp", "LANG": "C.UTF-8"} | _SINGLE_THREADED
        self.show += tools.node_folders()

    async def add(self, name: str, source: Path | str) -> str:
        """Puts a file or a tree within reach: by a mount, or else by links in the folder."""
        if self.namespaces:
            self.mounts[f"/hotplate/{name}"] = str(source)
            return f"/hotplate/{name}"
        target = str(self.folder / name)
        if str(source) != target:
            link = link_tree if os.path.isdir(source) else link_file
            await finish_in_thread(link, str(source), target)
        self.show.append(target)
        return target


FillSpec = Callable[[ZygoteSpec], Coroutine[Any, Any, None]]
