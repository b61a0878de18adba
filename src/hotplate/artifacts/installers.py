"""The commands that install a set of dependencies, inside a sandbox."""

import os
from collections.abc import Mapping
from pathlib import PurePosixPath

from hotplate.model.function import Dependencies
from hotplate.model.language import LANGUAGES, NODE, PYTHON

RESULT = "set"
"""The name of the folder, within a build's own, in which it leaves what it has made."""

# The arguments are the inputs, the build's folder, the manifest's folder and name, uv and Python.
_BEGIN = f"""
set -e
cd "$2"
mkdir home tmp
export HOME="$2/home" TMPDIR="$2/tmp"
cp -R "$1/." work
chmod -R u+w work
mkdir -p "work/$3" {RESULT}
cd "work/$3"
"""
_GIVE_UP_SOON = """
export npm_config_fetch_retries=0 npm_config_fetch_timeout=10000
export UV_HTTP_RETRIES=0 UV_HTTP_TIMEOUT="${UV_HTTP_TIMEOUT:-10}"
"""
_PRODUCTION = "without_groups=--no-default-groups dev_packages=--omit=dev"
_DEVELOPMENT = "without_groups= dev_packages=--include=dev"
_SCRIPTS = {
    PYTHON.name: f"""
export UV_PYTHON="$6" UV_PYTHON_DOWNLOADS=never UV_CACHE_DIR="$2/cache"
locked=
if [ "$4" = pyproject.toml ] && [ -f uv.lock ]; then
    "$5" export --quiet --frozen $without_groups --no-emit-project --output-file .locked.txt
    locked="-r .locked.txt"
fi
# The manifest as well as the lock, so that a stale lock leaves nothing out.
"$5" pip install --target "$2/{RESULT}" --compile-bytecode --no-editable -r "./$4" $locked
""",
    # The project's own scripts would look for its source, which is not here.
    NODE.name: f"""
export npm_config_update_notifier=false npm_config_audit=false npm_config_fund=false
npm pkg delete scripts
if [ -f package-lock.json ] || [ -f npm-shrinkwrap.json ]; then action=ci; else action=install; fi
npm "$action" "$dev_packages" --loglevel=http --foreground-scripts
cd "$2"
rmdir {RESULT}
mv work {RESULT}
""",
}

_FORWARDED = {
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_OFFLINE"),
    *("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST", "UV_HTTP_TIMEOUT"),
    *("NODE_EXTRA_CA_CERTS", "NPM_CONFIG_REGISTRY", "NPM_CONFIG_CAFILE", "NPM_CONFIG_OFFLINE"),
    *("GOPROXY", "GOFLAGS", "GOSUMDB", "GONOSUMDB", "GOPRIVATE"),
}
_FORWARDED_PREFIXES = ("UV_INDEX_", "CARGO_REGISTRIES_", "CARGO_HTTP_", "CARGO_NET_")
_FROM_PIP = {"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}


def command(
    dependencies: Dependencies, inputs: str, folder: str, uv: str, python: str
) -> list[str]:
    manifest = PurePosixPath(dependencies.manifest)
    timeouts = _GIVE_UP_SOON if dependencies.is_optional else ""
    scope = _DEVELOPMENT if dependencies.development else _PRODUCTION
    script = _BEGIN + timeouts + scope + _SCRIPTS[dependencies.runtime]
    places = (inputs, folder, str(manifest.parent), manifest.name, uv, python)
    return ["/bin/sh", "-c", script, "build", *places]


def packages_within(dependencies: Dependencies) -> str:
    """Where in the finished set the packages are."""
    folder = LANGUAGES[dependencies.runtime].packages_folder
    return str(PurePosixPath(dependencies.manifest).with_name(folder)) if folder else "."


def variables_for_builds(variables: Mapping[str, str]) -> dict[str, str]:
    """Those of the server's variables that say how to reach a package registry."""
    chosen = {new: variables[old] for old, new in _FROM_PIP.items() if old in variables}
    return chosen | {
        name: value
        for name, value in variables.items()
        if name.upper() in _FORWARDED or name.startswith(_FORWARDED_PREFIXES)
    }


def paths_named_by(variables: Mapping[str, str]) -> list[str]:
    parts = (part for value in variables.values() for part in value.split(","))
    return [part for part in parts if os.path.isabs(part) and os.path.exists(part)]


def own_uv() -> str:
    import uv

    return os.path.realpath(uv.find_uv_bin())
