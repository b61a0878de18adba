"""Sets, builds and release commands with `--database`: each is made once for all servers."""

import contextlib
import json
import os
import shutil
import signal

import pytest
from yarl import URL

from hotplate.store.postgres import artifacts
from hotplate.store.postgres.shared import open_shared_state
from tests.support.cable import Cable
from tests.support.files import write_files
from tests.support.kubernetes import Namespace
from tests.support.postgres import query
from tests.support.server import Server, hotplate
from tests.support.services import needs, on
from tests.support.unpinned import BUILD, Index, installs, project, runs
from tests.support.waiting import eventually

pytestmark = needs("postgres")

STEPS = {"build": BUILD, "release": ["python3", "-c", "import greeting"]}


def stored(database):
    return sorted(name.partition("/")[0] for (name,) in query(database, "SELECT name FROM files"))


@pytest.mark.parametrize("backend", [on("process"), on("kubernetes")])
@pytest.mark.thorough("kubernetes")
def test_replicas_make_each_thing_once_and_a_new_one_needs_no_index(tmp_path, database, backend):
    with contextlib.ExitStack() as stack:
        index, flags = stack.enter_context(Index(backend)), ("--database", database)
        if backend == "kubernetes":
            flags += stack.enter_context(Namespace()).flags

        def server(name):
            return Server(tmp_path / name, project(**STEPS), *flags, env=index.env, backend=backend)

        together = server("one"), server("two")
        with together[0] as one, together[1] as two:
            first = one.call("f").json()
            assert (first[0], two.call("f").json()) == (1, first)
            # One set is the function's, and the other has its build's development packages.
            assert (installs(one, two), runs("build", one, two), runs("release", one, two)) == (
                2,
                1,
                1,
            )
        index.close()
        with server("new") as new:
            assert new.call("f").json() == first
            assert new.call("f", "os.path.getmtime(greeting.__cached__) > 0").json() is True
            assert (installs(new), runs("build", new), runs("release", new)) == (0, 0, 0)


def test_a_deploy_is_made_once_and_a_new_server_rolls_it_back_with_no_index(tmp_path, database):
    def server(name):
        return Server(tmp_path / name, {"x": ""}, "--database", database, path=None, env=index.env)

    def deploy(requirements):
        folder = write_files(tmp_path / "site", project(requirements, **STEPS))
        assert one.cli("deploy", folder).returncode == 0
        return two.call("f").json()

    with Index() as index, server("one") as one, server("two") as two:
        first = deploy("greeting")
        index.publish(2)
        assert (first[0], deploy("greeting>0")[0]) == (1, 2)
        assert (installs(two), runs("build", two), runs("release", one, two)) == (0, 0, 2)
    assert query(database, "SELECT cardinality(digests) FROM pins") == [(3,), (3,)]
    with server("new") as new:
        assert new.cli("rollback", "f").returncode == 0
        assert new.call("f").json() == first
        assert " runs `" not in new.log


def test_what_only_a_state_folder_has_gets_into_the_database(tmp_path, database):
    with Index() as index, Server(tmp_path, project(**STEPS), env=index.env) as alone:
        first = alone.call("f").json()
    with Server(tmp_path, {}, "--database", database, env=index.env):
        eventually(lambda: stored(database) == ["builds", "sets", "sets"])
    with Server(tmp_path / "new", project(**STEPS), "--database", database, env=index.env) as new:
        assert new.call("f").json() == first
        assert " runs `" not in new.log


def test_without_the_database_local_sets_serve_and_others_wait_for_it(tmp_path, database):
    url = URL(database)
    with Index() as index, contextlib.ExitStack() as stack:
        cable = Cable((url.host, url.port)).plug_in()
        stack.callback(cable.unplug)
        flags = "--database", str(url.with_host("127.0.0.1").with_port(cable.port))
        with Server(tmp_path, project(max_calls=1, **STEPS), *flags, env=index.env) as server:
            first = server.call("f").json()
            cable.unplug()
            assert [server.call("f").json() for _ in range(3)] == [first] * 3
            config = json.loads(project(max_calls=1, **STEPS)["hotplate.yaml"])
            config["functions"]["other"] = {"handler": "f.py", "source": "../other"}
            write_files(tmp_path / "other", project("greeting>0"))
            write_files(server.project, {"hotplate.yaml": json.dumps(config)})
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda: server.call("other").status != 404)
            refused = server.call("other")
            assert refused.error == (503, "start_failed")
            assert "the database cannot be reached" in refused.text
            cable.plug_in()
            eventually(lambda: server.call("other").status == 200)


def test_a_damaged_copy_in_the_database_is_replaced(tmp_path, database):
    flags = "--database", database
    with Index() as index:
        with Server(tmp_path, project(), *flags, env=index.env) as first:
            assert first.call("f").json()[0] == 1
        query(database, "UPDATE file_parts SET data = substring(data for 100)")
        shutil.rmtree(first.state)
        with Server(tmp_path, {}, *flags, env=index.env) as second:
            assert second.call("f").json()[0] == 1
            assert "copy of the packages of requirements.txt is dropped" in second.log
    assert query(database, "SELECT length(data) > 100 FROM file_parts") == [(True,)]


async def test_only_spare_archives_expire_and_the_oldest_first(tmp_path, database, monkeypatch):
    monkeypatch.setattr(artifacts, "SPARE_SIZE", 150)
    (file := tmp_path / "file").write_bytes(bytes(100))
    days = {"sets/used-t": 0, "sets/spare-t": 1, "builds/old-t": 2, "sets/kept-t": 3}
    days |= {"builds/dropped-t": 4, "uploads/other": 5}
    async with open_shared_state(database, 10, b"key") as shared:
        store = artifacts.ArtifactStore(shared)
        for name, age in days.items():
            assert await store.put(name, file)
            aged = "UPDATE files SET used = now() - %s * interval '1 day' WHERE name = %s"
            query(database, aged, age, name)
        assert not await store.put("sets/used-t", file)
        query(
            database,
            "INSERT INTO versions SELECT * FROM json_populate_record(NULL::versions, ("
            " SELECT json_object_agg(column_name, CASE column_name WHEN 'function' THEN 'f'"
            " WHEN 'upload' THEN 'one' ELSE '0' END) FROM information_schema.columns"
            " WHERE table_name = 'versions'))",
        )
        await store.pin([("f", "one", ["kept"]), ("f", "gone", ["dropped"])], replace=True)
        await store.expire()
        assert await store.touch(days) == days.keys() - {"builds/old-t", "builds/dropped-t"}
        assert await store.get("sets/ke", tmp_path / "got", by_prefix=True)
        assert not await store.get("sets/ke", tmp_path / "got", by_prefix=False)


def test_doctor_checks_the_database_and_shows_no_password(database, serve):
    def report(url):
        env = os.environ | {"HOTPLATE_DATABASE": str(url), "DOCKER_HOST": "unix:///nonexistent"}
        done = hotplate("doctor", "--json", "--backend=docker", env=env)
        assert "sesame" not in done.out + done.err
        return {each["name"]: each for each in json.loads(done.out)["database"]}

    assert "there is none yet" in report(database)["schema"]["detail"]
    serve(project(""), "--database", database)
    found = report(database)
    assert all(each["active"] for each in found.values())
    assert "servers running: 1" in found["schema"]["detail"]
    assert not report(URL(database).with_password("sesame"))["PostgreSQL"]["active"]
