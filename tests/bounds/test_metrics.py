"""The metrics page holds only what exists, and is made in short steps."""

import asyncio
import signal

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from hotplate.model.record import Record
from hotplate.telemetry.exposition import pieces
from hotplate.telemetry.histograms import Histogram, histogram_family
from hotplate.telemetry.metrics import Metrics
from hotplate.web.long_replies import LongReplies
from tests.support.files import write_files
from tests.support.waiting import eventually

ECHO = "def handler(request):\n    return request.body\n"


def test_the_page_is_what_prometheus_client_would_write():
    counter = CounterMetricFamily("calls", "Two\nlines and a \\", labels=["b", "a"])
    counter.add_metric(['say "é"\n\\', ""], 12_345_678)
    (histogram := Histogram()).observe(0.3)
    families = [
        counter,
        GaugeMetricFamily("used", "Bytes", 2**40),
        GaugeMetricFamily("none", "Nothing", labels=["a"]),
        histogram_family("seconds", "Time", ["function"], [(["f"], histogram)]),
    ]
    registry = CollectorRegistry()
    registry.register(type("Fixed", (), {"collect": lambda _: families})())
    assert "".join(pieces(families)).encode() == generate_latest(registry)


def test_many_functions_are_one_family_and_each_goes_with_its_series(serve):
    names = [f"gone{number}" for number in range(20)]
    kept = "  kept: {handler: f.py}\n"
    config = (
        "environments: {default: {}, leaving: {}}\ndefaults: {environment: default}\nfunctions:\n"
        + kept
    )
    config += "".join(f"  {name}: {{handler: f.py, environment: leaving}}\n" for name in names)
    server = serve({"f.py": ECHO, "hotplate.yaml": config})
    assert {server.call(name, "x").status for name in ["kept", *names]} == {200}
    families = list(text_string_to_metric_families(server.admin("/metrics").text))
    [calls] = [each for each in families if each.name == "hotplate_calls"]
    assert {each.labels["function"] for each in calls.samples} == {"kept", *names}
    write_files(server.project, {"hotplate.yaml": f"functions:\n{kept}"})
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: 'function="gone' not in server.admin("/metrics").text)
    eventually(lambda: "leaving" not in server.admin("/metrics").text)
    assert 'hotplate_call_seconds_count{function="kept"} 1.0' in server.admin("/metrics").text


def test_builds_keep_only_the_latest_series_and_a_removed_function_no_history():
    metrics = Metrics()
    for name in ("f", *(f"build:{number}" for number in range(1000))):
        metrics.call_ended(Record("id", 0, name))
    metrics.activity.close_step(2, 2)
    metrics.function_removed("f")
    assert len(metrics._calls) == 100
    window = metrics.activity.windows["5m"]
    assert (window.total.calls, window.functions, window.steps[0].functions) == (1, {}, {})


async def test_the_loop_turns_while_a_long_reply_is_made():
    turns = []

    def endless():
        asyncio.get_running_loop().call_soon(turns.append, "turn")
        while not turns:
            yield b"x"

    assert [piece async for piece in LongReplies()._in_steps(endless())]
