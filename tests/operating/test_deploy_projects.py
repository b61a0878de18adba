"""A deploy belongs to a project, and replaces no other project's function unless it is told to."""

import json
import subprocess

import pytest

from hotplate.project.origin import origin_of
from tests.operating.test_deploys import kill, saying, send
from tests.support.files import write_files
from tests.support.server import Server


def app(text):
    code = f"def app(environ, start):\n    start('200 OK', [])\n    return [{text.encode()}]"
    return {"app.py": code}


def checkout(folder, remote, files):
    write_files(folder, files)
    for command in (["init"], ["remote", "add", "origin", remote]):
        subprocess.run(["git", "-C", folder, *command], check=True, capture_output=True)
    return folder


def owner(server, function):
    return next(each for each in server.api(f"deploys?function={function}") if each["current"])[
        "project"
    ]


def refusal(server, function, query):
    return send(server, {f"{function}.py": saying("refused")}, query)["error"]["detail"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, allowed = map(tmp_path_factory.mktemp, ("projects", "allowed"))
    env = {"HOTPLATE_ALLOW_MOUNT": f"claim:data,{allowed}"}
    with Server(folder, {"own.py": saying("folder")}, env=env) as running:
        running.allowed = allowed
        yield running


def test_two_apps_in_folders_of_one_name_are_refused_or_both_served(serve, tmp_path):
    server = serve({"unused": ""}, path=None)
    shop, blog = (write_files(tmp_path / each / "backend", app(each)) for each in ("shop", "blog"))
    assert server.cli("deploy", shop).returncode == 0
    refused = server.cli("deploy", blog)
    assert refused.returncode == 1
    for part in (f"app belongs to the project {owner(server, 'app')}", str(shop), "--replace"):
        assert part in refused.err
    named = server.cli("deploy", blog, "--name", "blog")
    assert "the route / belongs to app already, so blog is served only at /fn/blog" in named.err
    assert "deployed" in send(server, app("blog 2"), "?name=blog")
    assert b"deployed" in server.ask("POST", "deploys/blog/rollback").body
    before = server.api("deploys")
    kill(server)
    server = serve({}, path=None)
    texts = [server.request(path).text for path in ("/", "/fn/app", "/fn/blog")]
    assert (texts, server.api("deploys")) == (["shop", "shop", "blog"], before)
    server.ask("DELETE", "deploys/app")
    assert "deployed" in send(server, app("blog 3"), "?name=blog")
    assert server.request("/").text == "blog 3"
    assert "--name" in send(server, app("third"), "?folder=pc:/third")["error"]["detail"]


def test_a_repository_is_one_project_in_any_folder(server, tmp_path):
    remotes = "git@git.example:Team/site.git", "https://ci:hunter2@git.example/team/site"
    for text, remote in zip("12", remotes, strict=True):
        folder = checkout(tmp_path / text, remote, {"api/ci.py": saying(text)})
        done = server.cli("deploy", folder / "api", "--json")
        assert (done.returncode, server.call("ci").text) == (0, text), done.err
    assert json.loads(done.out)[0]["project"].startswith("api-")
    other = f"?repository=git.example/team/other/api&folder={origin_of(folder / 'api').folder}"
    assert "deployed from git.example/team/site/api." in refusal(server, "ci", other)


@pytest.mark.parametrize(
    "remote",
    [
        "ssh://git@git.example:2222/a/b.git",
        "https://git.example/a/b/",
        "https://me:p@ss@git.example:8443/a/b.git",
        "git.example:a/b",
    ],
)
def test_a_remote_is_the_same_however_it_is_reached(tmp_path, remote):
    assert origin_of(checkout(tmp_path, remote, {"f": ""})).repository == "git.example/a/b"


def test_a_folder_stays_its_project_when_it_gets_a_remote_or_is_cloned(tmp_path):
    before = origin_of(write_files(tmp_path / "a", {"f": ""}))
    assert origin_of(checkout(tmp_path / "clone", tmp_path / "a", {"f": ""})).matches(before)
    assert origin_of(checkout(tmp_path / "a", "git.example:a", {})).matches(before)


def test_replace_takes_a_function_and_a_rollback_gives_it_back(server):
    send(server, {"shared.py": saying("a")}, "?name=a")
    assert "rename this function" in refusal(server, "shared", "?name=b")
    assert "--name a" in refusal(server, "shared", "")
    send(server, {"shared.py": saying("b")}, "?name=b&replace=true")
    assert (server.call("shared").text, owner(server, "shared")) == ("b", "b")
    server.ask("POST", "deploys/shared/rollback")
    assert (server.call("shared").text, owner(server, "shared")) == ("a", "a")


def test_a_project_that_has_moved_is_named_once(server):
    files = {"moved.py": saying("x")}
    [first] = send(server, files, "?folder=pc:/old")["deployed"]
    assert f"--name {first['project']}" in refusal(server, "moved", "?folder=pc:/new")
    assert send(server, files, f"?folder=pc:/new&name={first['project']}")["deployed"] == [first]
    assert send(server, files, "?folder=pc:/new")["deployed"] == [first]


def test_a_folder_that_has_two_names_needs_one_of_them(server):
    for name in ("live", "test"):
        send(server, {f"{name}.py": saying(name)}, f"?folder=pc:/both&name={name}")
    assert "deployed as live and test" in refusal(server, "live", "?folder=pc:/both")


def test_two_scripts_of_one_folder_are_not_one_app(server):
    files = dict.fromkeys(["a.py", "b.py"], app("x")["app.py"])
    assert "deployed" in send(server, files, "?folder=pc:/scripts&entry=a.py")
    refused = send(server, files, "?folder=pc:/scripts&entry=b.py")
    assert "app was deployed from a.py" in refused["error"]["detail"]


def test_anonymous_deploys_and_those_with_an_origin_follow_each_other(server):
    projects = [
        send(server, {"old.py": saying(text)}, query)["deployed"][0]["project"]
        for text, query in (("1", ""), ("2", "?folder=pc:/site"), ("3", ""))
    ]
    assert (projects[0], projects[1][:5], projects[2]) == ("", "site-", projects[1])
    assert server.call("old").text == "3"


def test_only_the_served_project_takes_the_place_of_its_function_unasked(server):
    assert "the folder that is being served" in refusal(server, "own", "?folder=pc:/other")
    origin = f"?folder={origin_of(server.project).folder}"
    assert "deployed" in send(server, {"own.py": saying("deployed")}, origin)


@pytest.mark.parametrize("name", ["", "Shop", "..%2Fx", "_calls", "x" * 64])
def test_a_bad_name_is_refused(server, name):
    assert "cannot be a name" in refusal(server, "f", f"?name={name}")


def test_a_deploy_mounts_a_host_folder_only_if_the_server_allows_it(server, tmp_path_factory):
    def deploy(path, query="?name=mounting"):
        config = f"volumes: {{v: {{path: {path}}}}}\nfunctions: {{m: {{mounts: {{v/: v}}}}}}"
        return send(server, {"m.py": saying("m"), "hotplate.yaml": config}, query)

    assert "--allow-mount" in deploy(tmp_path_factory.mktemp("other"))["error"]["detail"]
    assert "give --name" in deploy(server.allowed, "")["error"]["detail"]
    assert "deployed" in deploy(server.allowed)
