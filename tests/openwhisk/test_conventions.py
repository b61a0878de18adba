"""Archives and packages of the actions that our agents run in place of OpenWhisk's images."""

import base64
import io
import json
import os
import socket
import stat
import tarfile
import zipfile

import pytest

from hotplate.artifacts.snapshots import Snapshots
from hotplate.fronts.openwhisk import archives, image_packages
from hotplate.fronts.openwhisk.actions import Action
from hotplate.fronts.openwhisk.local_code import LocalCode, PackageSets
from hotplate.model.limits import Limits
from tests.openwhisk.test_standalone import MODULES, Standalone, outcome
from tests.support.marks import needs_node
from tests.support.npm_registry import npm_registry
from tests.support.packages import wheel
from tests.support.waiting import eventually

SERIALIZE_ERROR = MODULES / "serialize-error/index.js"
TOOL = {"tool.sh": ("#!/bin/sh\necho ran", 0o755), "link": ("tool.sh", stat.S_IFLNK), "empty/": ""}
USES_THE_TOOL = {
    "python": {
        "__main__.py": """
import os, subprocess
def main(args):
    open("tool.sh", "a").write("\\necho again")
    return {"said": subprocess.check_output("./link", text=True), "empty": os.listdir("empty")}
"""
    },
    "nodejs": {
        "index.js": """
const load = module.constructor._load, fs = load("fs");
exports.main = () => {
  fs.appendFileSync("tool.sh", "\\necho again");
  return {said: `${load("child_process").execSync("./link")}`, empty: fs.readdirSync("empty")};
};
"""
    },
}


def entries(files):
    for name, given in files.items():
        text, mode = (given, 0o644) if isinstance(given, str) else given
        yield name, text.encode(), mode


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data, mode in entries(files):
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            archive.writestr(member, data)
    return base64.b64encode(buffer.getvalue()).decode()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, data, mode in entries({"./": ""} | files):
            member = tarfile.TarInfo(name)
            if stat.S_ISLNK(mode):
                member.type, member.linkname = tarfile.SYMTYPE, data.decode()
            elif name.endswith("/"):
                member.type = tarfile.DIRTYPE
            else:
                member.mode, member.size = mode, len(data)
            archive.addfile(member, io.BytesIO(data))
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.fixture(scope="module")
def whisk(tmp_path_factory):
    wheels = tmp_path_factory.mktemp("wheels")
    wheels.chmod(0o755)  # the installer may be another user
    for version, whose in (("3.18.3", "the image's"), ("1", "its own")):
        name, data = wheel("simplejson", version, f"version = {whose!r}")
        (wheels / name).write_bytes(data)
    made = {
        ("openwhisk", "3.21.8"): "module.exports = 'a'",
        ("own", "1.0.0"): "module.exports = 'b'",
    }
    with npm_registry(made) as registry:
        variables = {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(wheels), "NO_PROXY": "127.0.0.1"}
        variables["npm_config_registry"] = registry
        with Standalone(tmp_path_factory.mktemp("conventions"), env=variables) as server:
            yield server


def run(whisk, code, family="python"):
    whisk.put("tried", code, f"{family}:default")
    return outcome(whisk.invoke("tried"))


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("family", ["python", pytest.param("nodejs", marks=needs_node)])
def test_an_archive_keeps_its_modes_links_and_folders_and_can_be_written_to(whisk, family, pack):
    outside = {"virtualenv/bin/python": ("/usr/bin/python3", stat.S_IFLNK)}
    code = pack(USES_THE_TOOL[family] | TOOL | outside)
    assert run(whisk, code, family) == ("success", {"said": "ran\nagain\n", "empty": []})


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_that_is_not_valid_is_its_developer_s_error(whisk, pack):
    for code in (pack({"../__main__.py": ""}), pack({"__main__.py": "a" * 999})[:48]):
        status, result = run(whisk, code)
        assert (status, "archive cannot be used" in result["error"]) == (
            "action developer error",
            True,
        )


@pytest.mark.parametrize("limits", [Limits(source_size=100), Limits(source_files=2)])
def test_a_tar_is_held_to_the_limits(tmp_path, limits):
    with pytest.raises(ValueError, match="it has over"):
        archives.unpack(tarred({"a": "x" * 60, "b": "x" * 60}), tmp_path / "code", limits)


def test_a_result_that_is_not_json_is_the_developer_s_error(whisk):
    for result in ("{'a': {1}}", "None"):
        assert run(whisk, f"def main(args): return {result}")[0] == "action developer error"


def test_a_result_s_size_is_in_utf_16_units_as_apache_counts_it(whisk):
    whisk.put("sized", "def main(args): return {'a': 'é😀'}")
    assert whisk.invoke("sized")["response"]["size"] == 11


@needs_node
def test_one_file_of_node_has_what_the_image_leaves_in_scope(whisk):
    code = "const fs = 1; function main() { return {fs, sep: path.sep} }"
    assert run(whisk, code, "nodejs") == ("success", {"fs": 1, "sep": "/"})


