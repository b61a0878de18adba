"""Messages about hotplate.yaml speak of what the user typed, and `check` of keys that exist."""

import re

import pytest
import yaml

from hotplate.app.check import as_yaml, describe
from hotplate.documents.typed import field_shapes
from hotplate.model.errors import SetupError
from hotplate.project.config import read_config
from hotplate.project.schema import FileKeys

GROUPS = {
    group: field_shapes(shape.__args__[1])
    for group, shape in field_shapes(FileKeys).items()
    if group != "defaults"
}
SHAPES = ("{a: [b]}", "[[a], {b: ~}]", "[~]", "{a: ~}", "{~: {b: null}}", "null a", "''")


@pytest.mark.parametrize("group", GROUPS)
def test_no_value_of_any_shape_shows_the_parser_s_objects(tmp_path, group):
    file, messages = tmp_path / "hotplate.yaml", []
    for key in GROUPS[group]:
        for value in SHAPES:
            file.write_text(f"{group}: {{f: {{{key}: {value}}}}}")
            try:
                read_config(file, print)
            except SetupError as error:
                messages.append(str(error))
    assert len(messages) > len(GROUPS[group])
    assert not [each for each in messages if re.search(r"[A-Z]\w+\(|object|<class", each)]


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ("functions: {f: {timout: 1}}", "the nearest valid key is 'timeout'"),
        ("functions: {f: {Env-File: a}}", "the nearest valid key is 'env_file'"),
        ("functions: {f: {maxInstances: 1}}", "the nearest valid key is 'max_instances'"),
        ("functions: {f: {replicas: 1}}", "the valid keys are app, args, auth, "),
        ("services: {}", "the valid keys are defaults, environments, functions"),
        ("functions: {f: {schedule: {at: 1}}}", "the valid keys are cron, timezone$"),
        ("functions: {f: {python: a}}", "it belongs in one of the `environments`$"),
        ("env_file: .env", "it belongs in `defaults` or in one of the `functions`$"),
        ("functions: {f: {environment: gpu}}", "the valid environments are node, python$"),
        ("functions: {f: {schedule: {timezone: Mars/Olympus}}}", "write one like Europe/Berlin$"),
    ],
)
def test_a_suggestion_is_near_or_else_all_choices_are_listed(project_of, config, advice):
    with pytest.raises(SetupError, match=advice):
        project_of({"hotplate.yaml": config})


def test_check_prints_the_keys_of_hotplate_yaml_and_no_others(project_of):
    written = {
        "app": "a.py:app",
        "env_file": [".env"],
        "mounts": {"media/": "data/media/"},
        "writable": ["logs"],
        "static": {"/static": "static"},
        "background": "never",
        "release": ["python", "a.py"],
        "build": ["python", "a.py"],
        "include": ["static"],
    }
    config = {"volumes": {"data": {}}, "functions": {"f": written | {"cors": {"origins": ["*"]}}}}
    files = {"a.py": "app = 1", "static/a": "", ".env": "A=hunter2", "requirements.txt": "six"}
    text = as_yaml(describe(project_of(files | {"hotplate.yaml": yaml.dump(config)})))
    printed = yaml.safe_load(text)
    for group, sections in printed.items():
        assert all(each.keys() <= GROUPS[group].keys() for each in sections.values())
    function = printed["functions"]["f"]
    assert {key: function[key] for key in written} == written
    assert (function["cors"]["origins"], function["secrets"]) == (["*"], ["A"])
    assert ("# dependencies: requirements.txt" in text, "hunter2" in text) == (True, False)


@pytest.mark.parametrize(
    ("command", "files", "name"),
    [
        ("node a.js", {}, "node"),
        ("sh run.sh", {"package.json": '{"dependencies": {"a": "1"}}'}, "node"),
        ("python a.py", {"package.json": '{"dependencies": {"a": "1"}}'}, "python"),
    ],
)
def test_a_node_server_is_not_said_to_run_on_python(project_of, command, files, name):
    description = describe(project_of(files | {"Procfile": f"web: {command}"}))
    assert description["functions"]["app"]["environment"] == name
    assert {key: each["runtime"] for key, each in description["environments"].items()} == {
        name: name
    }
