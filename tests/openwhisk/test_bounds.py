"""What the invoker holds in memory and on the disk, for activations, logs and records."""

import base64
import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import pytest

from hotplate.clients.openwhisk import LogPolicy, Run
from hotplate.fronts.openwhisk.backlog import RecordBacklog
from hotplate.fronts.openwhisk.recorder import Recorder
from hotplate.model.units import MIB
from hotplate.runtimes.openwhisk.logs import MARKER, Log, OutputRouter
from hotplate.store.openwhisk import ActivationRow, WhiskStore
from hotplate.store.trimming import Retention
from tests.openwhisk.test_standalone import ECHO, Standalone
from tests.support.cable import Cable
from tests.support.openwhisk import Controller, Couch, W
from tests.support.services import needs
from tests.support.waiting import eventually, soon

LARGE = {"a": "x" * 900_000}
WORDY = "def main(a): return print(('y' * 9999 + '\\n') * a['lines'], end='') or {}"


def budget_of(size):
    return "--max-buffered-size", size, "--max-request-size", size


def gated(gate, result="{}"):
    return f"def main(a): return {gate.wait} or {result}"


def waiting_in(server):
    return sum(each["running"] + each["waiting"] for each in server.api("functions"))


@needs("couchdb")
def test_an_action_s_waiting_activations_get_their_share_of_memory(start, gate):
    invoker = start(Couch(), *budget_of("8Mi"), backend="process")
    busy = invoker.couch.action("busy", gated(gate, "a"), "python:3")
    quiet = invoker.couch.action("quiet", ECHO, "python:3")
    with contextlib.ExitStack() as stack:
        receipts = [
            stack.enter_context(invoker.open("/invoke", json.dumps(invoker.message(busy, LARGE))))
            for _ in range(8)
        ]
        assert [each.status for each in receipts] == [200] * 5 + [503] * 3
        with invoker.open("/invoke", json.dumps(invoker.message(quiet, LARGE))) as receipt:
            assert receipt.status == 200
        gate.open()
        results = [json.load(each)["response"]["response"]["result"] for each in receipts[:5]]
    assert results == [LARGE] * 5
    assert invoker.run(busy, LARGE)["response"]["result"] == LARGE


@needs("couchdb")
@pytest.mark.parametrize("dialect", ["apache", "digitalocean"])
def test_a_record_that_does_not_fit_is_acknowledged_by_its_id_and_stored(start, dialect):
    couch = Couch(prefixed=dialect == "apache")
    invoker = start(couch, *budget_of("1Mi"), dialect=dialect, backend="process")
    action = couch.action("wordy", WORDY, "python:3", logs=10 if dialect == "apache" else 4096)
    message = invoker.message(action, {"lines": 200})
    assert invoker.send(message)["response"] == message["activationId"]
    assert len(eventually(lambda: couch.record(message))["logs"]) == 200


@needs("couchdb")
@needs("kafka")
async def test_kafka_is_read_only_as_far_as_its_share_of_memory_goes(start, gate):
    given = {f"{W}concurrencyLimit_max": "100", f"{W}activation_payload_max": "100000"}
    invoker = start(Couch(), *budget_of("1Mi"), kafka=True, env=given, backend="process")
    action = invoker.couch.action("busy", gated(gate), "python:3")
    messages = [invoker.message(action, {"a": "x" * 90_000}, blocking=False) for _ in range(12)]
    async with Controller(invoker) as controller:
        for each in messages:
            await controller.publish(json.dumps(each).encode())
        await soon(lambda: waiting_in(invoker) >= 4)
        pings = len(controller.pings)
        await soon(lambda: len(controller.pings) > pings + 1)
        assert (waiting_in(invoker), controller.pings[-1]["isEnabled"]) == (4, True)
        gate.open()
        await soon(lambda: len(controller.acks) == 12)
    assert not any(ack["isSystemError"] for [ack] in controller.acks.values())


