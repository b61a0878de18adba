"""The commands that install a set of dependencies inside a sandbox, and what they are told.

The scripts themselves are in `install/`.
"""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from hotplate.model.function import Dependencies
from hotplate.model.language import LANGUAGES, PYTHON

RESULT = "set"
"""The name of the folder, within a build's own, in which it leaves what it has made."""
MORE_VARIABLES = "HOTPLATE_BUILD_VARIABLES"
"""The server's variable that names further variables for builds."""

_SCRIPTS = Path(__file__).with_name("install")
_GIVE_UP_SOON = """
export npm_config_fetch_retries=0 npm_config_fetch_timeout=10000
export UV_HTTP_RETRIES=0 UV_HTTP_TIMEOUT="${UV_HTTP_TIMEOUT:-10}"
"""

_FORWARDED = {
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_OFFLINE"),
    *("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST", "UV_HTTP_TIMEOUT"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_CERT"),
    *("REQUESTS_CA_BUNDLE", "NETRC"),
    *("NODE_EXTRA_CA_CERTS", "NPM_CONFIG_REGISTRY", "NPM_CONFIG_CAFILE", "NPM_CONFIG_OFFLINE"),
    *("NPM_TOKEN", "NPM_AUTH_TOKEN", "NODE_AUTH_TOKEN"),
    *("YARN_NPM_AUTH_TOKEN", "YARN_NPM_REGISTRY_SERVER"),
    *("GOPROXY", "GOFLAGS", "GOSUMDB", "GONOSUMDB", "GOPRIVATE"),
}
_FORWARDED_PREFIXES = (
    *("UV_INDEX_", "POETRY_HTTP_BASIC_"),
    *("CARGO_REGISTRIES_", "CARGO_HTTP_", "CARGO_NET_"),
)
_FROM_PIP = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
}
_UNREACHABLE = re.compile(
    # uv and pip, and then the tools of Node.js.
    rb"error sending request for url|HTTP status server error|NewConnectionError"
    rb"|\bE(?:CONNREFUSED|CONNRESET|NOTFOUND|AI_AGAIN|TIMEDOUT|(?:HOST|NET)UNREACH|50[0-4])\b"
    rb"|ERR_PNPM_META_FETCH_FAIL|ERR_PNPM_FETCH_50|ERR_SOCKET_TIMEOUT"
)
_SECRET = re.compile(r"(?i)TOKEN|PASS|SECRET|_PWD?$|_KEY$|_AUTH$")


def command(
    dependencies: Dependencies, inputs: str, folder: str, uv: str, python: str
) -> list[str]:
    manifest, installer = PurePosixPath(dependencies.manifest), dependencies.installer
    settings = {
        "inputs": inputs,
        "build": folder,
        "folder": str(manifest.parent),
        "manifest": manifest.name,
        "root": installer.root,
        "installer": installer.name,
        "tool": installer.tool,
        "development": "yes" if dependencies.development else "",
        "uv": uv,
        "python": python,
        "project_name": installer.project[0],
        "project_version": installer.project[1],
        "extras": " ".join(installer.extras),
        "groups": " ".join(installer.groups),
        "pip_options": " ".join(installer.pip_options),
        "members": "\n".join(installer.members),
    }
    script = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
    script += [_GIVE_UP_SOON] if dependencies.is_optional else []
    script += [
        (_SCRIPTS / f"{name}.sh").read_text("utf-8") for name in ("begin", dependencies.runtime)
    ]
    more = installer.development_arguments if dependencies.development else ()
    return ["/bin/sh", "-c", "\n".join(script), "build", *installer.arguments, *more]


def blames_the_index(output: bytes) -> bool:
    """Whether a failed install ended for want of its index. No exit code tells that."""
    is_distrusted = b"invalid peer certificate" in output  # which a manifest can put right
    return bool(_UNREACHABLE.search(output)) and not is_distrusted


def set_name(runtime: str, number: int = 0) -> str:
    """The path by which sandboxes know a set. `number` tells apart several of one language."""
    name = f"{runtime}-packages-{number}" if number else f"{runtime}-packages"
    # Streamlit, for one, takes itself for a source checkout in a folder of any other name.
    return f"{name}/site-packages" if runtime == PYTHON.name else name


def packages_within(dependencies: Dependencies) -> str:
    """Where in the finished set the packages are."""
    folder = LANGUAGES[dependencies.runtime].packages_folder
    return str(PurePosixPath(dependencies.manifest).with_name(folder)) if folder else "."


def variables_for_builds(variables: Mapping[str, str]) -> dict[str, str]:
    """Those of the server's variables that say how to reach a package registry.

    The server alone chooses them, since a project's build can read them all.
    """
    chosen = {new: variables[old] for old, new in _FROM_PIP.items() if variables.get(old)}
    # pip passes over a folder that is missing, and uv would fail.
    links = variables.get("PIP_FIND_LINKS", "").split()
    if links := [each for each in links if "://" in each or paths_named_by({"": each})]:
        chosen["UV_FIND_LINKS"] = ",".join(links)
    more = variables.get(MORE_VARIABLES, "").replace(",", " ").split()
    return chosen | {
        name: value
        for name, value in variables.items()
        if name.upper() in _FORWARDED or name.startswith(_FORWARDED_PREFIXES) or name in more
    }


def credentials_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Those of a build's variables whose values its output must not show."""
    return {name: value for name, value in variables.items() if value and _SECRET.search(name)}


def paths_named_by(variables: Mapping[str, str]) -> list[str]:
    parts = (part for value in variables.values() for part in value.split(","))
    return [part for part in parts if os.path.isabs(part) and os.path.exists(part)]


def own_uv() -> str:
    import uv

    return os.path.realpath(uv.find_uv_bin())
