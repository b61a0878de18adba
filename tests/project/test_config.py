import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplate.artifacts.snapshots import digest
from hotplate.model.errors import SetupError
from hotplate.model.function import Code, Command, Handler
from hotplate.model.units import (
    MIB,
    format_duration,
    format_size,
    parse_cpu,
    parse_duration,
    parse_size,
)
from hotplate.project.load import LoadContext, load_project
from tests.support.files import write_files

HANDLER = "def handler(request): pass"


@pytest.fixture
def load(tmp_path):
    def load(config=None, files=None, path="", **variables):
        write_files(tmp_path, {"f.py": HANDLER} | (files or {}))
        if config is not None:
            write_files(tmp_path, {"hotplate.yaml": config})
        context = LoadContext(lambda files: Code(digest(files), ""), variables)
        return load_project(tmp_path / path, context)

    return load


def by_name(project):
    return {function.name: function for function in project.functions}


def test_files_with_a_handler_are_discovered_without_being_imported(load):
    files = {
        "Waits.py": "raise SystemExit\nasync def handler(request): pass",
        "again.py": "from Waits import handler",
        "helper.py": "def other(): handler = 1",
        "broken.py": "def handler(request:\n",
        "bad name.py": HANDLER,
        "deep/inside.py": HANDLER,
    }
    project = load(files=files)
    concurrency = {name: each.scaling.concurrency for name, each in by_name(project).items()}
    assert concurrency == {"f": 1, "waits": 100, "again": 100, "broken": 1}
    assert "broken.py:1" in project.problems()["broken"]
    assert ["bad name.py" in warning for warning in project.warnings] == [True]
    assert list(by_name(load(path="f.py"))) == ["f"]


def test_the_defaults_are_the_documented_ones(load):
    function = load().functions[0]
    scaling = function.scaling
    assert (function.timeout, function.memory, function.network) == (60, 256 * MIB, "outbound")
    assert (scaling.start_timeout, scaling.idle_timeout, scaling.max_queue) == (120, 600, 1000)
    assert (scaling.min_instances, scaling.max_instances) == (0, 16)
    assert (function.environment.pool_size, scaling.placement) == (2, "pack")


def test_a_function_beats_the_defaults_which_beat_its_environment(load):
    config = """
        defaults: {timeout: 30s, env: {A: 1, B: 2}}
        environments:
          big: {memory: 1Gi, cpu: 500m}
        functions:
          f: &shared {environment: big, env: {B: 3}, strategy: dedicated, target_cpu: 70%}
          g: {<<: *shared, command: "tr a-z 'A-Z'", memory: 64Mi, timeout: 1h30m}
          h: {handler: sub/main.py:run, source: sub}
    """
    f, g, h = load(config, {"sub/main.py": "def run(request): pass"}).functions
    assert (f.timeout, f.memory, f.env) == (30, 1024 * MIB, {"A": "1", "B": "3"})
    assert (f.scaling.cpu_request, f.scaling.placement) == (0.5, "spread")
    assert (g.timeout, g.memory, g.entry) == (5400, 64 * MIB, Command(("tr", "a-z", "A-Z")))
    assert h.entry == Handler("main.py", "run")


TYPED = (
    "# café\nfunctions:\n  f:\n    env: {DEBUG: no, MODE: 0644, V: 1.10, N: null, T: Zoë, E: ''}\n"
)


