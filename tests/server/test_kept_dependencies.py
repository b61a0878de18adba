"""With a lasting state folder and no database, nothing but a new manifest needs the index."""

import os
import signal

from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.pins import Pins
from hotplate.backends.plugin import pins
from hotplate.backends.process.tools import Tools
from hotplate.model.function import Code, Dependencies, Environment
from hotplate.store.state_folder import StateFolder
from tests.support.files import write_files
from tests.support.server import Server
from tests.support.unpinned import BUILD, Index, installs, project, runs
from tests.support.waiting import eventually


def test_a_restart_a_reload_and_a_rollback_get_the_packages_that_they_had(tmp_path):
    def deploy(requirements):
        folder = write_files(tmp_path / "site", project(requirements, build=BUILD))
        assert server.cli("deploy", folder).returncode == 0
        return server.call("f").json()

    def pinned():
        return len(pins(StateFolder(server.state)).digests())

    with Index() as index, Server(tmp_path, {"x": ""}, path=None, env=index.env) as server:
        first = deploy("greeting")
        index.publish(2)
        second = deploy("greeting>0")
        assert (first[0], second[0]) == (1, 2)
    with Server(tmp_path, {}, path=None, env=index.env) as server:
        assert server.call("f").json() == second
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in server.log)
        assert server.cli("rollback", "f").returncode == 0
        assert server.call("f").json() == first
        assert (installs(server), runs("build", server), pinned()) == (0, 0, 6)
        assert server.cli("delete", "f").returncode == 0
        eventually(lambda: not pinned())


def test_pruning_leaves_what_is_pinned_and_the_sets_that_were_wanted_last(tmp_path):
    def left():
        return {each.name for each in folder.iterdir()}

    names = {"old-t", "pinned-t", "x.partial", *(f"{each}-t" for each in "abcde")}
    bakes = [f"pinned-baked{number}" for number in range(4)]
    folder = write_files(tmp_path / "sets", {f"{name}/file": "" for name in (*names, *bakes)})
    for time, name in enumerate(["old-t", *bakes]):
        os.utime(folder / name, (time, time))
    sets = DependencySets(folder, pins=(kept := Pins(tmp_path / "pins")))
    (tmp_path / "pins").write_text("damaged")
    sets.prune([])
    assert left() == {*names, *bakes}

    kept.update([("f", "upload", ["pinned"])], set())
    latest = max(map(os.path.getctime, folder.iterdir()))
    eventually(lambda: tmp_path.touch() or tmp_path.stat().st_ctime > latest)
    sets.prune([Dependencies("python", "old", Code("", ""), "", "")])
    assert len(left()) == 2 + 3 + 4
    sets.prune([])
    assert len(left()) == 1 + 3 + 4
    assert {"old-t", "pinned-t", *bakes[1:]} < left()


def test_a_set_under_its_earlier_name_is_taken_over(tmp_path):
    with Index() as index, Server(tmp_path, project(), env=index.env) as server:
        assert server.call("f").json()[0] == 1
    [folder] = server.state.glob("dependency-sets/*")
    earlier = Tools({}).platform_of("python", Environment("python"))
    folder.rename(folder.with_name(f"{folder.name.partition('-')[0]}-{earlier}"))
    with Server(tmp_path, {}, env=index.env) as server:
        assert (server.call("f").json()[0], installs(server)) == (1, 0)


def test_an_index_that_is_away_is_not_blamed_on_the_function(serve):
    with Index() as index:
        env = index.env | {"HOTPLATE_BUILD_VARIABLES": "UV_HTTP_RETRIES", "UV_HTTP_RETRIES": "0"}
    response = serve(project(), env=env).call("f")
    assert response.error == (503, "start_failed")
    assert "the package index cannot be reached" in response.text
