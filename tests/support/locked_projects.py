"""Small projects, each locked by the real tool while only version 1 of `greeting` exists."""

import json
import os
import re
import subprocess
import sys
import tarfile
from urllib.parse import urlsplit

from hotplate.artifacts.installers import own_uv
from tests.support.files import write_files
from tests.support.npm_registry import PACKED

PYTHON_HANDLER = """
import greeting, importlib.util
def handler(request):
    return [greeting.VERSION, [n for n in ("library", "linter") if importlib.util.find_spec(n)]]
"""
NODE_HANDLER = """
const has = (name) => { try { return require(name) } catch { return null } };
exports.handler = () => [require("greeting"), require("@own/library"), has("linter")];
"""
PROJECT = '[project]\nname = "{}"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {}\n'
# A build backend that needs nothing to be downloaded.
LIBRARY_BACKEND = """
import zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/library-1-py3-none-any.whl", "w") as wheel:
        wheel.write("library.py")
        wheel.writestr("library-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: library\\nVersion: 1\\nRequires-Dist: greeting\\n")
        wheel.writestr("library-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("library-1.dist-info/RECORD", "")
    return "library-1-py3-none-any.whl"
"""
_TOOLS = {
    "pnpm": ("pnpm-10.34.10", "bin/pnpm.cjs"),
    "yarn1": ("yarn-1.22.22", "bin/yarn.js"),
    "yarn": ("yarnpkg-cli-dist-4.13.0", "bin/yarn.js"),
}


def python_project(kind, folder, index):
    """Its handler is app/f.py. Returns a manifest, a text in it, and one that outdates the lock."""
    uv, home = own_uv(), folder.with_name("home")
    variables = {"UV_DEFAULT_INDEX": index, "UV_PYTHON": sys.executable}
    variables |= {"POETRY_KEYRING_ENABLED": "false", "PIP_INDEX_URL": index}
    variables |= poetry_login(index)
    manifest, app = "app/pyproject.toml", PROJECT.format("app", '["greeting"]')
    groups = '[dependency-groups]\nlint = ["linter"]\n[tool.uv]\ndefault-groups = ["lint"]\n'
    url = re.sub("//.*@", "//", index)
    source = f'[[tool.poetry.source]]\nname = "own"\nurl = "{url}"\n'
    poetry = (uv, "tool", "run", "--with", "poetry-plugin-export", "poetry", "lock")
    edit = '"greeting"', '"greeting", "other"'
    if kind == "uv":
        files = {
            "pyproject.toml": '[tool.uv.workspace]\nmembers = ["app", "libs/*"]\n',
            manifest: PROJECT.format("app", '["greeting", "library"]')
            + f"{groups}[tool.uv.sources]\nlibrary = {{workspace = true}}\n",
            "libs/library/pyproject.toml": PROJECT.format("library", '["greeting"]')
            + '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]',
            "libs/library/b.py": LIBRARY_BACKEND,
            "libs/library/library.py": "",
            "libs/unused/pyproject.toml": PROJECT.format("unused", '["linter"]'),
        }
        command = uv, "lock"
    elif kind == "pylock":
        files = {manifest: app}
        command = uv, "pip", "compile", "pyproject.toml", "-o", "pylock.toml"
    elif kind == "poetry":
        linter = '[tool.poetry.group.dev.dependencies]\nlinter = "*"\n'
        files, command = {manifest: app + source + linter}, poetry
    elif kind == "poetry-table":
        text = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dev-dependencies]\nlinter = "*"\n'
        text += '[tool.poetry.dependencies]\npython = "^3.11"\ngreeting = "*"\n'
        files, command = {manifest: text + source}, poetry
        edit = 'greeting = "*"', 'greeting = "^2"'
    else:
        manifest, edit = "app/Pipfile", ('greeting = "*"', 'greeting = ">=2"')
        text = f'[[source]]\nname = "own"\nurl = "{index}"\nverify_ssl = false\n'
        files = {manifest: f'{text}[packages]\ngreeting = "*"\n[dev-packages]\nlinter = "*"\n'}
        command = uv, "tool", "run", "pipenv", "lock", "--python", sys.executable
    write_files(folder, files | {"app/f.py": PYTHON_HANDLER})
    _run(command, folder / "app", home, variables)
    return manifest, *edit


def poetry_login(index):
    """The variables that give the Poetry projects' source the login in `index`, if it has one."""
    url = urlsplit(index)
    login = {"USERNAME": url.username, "PASSWORD": url.password}
    return {f"POETRY_HTTP_BASIC_OWN_{name}": value for name, value in login.items() if value}


def lock_with_uv(folder, index):
    variables = {"UV_DEFAULT_INDEX": index, "UV_PYTHON": sys.executable}
    _run((own_uv(), "lock"), folder, folder.with_name("home"), variables)


def node_project(kind, folder, registry, token):
    """A workspace, whose handler is app/f.js. Returns what `python_project` does."""
    home, is_pnpm = folder.with_name("home"), kind == "pnpm"
    sibling = "*" if kind in ("npm", "yarn1") else "workspace:*"
    root = {"name": "root", "private": True, "scripts": {"prepare": "false", "hi": "echo hi"}}
    root |= {} if is_pnpm else {"workspaces": ["app", "libs/*"]}
    root |= {"packageManager": "pnpm@10.34.10+sha512.0f"} if is_pnpm else {}
    app = {"name": "app", "version": "1.0.0", "devDependencies": {"linter": "1"}}
    app["dependencies"] = {"greeting": "^1.0.0", "@own/library": sibling}
    library = {"name": "@own/library", "version": "1.0.0", "dependencies": {"other": "^1.0.0"}}
    files = {
        "package.json": json.dumps(root | {"scripts": {}}),
        "app/package.json": json.dumps(app),
        "app/f.js": NODE_HANDLER,
        "libs/library/package.json": json.dumps(library),
        "libs/library/index.js": "module.exports = 'library ' + require('other')",
    }
    files |= {"pnpm-workspace.yaml": "packages: [app, 'libs/*']"} if is_pnpm else {}
    host = registry.removeprefix("http:")
    if kind == "yarn":
        files[".yarnrc.yml"] = f"""
            npmRegistryServer: "{registry}"
            npmAuthToken: "${{NPM_TOKEN}}"
            npmAlwaysAuth: true
            npmMinimalAgeGate: 0
            unsafeHttpWhitelist: ["{host[2:].partition(":")[0]}"]
        """
    else:
        files[".npmrc"] = f"registry={registry}\n{host}/:_authToken=${{NPM_TOKEN}}\n"
        files[".npmrc"] += "always-auth=true\n" * (kind == "yarn1")
        write_files(home, {".npmrc": files[".npmrc"]})
    write_files(folder, files)
    command = ["npm", "install"]
    if kind in _TOOLS:
        name, script = _TOOLS[kind]
        with tarfile.open(PACKED / f"{name}.tgz") as tar:
            tar.extractall(home / name, filter="data")
        command = ["node", next((home / name).iterdir()) / script, "install"]
    variables = {"NPM_TOKEN": token, "YARN_ENABLE_TELEMETRY": "0"}
    variables |= {"npm_config_update_notifier": "false", "npm_config_audit": "false"}
    variables |= {"YARN_DISABLE_SELF_UPDATE_CHECK": "true"} if kind == "yarn1" else {}
    _run(command, folder, home, variables)
    write_files(folder, {"package.json": json.dumps(root)})
    return "app/package.json", '"greeting": "^1.0.0"', '"greeting": "^2.0.0"'


def _run(command, folder, home, variables):
    home.mkdir(exist_ok=True)
    variables = variables | {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
