"""`hotplate simulate`, and the files that it reads."""

import json
import statistics
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from hotplate.cli.main import hotplate
from hotplate.model.units import MIB
from hotplate.simulation.azure import read_azure
from tests.support.files import write_files

CALLS = "HashOwner,HashApp,HashFunction,1,2,3\no,a,f,2,0,1\no,b,g,0,4,0\n"
DURATIONS = "HashApp,HashFunction,Average\na,f,1500.5\nb,g,20\n"
MEMORY = "HashApp,AverageAllocatedMb\na,128\nb,512\n"
FILES = {"invocations.csv": CALLS, "durations.csv": DURATIONS, "memory.csv": MEMORY}


def simulate(*arguments):
    return CliRunner().invoke(hotplate, ["simulate", *map(str, arguments)])


def contents(folder):
    trace = read_azure(folder)
    return list(trace.calls(0)), [each.memory for each in trace.functions], trace.length


def test_calls_fall_within_their_minutes_as_the_seed_decides(tmp_path):
    trace = read_azure(write_files(tmp_path, FILES))
    calls = [(arrival // 60, duration, name) for arrival, duration, name in trace.calls(0)]
    assert calls == [(0, 1.5005, "a/f")] * 2 + [(1, 0.02, "b/g")] * 4 + [(2, 1.5005, "a/f")]
    assert [each.memory for each in trace.functions] == [128 * MIB, 512 * MIB]
    assert list(trace.calls(0)) == list(trace.calls(0)) != list(trace.calls(1))


@pytest.mark.parametrize("heading", ["", "l440", "#REF!", "Total"])
def test_a_column_of_counts_that_is_not_named_as_a_minute_is_reported(tmp_path, heading):
    text = f"HashOwner,HashApp,HashFunction,Note,1,{heading}\n7,a,f,text,1,500\n"
    if not heading:
        text = "HashOwner,HashApp,HashFunction,Note,1,,Last\n7,a,f,text,1,500,text\n"
    warnings = read_azure(write_files(tmp_path, {"invocations.csv": text})).warnings
    [said] = [each for each in warnings if "left out" in each]
    assert "column 6 has counts" in said


def test_durations_follow_the_percentiles_and_keep_the_average(tmp_path):
    percentiles = ",".join(f"percentile_Average_{each}" for each in (0, 50, 100))
    files = {
        "invocations_per_function_md.anon.d01.csv": "HashApp,HashFunction,1\na,f,1000\na,f,1000\n",
        "durations.csv": f"HashApp,HashFunction,Average,{percentiles}\na,f,2000,0,500,3000\n",
    }
    trace = read_azure(write_files(tmp_path, files))
    durations = [duration for _, duration, _ in trace.calls(0)]
    assert len(durations) == 2000
    assert statistics.mean(durations) == pytest.approx(2, rel=0.1)
    assert statistics.median(durations) == pytest.approx(1, rel=0.2)
    assert trace.warnings == ["1 of 1 functions have no memory, and take 256 MB"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: ("A title\n\n" + text.replace("\n", "\n,,\n")).encode(),
        lambda text: text.replace(",1,2,3", ",minute_1,Minute 2, 3").replace(",0", ",").encode(),
    ],
    ids=["windows", "unicode text", "semicolons", "title and blank rows", "other spellings"],
)
def test_files_read_alike_however_they_were_saved(tmp_path, save):
    clean = contents(write_files(tmp_path, FILES))
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(save(text))
    assert contents(tmp_path) == clean


def test_a_name_in_windows_1252_is_the_same_name_with_a_warning(tmp_path):
    files = {name: text.replace("a,", "café,") for name, text in FILES.items()}
    clean = contents(write_files(tmp_path, files))
    (tmp_path / "memory.csv").write_text(files["memory.csv"], "cp1252")
    assert contents(tmp_path) == clean
    [warning] = read_azure(tmp_path).warnings
    assert "memory.csv:2: this is not UTF-8" in warning


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"invocations.csv": CALLS.replace("4", "many")}, "line 3: 2 is 'many'"),
        ({"invocations.csv": CALLS.replace("4", "-4")}, "a whole number of calls"),
        ({"invocations.csv": CALLS.replace(",4,0", "")}, "it has 4 cells, and the header has 6"),
        ({"invocations.csv": "HashApp,HashFunction\n"}, "no columns of minutes"),
        ({"invocations.csv": "HashApp,HashFunction,1\n"}, "no calls to replay"),
        ({"invocations.csv": "HashApp,HashFunction,1,2x,3\na,f,1,500,1"}, "column 4 lies among"),
        ({"invocations.csv": "HashApp,HashFunction,1,2,3x\na,f,1,1,500"}, "column 5 lies beside"),
        ({"invocations.csv": "HashApp,HashFunction,1.0,2,3\na,f,500,1,1"}, "column 3 lies beside"),
        ({"invocations.csv": "HashApp,HashFunction,1,01\na,f,1,1"}, "a second one for minute 1"),
        ({"invocations.csv": ""}, "no header with a column named HashFunction"),
        (FILES | {"memory.csv": MEMORY.replace("512", '"1,024"')}, "is '1,024'"),
        (FILES | {"durations.csv": DURATIONS.replace("20", "nan")}, "Average is 'nan'"),
        (FILES | {"memory.csv": MEMORY.replace(",", ";").replace("512", "1.024")}, "thousands"),
        ({"invocations.csv": CALLS + ",,Total,2,4,1"}, "line 4: HashApp is ''"),
        ({"invocations.csv": CALLS.replace("4", "9e9")}, "keep fewer functions"),
        ({"records.db": "not a database"}, "cannot read"),
        ({"notes.txt": ""}, "neither invocations.csv"),
    ],
)
def test_a_bad_trace_is_explained(tmp_path, files, message):
    result = simulate(write_files(tmp_path, files))
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    "flags", [("--idle-timeout", "soon"), ("--plot", "chart.png"), ("--plot", "nowhere/chart.svg")]
)
def test_a_bad_flag_is_refused_before_the_replay(tmp_path, flags):
    result = simulate(write_files(tmp_path, FILES), *flags)
    assert result.exit_code == 2
    assert "replaying" not in result.stderr


def test_json_is_alone_on_stdout_and_the_backend_sets_the_start_cost(tmp_path):
    flags = "--idle-timeout", "0", "--idle-timeout", "auto", "--backend", "kubernetes", "--json"
    result = simulate(write_files(tmp_path, FILES), *flags)
    none, auto = json.loads(result.stdout)
    assert (none["idle_timeout"], none["calls"], auto["idle_timeout"]) == ("0", 7, "auto")
    assert none["cold_starts"] > auto["cold_starts"]
    assert none["idle_gb_hours"] < auto["idle_gb_hours"]
    assert none["wait_ms"]["p99"] == 2000
    assert "100%" in result.stderr


def test_the_table_and_the_chart_have_each_timeout(tmp_path):
    result = simulate(write_files(tmp_path / "<a&b>", FILES), "--plot", tmp_path / "chart.svg")
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [
        ["TIMEOUT", "CALLS"],
        ["10m", "7"],
        ["auto", "7"],
    ]
    chart = ElementTree.parse(tmp_path / "chart.svg")
    texts = [each.text for each in chart.findall("{*}text")]
    assert {"10m", "auto", "7 calls from <a&b>. Lower left is better."} <= set(texts)
    assert len(chart.findall("{*}circle")) == 2