@needs("couchdb")
@needs("kafka")
async def test_an_invoker_that_is_full_for_want_of_its_store_says_it_is_disabled(start):
    couch = Couch()
    cable = Cable((couch.address.hostname, couch.address.port)).plug_in()
    given = couch.variables("apache", cable.port) | {f"{W}activation_payload_max": "100000"}
    sizes = *budget_of("1Mi"), "--max-spool-size", "1Mi"
    invoker = start(couch, *sizes, kafka=True, env=given, backend="process")
    action = couch.action("echo", ECHO, "python:3")
    invoker.run(action)
    messages = [invoker.message(action, {"a": "x" * 90_000}, blocking=False) for _ in range(30)]
    async with Controller(invoker) as controller:
        await soon(lambda: controller.pings)
        cable.unplug()
        try:
            for each in messages:
                await controller.publish(json.dumps(each).encode())
            await soon(lambda: not controller.pings[-1]["isEnabled"])
            assert len(controller.acks) < len(messages)
        finally:
            cable.plug_in()
        await soon(lambda: len(controller.acks) == len(messages))
        await soon(lambda: controller.pings[-1]["isEnabled"])
    eventually(lambda: all(map(couch.record, messages)))
    cable.unplug()


@needs("couchdb")
def test_a_full_spool_holds_back_its_action_alone_and_loses_no_record(start, gate):
    couch = Couch()
    cable = Cable((couch.address.hostname, couch.address.port)).plug_in()
    variables = couch.variables("apache", cable.port) | {f"{W}containerPool_userMemory": "256m"}
    invoker = start(couch, "--max-spool-size", "4Mi", env=variables, backend="process")
    code = f"def main(a): return a and ({gate.wait} or {{'a': 'x' * 900_000}})"
    busy, quiet = couch.action("busy", code, "python:3"), couch.action("quiet", ECHO, "python:3")
    for each in (busy, quiet):
        invoker.run(each)
    cable.unplug()
    invoker.run(quiet)
    eventually(lambda: "records are spooled" in invoker.log)
    messages = [invoker.message(busy, {"a": 1}, blocking=False) for _ in range(40)]
    with ThreadPoolExecutor(40) as callers:
        acks = [callers.submit(invoker.send, each) for each in messages]
        eventually(lambda: waiting_in(invoker) == 40)
        gate.open()
        eventually(lambda: not waiting_in(invoker))
        try:
            assert invoker.request("/invoke", json.dumps(invoker.message(busy))).status == 503
            messages.append(invoker.message(quiet))
            assert invoker.send(messages[-1])["response"]["response"]["statusCode"] == 0
            assert sum(each.done() for each in acks) <= 5  # its share, and those that were running
        finally:
            cable.plug_in()
        assert not any(each.result()["isSystemError"] for each in acks)
    for each in messages:
        assert eventually(lambda each=each: couch.record(each))["response"]["statusCode"] == 0
    cable.unplug()


def record(action, size):
    path = {"key": "path", "value": action}
    return {"namespace": "n", "activationId": "a", "annotations": [path], "logs": ["x" * size]}


class Store:
    """Stands in for CouchDB. Each save raises the next of `faults`, until they run out."""

    def __init__(self, *faults):
        self.faults, self.saved = list(faults), []

    async def save(self, batch):
        if self.faults:
            raise self.faults.pop()
        self.saved += batch
        return [True] * len(batch)


async def test_records_stay_counted_in_memory_while_the_disk_is_full_too(tmp_path, caplog):
    store, backlog = Store(*[TimeoutError()] * 1000), RecordBacklog()
    async with WhiskStore(tmp_path / "db", Retention()) as documents:
        await documents._rows("PRAGMA max_page_count = 20")
        recorder = Recorder(store, documents, backlog)
        for _ in range(33):
            recorder.add(record("n/busy", MIB))
        await soon(lambda: "disk is full" in caplog.text)
        assert (backlog.refuses("n/busy"), backlog.refuses("n/quiet")) == (True, False)
        store.faults.clear()
        await backlog.until_room("n/busy")
        await recorder.close()
    assert (len(store.saved), backlog.in_memory.used) == (33, 0)


