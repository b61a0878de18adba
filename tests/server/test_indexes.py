"""Private indexes, with pip's own options and variables, and what is installed from them."""

import contextlib
import io
import zipfile

import pytest
import trustme

from tests.support.files import write_files
from tests.support.locked_projects import PROJECT
from tests.support.package_index import package_index
from tests.support.packages import wheel
from tests.support.server import Server

HANDLER = "import greeting\ndef handler(request): return greeting.VERSION"


def greeting(version):
    return dict([wheel("greeting", str(version), f"VERSION = {version}")])


def with_a_pth_file():
    name, data = wheel("extended", "1", "def main():\n import hidden\n print(hidden.__name__)")
    with zipfile.ZipFile(buffer := io.BytesIO(data), "a") as archive:
        archive.writestr("extended.pth", "more\n")
        archive.writestr("more/hidden.py", "")
    return {name: buffer.getvalue()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, authority, stranger = tmp_path_factory.mktemp("indexes"), trustme.CA(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    (folder / "netrc").write_text("machine 127.0.0.1 login user password hunter2\n")
    (folder / "netrc").chmod(0o600)
    with contextlib.ExitStack() as stack:
        private, older, untrusted = map(
            stack.enter_context,
            [
                package_index(
                    greeting(2) | with_a_pth_file(),
                    login="user:hunter2",
                    certificate=authority.issue_cert("127.0.0.1"),
                ),
                package_index(greeting(1)),
                package_index(greeting(3), certificate=stranger.issue_cert("127.0.0.1")),
            ],
        )
        manifests = {
            "private": "greeting",
            "best": f"--extra-index-url {older}\ngreeting",
            "own": f"-i {older}\ngreeting",
            "trusted": f"-i {untrusted} --trusted-host {untrusted.split('/')[2]}\ngreeting",
            "untrusted": f"-i {untrusted}\ngreeting",
            "pth": "extended",
            "linked": "nearby",
        }
        files = {f"{name}/requirements.txt": text for name, text in manifests.items()}
        files["parts/pyproject.toml"] = PROJECT.format("parts", "[]") + (
            '[project.optional-dependencies]\nweb = ["greeting"]\n'
            '[dependency-groups]\nmore = ["extended"]\ndev = ["no-such-package"]'
        )
        files |= {f"{name}/f.py": HANDLER for name in manifests}
        files["linked/f.py"] = HANDLER.replace("greeting", "nearby")
        files["parts/f.py"] = (
            f"import hidden, importlib.metadata as m\nassert m.version('parts') == '1'\n{HANDLER}"
        )
        functions = "".join(f"  {n}: {{handler: {n}/f.py}}\n" for n in manifests if n != "pth")
        files["hotplate.yaml"] = (
            f"functions:\n{functions}  pth: {{source: pth, command: [extended]}}\n"
            "  parts: {handler: parts/f.py, environment: parts}\n"
            "environments: {parts: {extras: [web], groups: [more]}}"
        )
        variables = {"PIP_INDEX_URL": private, "NETRC": str(folder / "netrc")}
        variables |= {"PIP_CERT": str(folder / "authority.pem"), "UV_HTTP_RETRIES": "0"}
        links = write_files(folder / "links", dict([wheel("nearby", "1", "VERSION = 4")]))
        variables |= {"PIP_FIND_LINKS": f"{folder / 'absent'} {links}"}
        variables |= {"HOTPLATE_BUILD_VARIABLES": "UV_HTTP_RETRIES"}
        yield stack.enter_context(Server(folder, files, env=variables))


@pytest.mark.parametrize(
    ("name", "version"), [("private", 2), ("best", 2), ("own", 1), ("trusted", 3), ("linked", 4)]
)
def test_the_version_is_the_one_that_pip_would_take(server, name, version):
    assert server.call(name).json() == version


def test_a_host_that_is_not_trusted_is_refused(server):
    response = server.call("untrusted")
    assert response.error == (502, "load_failed")
    assert "certificate" in response.json()["detail"]


def test_a_console_script_has_the_paths_of_pth_files(server):
    assert server.call("pth").text == "hidden\n"


def test_a_project_has_its_own_version_and_the_extras_and_groups_that_are_named(server):
    assert server.call("parts").json() == 2
