"""HOTPLATE_SECRET_KEYS, as an operator uses it."""

import os

import pytest

from hotplate.artifacts.installers import variables_for_builds
from hotplate.project.secrets import MissingSecret, SecretSource
from hotplate.settings import RunSettings
from hotplate.store.secrets import SecretStore
from hotplate.store.state_location import default_state_folder
from tests.support.files import write_files
from tests.support.server import Server, hotplate
from tests.support.services import needs

FILES = {
    "f.py": "import os\ndef handler(request): return os.environ['TOKEN']",
    "other.py": "import os\ndef handler(request): return dict(os.environ)",
    "hotplate.yaml": "functions: {f: {secrets: {TOKEN: {from_store: db}}}, other: {}}",
}


def test_a_secret_is_encrypted_and_its_key_is_lost_found_and_rotated(tmp_path):
    def started(keys):
        return Server(tmp_path, FILES, env={"HOTPLATE_SECRET_KEYS": keys})

    with started("") as server:
        server.cli("secret", "set", "db", stdin=b"hunter2")
        assert "no key to encrypt with" in server.cli("secret", "encrypt").err
        revision = server.api("functions")[0]["revision"]
    with started("old-key") as server:
        assert "run `hotplate secret encrypt`" in server.log
        assert "unencrypted" in server.cli("secret", "list").out
        assert server.cli("secret", "encrypt").returncode == 0
        assert not any(b"hunter2" in each.read_bytes() for each in server.state.glob("*.db*"))
    with started("new-key") as server:
        assert "the secret db is encrypted, and no key" in server.call("f").json()["detail"]
        assert "new-key" not in server.call("other").text + server.log
        assert "key missing" in server.cli("secret", "list").out
        assert "does not open db" in server.cli("secret", "encrypt").err
    with started("new-key,\nold-key") as server:
        assert "encrypted, key 2" in server.cli("secret", "list").out
        assert server.cli("secret", "encrypt").returncode == 0
        assert server.call("f").text == "hunter2"
        assert server.api("functions")[0]["revision"] == revision


async def test_a_single_run_reads_an_encrypted_secret(tmp_path, monkeypatch):
    project = write_files(tmp_path, FILES)
    (state := default_state_folder(project)).mkdir(parents=True)
    async with SecretStore(state / "secrets.db", ["key"]) as store:
        await store.set("db", "hunter2")
    assert "HOTPLATE_SECRET_KEYS is not set" in hotplate("run", project, "f").err
    monkeypatch.setenv("HOTPLATE_SECRET_KEYS", "key")
    assert hotplate("run", project, "f").out.strip() == "hunter2"


@pytest.mark.parametrize("name", ["HOTPLATE_SECRET_KEYS", "HOTPLATE_DATABASE"])
def test_no_function_or_build_gets_the_server_s_own_variables(name, tmp_path, monkeypatch):
    monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("HOTPLATE_BUILD_VARIABLES", name)
    assert name not in variables_for_builds(RunSettings().variables)
    assert "hunter2" not in repr(RunSettings())
    with pytest.raises(MissingSecret, match="is the server's own"):
        SecretSource("from_env", name).fetch(tmp_path, os.environ)


@needs("postgres")
def test_nothing_is_encrypted_with_a_key_that_a_replica_lacks(database, tmp_path):
    def started(keys):
        env = {"HOTPLATE_SECRET_KEYS": keys}
        return Server(tmp_path / keys, FILES, "--database", database, env=env)

    with started("old") as behind, started("new,old") as ahead:
        assert behind.ask("PUT", "secrets/db", b"hunter2").status == 200
        assert "HOTPLATE_SECRET_KEYS" in ahead.cli("secret", "encrypt").err
        assert [each["key"] for each in behind.api("secrets")] == [1]
