"""Where things are inside a container, and how its agent is started."""

import json
import posixpath
from typing import Any

from hotplate.artifacts.installers import packages_within, set_name
from hotplate.backends.sandbox import CODE, SLOT
from hotplate.engine.backend import LoadSpec
from hotplate.model.errors import NoExecutableError, Reason
from hotplate.model.function import (
    NO_RUNTIME,
    Command,
    Dependencies,
    Environment,
    Function,
    Handler,
    Network,
    Template,
    WebServer,
)
from hotplate.model.image import Image
from hotplate.model.language import LANGUAGES, PYTHON

AGENT_PORT = 19447
LOADED_PORT = 19448
AUTO_PORT = 8080

BUNDLE = "/.hotplate/bundle"

_LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT")
_DEFAULT_VARIABLES = {"HOME": "/tmp", "LANG": "C.UTF-8"}


def agent_command(module: str = "hosted.init", bundle: str = BUNDLE) -> list[str]:
    python = [f"{bundle}/ld.so", "--library-path", f"{bundle}/lib", f"{bundle}/bin/python"]
    return [*python, "-I", "-S", "-X", "utf8", f"{bundle}/agent/__main__.py", module]


def set_folder(dependencies: Dependencies) -> str:
    return f"/.hotplate/{set_name(dependencies.runtime)}"


def packages_folder(environment: Environment, runtime: str) -> str | None:
    for each in environment.dependencies:
        if each.runtime == runtime:
            return posixpath.normpath(f"{set_folder(each)}/{packages_within(each)}")
    return None


def container_variables(template: Template, image: Image, **more: Any) -> dict[str, str]:
    """The variables to set on top of the image's own. `more` goes into the agent's settings."""
    environment = template.environment
    own = {name: value for name, _, value in (each.partition("=") for each in image.variables)}
    # These are meant for the image's programs, and would break the bundle's loader.
    withheld = {name: own[name] for name in _LOADER_VARIABLES if name in own}
    variables, path = dict(withheld), []
    if environment.runtime != NO_RUNTIME:
        variables |= {name: own.get(name, value) for name, value in _DEFAULT_VARIABLES.items()}
    for language in LANGUAGES.values():
        if packages := packages_folder(environment, language.name):
            variable = language.path_variable
            variables[variable] = ":".join(filter(None, (packages, own.get(variable))))
            path.append(f"{packages}/{language.programs_folder}")
    settings = {
        "port": AGENT_PORT,
        "loaded_port": LOADED_PORT,
        "runtime": environment.runtime,
        "preload": environment.preload,
        "python_packages": packages_folder(environment, PYTHON.name),
        "variables": variables,
        "path": path,
        "offline": template.network is Network.NONE and not template.own_ports,
        "server": _server_to_start(environment, image),
        **more,
    }
    return dict.fromkeys(withheld, "") | {"HOTPLATE_AGENT": json.dumps(settings)}


def load_spec(function: Function, image: Image, slot: str = SLOT) -> LoadSpec:
    """What a container's agent needs in order to load the function. Raises `CallError`."""
    entry, environment = function.entry, function.environment
    code = f"{slot}/{CODE}" if function.code and not environment.code_at else None
    if isinstance(entry, Handler):
        return LoadSpec(code)
    port = (entry.port or AUTO_PORT) if isinstance(entry, WebServer) else None
    return LoadSpec(code, port=port, argv=_argv(entry, environment, image))


def _server_to_start(environment: Environment, image: Image) -> dict[str, Any] | None:
    if (server := environment.server) is None:
        return None
    return {
        "argv": _argv(server, environment, image),
        "port": server.port or AUTO_PORT,
        "variables": dict(environment.server_variables),
        "folder": server.folder,
    }


def _argv(entry: Command | WebServer, environment: Environment, image: Image) -> tuple[str, ...]:
    argv = entry.argv or (*image.entrypoint, *(image.command if entry.args is None else entry.args))
    if not argv and not image.command:
        message = f"{environment.image} has no entrypoint; give the function a `command`"
        raise NoExecutableError(Reason.LOAD_FAILED, message)
    return argv or image.command