@pytest.mark.parametrize(
    ("runtime", "text", "names"),
    [
        (
            "python",
            "import os, simplejson as j\nfrom dateutil.tz import UTC",
            ["python-d", "simplejs"],
        ),
        ("python", "import_module('lxml.etree')", ["lxml>=4."]),
        ("python", "requests = 1  # of six\nimport httplib2", []),
        ("node", "function main(p) { return p }", []),
        ("node", "async function main() {}", ["serializ"]),
        ("node", "require(`uuid/package.json`)", ["serializ", "uuid@8.3"]),
    ],
)
def test_only_the_image_s_packages_that_the_code_names_are_wanted(runtime, text, names):
    assert [each[:8] for each in image_packages.wanted_by(runtime, [text], {"httplib2"})] == names


def test_an_archive_that_brings_its_packages_has_none_installed(tmp_path):
    local = LocalCode(Snapshots(tmp_path), Limits())

    def dependencies(files):
        action = Action(
            "a/b", "1", "b", "1", "python:3", None, "main", zipped(files), True, {}, False
        )
        return local.prepare(action, "python", PackageSets.BOTH).dependencies

    files = {"__main__.py": "import requests", "requirements.txt": "requests"}
    assert dependencies(files)
    assert not dependencies(files | {"virtualenv/lib/python3.11/site-packages/requests/a.py": ""})


@needs_node
@pytest.mark.parametrize("version", ["1", "file:../mine"])
@pytest.mark.thorough("1")
def test_a_bundle_runs_though_its_package_json_cannot_be_installed(whisk, version):
    manifest = json.dumps({"dependencies": {"private": version}})
    code = zipped({"index.js": "exports.main = () => ({})", "package.json": manifest})
    assert run(whisk, code, "nodejs") == ("success", {})


@needs_node
@pytest.mark.parametrize("state", ["closed", "silent"])
@pytest.mark.thorough("silent")
def test_a_rejection_keeps_its_fields_with_no_registry(tmp_path, state):
    code = """async function main({plain}) {
      const error = Object.assign(plain ? {message: "no"} : new Error("no"), {code: 7});
      throw Object.assign(error, {self: error});
    }"""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if state == "silent":
            port.listen()
        registry = f"http://127.0.0.1:{port.getsockname()[1]}"
        variables = {"npm_config_registry": registry, "NO_PROXY": "127.0.0.1"}
        with Standalone(tmp_path, env=variables) as whisk:
            whisk.put("tried", code, "nodejs:default")
            for plain in (False, True):
                status, result = outcome(whisk.invoke("tried", {"plain": plain}))
                error = result["error"]
                assert (status, error["message"], error["code"]) == ("application error", "no", 7)


def test_a_manifest_may_not_refer_to_the_server_s_files(whisk):
    status, result = run(whisk, zipped({"__main__.py": "", "requirements.txt": f"-r {__file__}"}))
    assert (status, "outside" in result["error"]) == ("action developer error", True)


def test_the_code_of_forgotten_actions_is_removed(tmp_path):
    with Standalone(tmp_path, "--idle-timeout", "100ms", "--image-refresh", "100ms") as whisk:
        assert run(whisk, zipped({"__main__.py": "main = dict", "old": ""})) == ("success", {})
        assert list(whisk.state.glob("snapshots/*/action/old"))
        eventually(
            lambda: run(whisk, "main = dict") and not list(whisk.state.glob("snapshots/*/action"))
        )


def test_python_actions_have_the_image_s_packages_and_their_requirements(whisk):
    code = "import simplejson\ndef main(args): return {'version': simplejson.version}"
    assert run(whisk, code) == ("success", {"version": "the image's"})
    files = {"__main__.py": code, "requirements.txt": "-r more.txt", "more.txt": "simplejson==1"}
    assert run(whisk, zipped(files)) == ("success", {"version": "its own"})
    status, result = run(whisk, zipped(files | {"more.txt": "absent"}))
    assert (status, "absent" in result["error"]) == ("action developer error", True)


def test_an_action_runs_without_the_image_s_packages_if_they_cannot_be_installed(whisk):
    assert run(whisk, "def main(args): return {'netifaces': 1}") == ("success", {"netifaces": 1})
    assert "is tried with fewer packages" in whisk.log


@needs_node
@pytest.mark.skipif(
    not SERIALIZE_ERROR.exists() and not os.environ.get("CI"), reason="this needs `make sdk`"
)
@pytest.mark.parametrize("form", ["file", "zip"])
@pytest.mark.thorough("zip")
def test_node_actions_have_the_image_s_packages_and_their_own(whisk, form):
    code = """
        exports.main = async () => {
          const error = new Error(require("openwhisk") + (await import("openwhisk")).default + MORE);
          throw Object.assign(error, {code: "E", self: error});
        }"""
    own = {"package.json": json.dumps({"dependencies": {"own": "1"}})}
    own["index.js"] = code.replace("MORE", "require('own')")
    given = zipped(own) if form == "zip" else code.replace("MORE", "'b'")
    status, result = run(whisk, given, "nodejs")
    assert result["error"].pop("stack").startswith("Error: aab")
    error = {"name": "Error", "message": "aab", "code": "E", "self": "[Circular]"}
    assert (status, result) == ("application error", {"error": error})