@pytest.mark.parametrize(
    "saved",
    [
        TYPED.encode(),
        codecs.BOM_UTF8 + TYPED.encode(),
        TYPED.replace("\n", "\r\n").encode(),
        TYPED.replace("\n", "\r").encode(),
        TYPED.encode("utf-16"),
        TYPED.encode("cp1252"),
        f"---\n{TYPED}\n---\n".encode(),
    ],
    ids=["clean", "BOM", "CRLF", "CR", "UTF-16", "Windows-1252", "markers"],
)
def test_values_arrive_as_typed_however_the_file_was_saved(load, saved):
    expected = {"DEBUG": "no", "MODE": "0644", "V": "1.10", "N": "null", "T": "Zoë", "E": ""}
    assert load(saved).functions[0].env == expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("functions:\n  f:\n    timout: 3s", r"yaml:3: unknown key 'timout'.*'timeout'"),
        ("function: {}", r"yaml:1: unknown key.*'functions'"),
        ("functions:\n  f: {memory: lots}", r"yaml:2: memory: 'lots' is not a size"),
        ("functions:\n  f: {memory: 512}", r"512 B is less than"),
        ("functions:\n  f: {timeout: 0}", r"more than zero"),
        ("functions:\n  f: {concurrency: 1.5}", r"whole number from 1"),
        ("functions:\n  f: {network: off}", r"outbound, public, none, or"),
        ("functions:\n  f: {auth: [a]}", r"auth: expected one value and found a list"),
        (
            "functions:\n  f:\n    schedule:\n      zone: a",
            r"yaml:4: unknown key 'zone' in schedule",
        ),
        ("functions:\n  f: {}\n  f: {}", r"yaml:3: 'f' is set already, on line 2"),
        ("functions:\n  F: {}", r"yaml:2: 'F' cannot be a name"),
        ("functions:\n  f: [1]", r"yaml:2: function f: expected keys"),
        ("functions:\n\tf: {}", r"yaml:2: .*spaces, not tabs"),
        ("functions: {f: {", r"not valid YAML"),
        ("functions: {f: {env: {A: [1]}}}", r"A: expected one value"),
        ("functions: {f: {handler: f.py, command: ls}}", r"takes one"),
        ("functions: {f: {command: ls | wc}}", r"no shell"),
        ("functions: {f: {prestart: true}}", r"only for a command"),
        ("functions: {f: {environment: pyhton}}", r"no environment.*'python'"),
        ("functions: {f: {min_instances: 20}}", r"more than max_instances"),
        ("functions: {f: {strategy: dedicated, target_cpu: 50}}", r"cpu_request"),
        ("functions: {f: {auth: password}}", r"expected none or api_key"),
        ("functions: {f: {schedule: every day}}", r"wrong number of fields.*like '30 6"),
        ("functions: {f: {schedule: 0 0 30 2 *}}", r"bad day-of-month"),
        ("functions: {f: {schedule: {timezone: UTC}}}", r"say when"),
        ("functions: {f: {schedule: {cron: '@daily', timezone: Berlin}}}", r"'Europe/Berlin'"),
        ("functions: {f: {route: /a}, g: {route: /a/}}", r"belongs to f"),
        ("functions: {f: {image: My/Image}}", r"yaml:1: image: 'My/Image' is not an image"),
        ("functions: {f: {image: a, handler: f.py}}", r"give an environment one"),
        ("functions: {f: {command: a, args: b}}", r"only for an image"),
        ("functions: {f: {image: a, writable: [var]}}", r"expected folders"),
        ("functions: {f: {port: 80}}", r"only for a command"),
        ("functions: {f: {command: x, port: 99999}}", r"auto or a number"),
        ("functions: {f: {environment: node}}", r"needs a python environment"),
        ("functions: {}", r"has no function"),
        ("a: " + "[" * 100_000, r"nest"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_place(load, config, message):
    with pytest.raises(SetupError, match=message):
        load(config)


def test_a_secret_written_in_place_is_refused_and_not_repeated(load):
    with pytest.raises(SetupError, match="from_env") as raised:
        load("functions: {f: {secrets: {TOKEN: hunter2}}}")
    assert "hunter2" not in str(raised.value)


def test_an_oversized_file_is_refused(load):
    with pytest.raises(SetupError, match="over the limit"):
        load(b"#" * (17 * MIB))


def test_what_is_missing_stops_its_own_function_alone(load):
    config = """
        functions:
          f: {secrets: {A: {from_env: SET}, B: {from_file: token.txt}}}
          no-variable: {handler: f.py, secrets: {A: {from_env: UNSET}}}
          no-file: {handler: f.py, secrets: {A: {from_file: absent.txt}}}
          no-code: {handler: absent.py}
          no-source: {handler: f.py, source: absent-folder}
    """
    project = load(config, {"token.txt": codecs.BOM_UTF8 + b"hunter2\r\n"}, SET="one")
    assert project.functions[0].secrets == {"A": "one", "B": "hunter2"}
    named = ("UNSET", "absent.txt", "absent.py", "absent-folder")
    assert all(
        name in problem for name, problem in zip(named, project.problems().values(), strict=True)
    )
    assert "hunter2" not in repr(project)


def test_the_revision_follows_code_settings_and_secrets(load):
    def revision(settings="", code=HANDLER, secret="1"):
        config = f"functions: {{f: {{secrets: {{A: {{from_env: A}}}}, {settings}}}}}"
        return load(config, {"f.py": code}, A=secret).functions[0].revision

    changed = [revision("memory: 1Gi"), revision(code=HANDLER + "\n#"), revision(secret="2")]
    assert len({revision(), *changed}) == 4
    assert revision() == revision("max_instances: 3")


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_size, "512Mi", 512 * MIB),
        (parse_size, "512 MB", 512_000_000),
        (parse_size, "1.5\xa0gib", 1536 * MIB),
        (parse_duration, "90", 90),
        (parse_duration, "1h30m", 5400),
        (parse_duration, "2 Minutes 500ms", 120.5),
        (parse_cpu, "250m", 0.25),
    ],
)
def test_the_usual_spellings(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("parse", [parse_size, parse_duration, parse_cpu])
@pytest.mark.parametrize(
    "text", ["", "-1", "1,5", "nan", "1e9", "5 parsecs", "٣", "9" * 10_000], ids=range(8)
)
def test_anything_else_is_refused(parse, text):
    with pytest.raises(ValueError, match="write it like"):
        parse(text)


@given(st.integers(0, 10**6), st.integers(0, 1023))
def test_what_is_printed_can_be_read_back(seconds, mebibytes):
    assert parse_duration(format_duration(seconds)) == seconds
    assert parse_size(format_size(mebibytes * MIB)) == mebibytes * MIB


def test_what_plainly_cannot_load_is_a_problem(load):
    config = """
        environments: {lost: {python: absent/.venv}}
        functions:
          a: {handler: "f.py:absent"}
          b: {command: [absent-program]}
          c: {handler: f.py, environment: lost}
          fine: {command: [./f.py]}
    """
    problems = load(config).problems()
    assert (set(problems), all("absent" in each for each in problems.values())) == (
        set("abc"),
        True,
    )


def test_a_secret_s_file_in_a_folder_that_sandboxes_see_gets_a_warning(load):
    [warning] = load("defaults: {secrets: {A: {from_file: /etc/hosts}}}").warnings
    assert "any function could read it" in warning


def test_a_variable_that_happens_to_be_called_handler_does_not_hide_an_app(load, tmp_path):
    files = {
        "f.py": "handler = logging.StreamHandler()",
        "app.py": "app = 1\nhandler = Mangum(app)",
    }
    assert [(each.name, each.route) for each in load(files=files).functions] == [("app", "/")]
