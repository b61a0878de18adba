"""What runs an environment's functions: its own image, one of our agents, or a local command."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate import guest
from hotplate.artifacts.source import SourceFile
from hotplate.fronts.fission.functions.env_and_files import CONFIGS, SECRETS
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.settings import FissionSettings
from hotplate.model.function import NO_RUNTIME, App, Environment, Handler, LoadRequest, WebServer
from hotplate.model.image import Reference
from hotplate.model.language import LANGUAGES, NODE, PYTHON

RUNTIME_PORT = 8888

_FETCHER_PORT = 8000
_CODE = "/userfunc"
_MOUNTS = (SECRETS, CONFIGS)
_WRITABLE = (_CODE, *_MOUNTS)
_CONVENTIONS = guest.FOLDER / "fission"
_PYTHON_ADAPTER = _CONVENTIONS / "hotplate_fission.py"
_NODE_ADAPTER = _CONVENTIONS / "hotplate_server.cjs"
_PYTHON_ENTRY = b"from hotplate_fission import load\n\napp = load()\n"
_STOCK_IMAGE = re.compile(r"(?:^|/)(python|node)(?:js)?-(?:env|builder)[^/]*$")


@dataclass(frozen=True, slots=True)
class RunSpec:
    environment: Environment
    entry: App | Handler | WebServer
    extra_files: tuple[SourceFile, ...] = ()
    """The adapter's files, which are delivered beside the function's code."""

    @property
    def is_flask(self) -> bool:
        return isinstance(self.entry, App)

    @property
    def stands_in_for(self) -> str | None:
        """The language of the stock image whose place one of our agents takes."""
        return None if isinstance(self.entry, WebServer) else self.environment.runtime

    def entry_with(self, variables: Mapping[str, str]) -> App | Handler | WebServer:
        """The Python image serves with gevent if it is asked to, and only then has WebSockets."""
        if self.is_flask and variables.get("WSGI_FRAMEWORK") == "GEVENT":
            named = self.environment.interpreter
            python = (named,) if named else ("python3", "-S")  # without this machine's packages
            return WebServer((*python, _PYTHON_ADAPTER.name))
        return self.entry

    def prestarted(self, variables: dict[str, str]) -> "RunSpec":
        if not isinstance(self.entry, WebServer):
            return self
        pairs = tuple(sorted(variables.items()))
        environment = replace(self.environment, server=self.entry, server_variables=pairs)
        return replace(self, environment=environment)


def code_name(environment: schema.Environment) -> str:
    return "user" if environment.spec.version == 1 else "deployarchive"


def language_of(environment: schema.Environment, settings: FissionSettings) -> str | None:
    """An environment's language, if it is one whose dependencies hotplate can install."""
    if (chosen := _configured_runtime(environment, settings)) in LANGUAGES:
        return chosen
    images = (environment.spec.runtime.image, environment.spec.builder.image)
    return next(filter(None, map(_stock_language, images)), None)


def for_container(name: str, container: schema.Container, port: int) -> RunSpec:
    """Raises `Unusable`."""
    try:
        Reference.parse(image := container.image)
    except ValueError as error:
        raise Unusable(str(error)) from None
    environment = Environment(
        name, NO_RUNTIME, image=image, writable=_MOUNTS, is_function=True, is_confined=False
    )
    argv = (*container.command, *(container.args or ())) if container.command else ()
    return RunSpec(environment, WebServer(argv, port, None if argv else container.args))


def for_environment(
    resource: schema.Environment, container: schema.Container, settings: FissionSettings
) -> RunSpec:
    """Raises `Unusable`."""
    name = resource.key.short
    if resource.spec.version not in (1, 2, 3):
        raise Unusable(f"the {resource.key} needs a version of 1, 2 or 3")
    if settings.runs_images:
        runner = for_container(name, container, RUNTIME_PORT)
        environment = replace(runner.environment, writable=_WRITABLE, code_at=_CODE)
        assert isinstance(runner.entry, WebServer)
        return RunSpec(environment, replace(runner.entry, report_port=_FETCHER_PORT))
    local = Environment(name, writable=_WRITABLE, code_at=_CODE)
    match _configured_runtime(resource, settings) or _stock_language(container.image):
        case PYTHON.name:
            entry = SourceFile("hotplate_entry.py", os.devnull, len(_PYTHON_ENTRY), _PYTHON_ENTRY)
            local = replace(local, interpreter=settings.python, preload=(str(_PYTHON_ADAPTER),))
            return RunSpec(local, App(entry.name, "app"), (entry, SourceFile.of(_PYTHON_ADAPTER)))
        case NODE.name:
            entry = SourceFile.of(_CONVENTIONS / "hotplate_entry.mjs")
            local = replace(local, runtime=NODE.name, preload=(str(_NODE_ADAPTER),))
            return RunSpec(local, Handler(entry.name), (entry,))
        case str(command):
            return _local_command(local, command)
    raise Unusable(
        f"the {resource.key} runs {container.image}, which needs --backend docker; or name what "
        f"stands in for it with --runtime {resource.metadata.name}=python|node|COMMAND"
    )


def load_request(function: schema.Function, environment: schema.Environment) -> LoadRequest:
    if environment.spec.version == 1:
        return LoadRequest("/specialize", "text/plain", "")
    shown = ("name", "namespace", "uid", "labels")
    request = {
        "filepath": f"{_CODE}/{code_name(environment)}",
        "functionName": function.spec.package.function_name,
        "url": "",
        "FunctionMetadata": {key: getattr(function.metadata, key) for key in shown},
        "envVersion": environment.spec.version,
    }
    return LoadRequest("/v2/specialize", "application/json", json.dumps(request))


def _configured_runtime(environment: schema.Environment, settings: FissionSettings) -> str | None:
    image = environment.spec.runtime.image
    names = (environment.metadata.name, image, re.sub(r"(:[^/:@]*)?(@.*)?$", "", image, count=1))
    return next(filter(None, map(settings.runtimes.get, names)), None)


def _stock_language(image: str) -> str | None:
    found = _STOCK_IMAGE.search(image)
    return found[1] if found else None


def _local_command(local: Environment, command: str) -> RunSpec:
    """Runs `command` as the runtime. Its sandbox sees the folder of each file that it names."""
    program, *arguments = shlex.split(command)
    words = [shutil.which(program) or program, *arguments]
    paths = {word: os.path.abspath(word) for word in words if os.path.exists(word)}
    shown = {path if os.path.isdir(path) else os.path.dirname(path) for path in paths.values()}
    shown |= {str(Path(each).parent) for each in shown if Path(each, "../pyvenv.cfg").exists()}
    if words[0] in paths:
        real = Path(words[0]).resolve()
        shown |= {str(real.parent), str(real.parent.parent / "lib")}
    quoted = (
        '"$PORT"'.join(map(shlex.quote, paths.get(word, word).split("$PORT"))) for word in words
    )
    script = f'export RUNTIME_PORT="$PORT"; exec {" ".join(quoted)}'
    return RunSpec(replace(local, shown=tuple(sorted(shown))), WebServer(("/bin/sh", "-c", script)))