async def test_an_earlier_run_s_spool_counts_and_no_exception_loses_a_record(tmp_path):
    store, backlog = Store(*[RuntimeError()] * 4), RecordBacklog(MIB)
    async with WhiskStore(tmp_path / "db", Retention()) as documents:
        await documents.spool([json.dumps(record("n/f", MIB)).encode()])
        recorder = Recorder(store, documents, backlog)
        await recorder.open()
        assert not backlog.has_room("n/other")
        recorder.add(record("n/f", 10))
        await soon(lambda: len(store.saved) == 2 and not backlog.on_disk.used)
        await recorder.close()
    assert backlog.in_memory.used == 0


def test_a_flood_of_lines_is_passed_on_in_pieces_and_kept_up_to_the_limit():
    copy, stray = MagicMock(), MagicMock()
    run = Run(None, None, 1, 1, 1, LogPolicy(7200, 71, True, 1, 1, True), None)
    output, log = OutputRouter(stray), Log(run, copy)
    output.begin(log)
    for _ in range(3):
        output.lines.write("stdout", b"y\n" * 100_000)
    output.lines.write("stdout", b"last" + MARKER + b"\n")
    assert (len(run.logs), run.logs_are_cut, log.open_streams) == (100, True, {"stderr"})
    assert [len(each.args[1]) for each in copy.call_args_list] == [200_000] * 3 + [5]
    output.end()
    for _ in range(100):
        output.lines.write("stdout", b"y" * 99_999 + b"\n")
    assert stray.call_count == 95


@pytest.fixture(scope="module")
def whisk(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("bounded"), "--max-buffered-size", "52Mi") as server:
        yield server


def test_an_activation_keeps_its_logs_up_to_its_own_limit_and_is_told_of_the_rest(whisk):
    whisk.put("wordy", WORDY)
    assert len(whisk.invoke("wordy", {"lines": 1000})["logs"]) == 1000
    logs = whisk.invoke("wordy", {"lines": 2000})["logs"]
    assert (len(logs), "Logs were truncated" in logs[-1]) == (10 * MIB // 10_070 + 1, True)


def test_the_controller_gives_each_action_its_share_of_memory(whisk, gate):
    whisk.put("busy", gated(gate), limits={"memory": 512})
    whisk.put("quiet", ECHO)
    statuses = [whisk.rest("POST", "actions/busy", LARGE).status for _ in range(32)]
    assert statuses == [202] * 30 + [429] * 2
    assert whisk.rest("POST", "actions/quiet", LARGE).status == 202
    gate.open()
    eventually(lambda: not waiting_in(whisk))
    assert whisk.invoke("busy", LARGE)["response"]["success"]


def test_a_list_is_read_a_record_at_a_time_and_slow_readers_are_counted(whisk):
    whisk.put("listed", WORDY)
    for _ in range(8):
        whisk.invoke("listed", {"lines": 800})
    path = "/api/v1/namespaces/_/activations?docs=true&name=listed"
    login = {"Authorization": f"Basic {base64.b64encode(whisk.key.encode()).decode()}"}
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(whisk.open(path, headers=login)) for _ in range(5)]
        assert [each.status for each in readers] == [200] * 3 + [429] * 2
        assert whisk.invoke("listed", {"lines": 1})["response"]["success"]
        assert [len(each["logs"]) for each in json.load(readers[0])] == [800] * 8


async def test_the_history_keeps_to_its_size_at_the_cost_of_the_largest_action(tmp_path):
    now = int(time.time() * 1000)
    async with WhiskStore(tmp_path / "db", Retention(size=4 * MIB)) as documents:
        await documents.put_action("large", now, bytes(5 * MIB))
        await documents.add_activations([ActivationRow("quiet", "quiet", now, b"{}")])
        for number in range(30):
            await documents.add_activations([ActivationRow(str(number), "busy", now, bytes(MIB))])
        kept = await documents.activation_sizes(None, (0, now), (200, 0))
    assert [name for name, _ in kept] == ["29", "28", "27", "quiet"]
