"""Functions that write very often: to their logs, or to their callers."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hotplate.agent import frames
from hotplate.agent.python.jobs import Jobs
from hotplate.aio.pacing import Pacer
from hotplate.engine.log_lines import LogLines, most_input
from hotplate.engine.redaction import Redactor
from hotplate.model.record import Output
from hotplate.model.units import MIB
from hotplate.runtimes.http.chunks import ChunkDecoder
from hotplate.telemetry.log_sink import LogSink
from tests.support.marks import needs_node
from tests.support.waiting import TIMEOUT, eventually, soon

ROWS = 30_000
LARGEST_LOG = 300_000
HANDLERS = {
    "f.py": f"""
import os, sys
def handler(request):
    if request.text == "rows":
        return (f"{{n}}\\n" for n in range({ROWS}))
    for n in range({ROWS} * (4 if request.text == "flood" else 1)):
        print(n)
    if request.text == "exit":
        os._exit(3)
    if request.text == "hang":
        import time; time.sleep(600)
""",
    "f.mjs": f"""
export async function handler({{ text }}) {{
    if (text === "rows") return (function* () {{ for (let n = 0; n < {ROWS}; n++) yield `${{n}}\\n`; }})();
    for (let n = 0; n < {ROWS} * (text === "flood" ? 4 : 1); n++) console.log(`${{n}}`);
    if (text === "exit") process.exit(3);
    if (text === "hang") await new Promise(() => {{}});
}}
""",
}
NUMBERS = "".join(f"{n}\n" for n in range(ROWS)).encode()
PYTHON_AGENT = (
    "import socket, sys; from hotplate.agent.python import channel, output, serve; output.install();"
    "serve.serve(channel.SocketChannel(socket.socket(fileno=int(sys.argv[1]))), None)"
)


@pytest.fixture(params=["f.py", pytest.param("f.mjs", marks=needs_node)])
def frames_of(request, tmp_path):
    """Calls a real agent with nothing between, and yields the frames of that call."""
    (tmp_path / request.param).write_text(HANDLERS[request.param])
    is_node = request.param == "f.mjs"
    node = ["node", os.path.join(os.path.dirname(frames.__file__), "node", "main.cjs")]
    ours, theirs = socket.socketpair()
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)  # full at once, as with a busy server
    with theirs:
        command = [
            *(node if is_node else [sys.executable, "-c", PYTHON_AGENT]),
            str(theirs.fileno()),
        ]
        agent = subprocess.Popen(command, pass_fds=[theirs.fileno()])
    ours.settimeout(TIMEOUT)
    settings = {
        "kind": "handler",
        "code": str(tmp_path),
        "file": request.param,
        "attribute": "handler",
        "variables": {},
        "limits": {},
        "files": {},
        "link_code_in": None,
        "concurrency": 1,
        "window": MIB,
        "largest_reply": MIB,
        "largest_log": LARGEST_LOG,
    }

    def call(order):
        if is_node:
            ours.recv(32)
        ours.sendall(frames.encode(frames.LOAD, 0, b"", json.dumps(settings).encode()))
        decoder = frames.Decoder()
        while data := ours.recv(65536):
            for kind, number, meta, body in decoder.feed(data):
                if kind == frames.LOADED:
                    ours.sendall(frames.encode(frames.CALL, 1, b"id\n0\nGET\n/\n", order))
                assert kind != frames.FAILED, meta
                if kind in (frames.REPLY, frames.END):
                    return
                if number and body:
                    yield body

    with ours:
        yield call
    agent.kill()
    agent.wait()


@pytest.mark.parametrize("order", [b"print", b"rows", b"exit"])
def test_frequent_writes_come_whole_and_in_few_frames(frames_of, order):
    bodies = list(frames_of(order))
    assert b"".join(bodies) == NUMBERS
    assert len(bodies) < ROWS / 4


@pytest.mark.parametrize("file", ["f.py", pytest.param("f.mjs", marks=needs_node)])
def test_merged_pieces_of_any_size_keep_to_their_credit(serve, file):
    code = {
        "f.py": "def handler(request):\n    return (bytes(n * 7919 % 40_000) for n in range(4000))",
        "f.mjs": "export function* handler() { for (let n = 0; n < 4000; n++) yield Buffer.alloc(n * 7919 % 40_000); }",
    }
    with serve({file: code[file]}).open("/fn/f") as response:
        size = sum(map(len, iter(lambda: response.read(1000), b"")))
    assert size == sum(n * 7919 % 40_000 for n in range(4000))


def test_a_cancel_cannot_end_a_large_reply_before_it_has_begun():
    sent, entered, may_go_on = [], threading.Event(), threading.Event()

    def send(kind, *_):
        if kind == frames.LARGE_REPLY:
            entered.set()
            may_go_on.wait(TIMEOUT)
        sent.append(kind)

    inbox = [[(frames.CALL, 1, b"", b"")], [(frames.CANCEL, 1, b"", b"")]]
    channel = SimpleNamespace(send=send, receive=lambda wait: inbox.pop(0))
    jobs = Jobs(
        channel, {"concurrency": 2, "window": 1, "largest_reply": 9, "hold_large_replies": True}
    )
    [job] = jobs.receive()
    with ThreadPoolExecutor(2) as threads:
        threads.submit(job.reply, b"large")
        entered.wait(TIMEOUT)
        threads.submit(jobs.receive)
        eventually(lambda: job.cancelled)
        may_go_on.set()
    assert sent == [frames.LARGE_REPLY, frames.END]


def test_what_is_held_is_sent_though_nothing_follows_it(frames_of):
    size, bodies = 0, frames_of(b"hang")
    while size < len(NUMBERS):
        size += len(next(bodies))
    assert size == len(NUMBERS)


def test_an_agent_stops_sending_at_the_limit(frames_of):
    assert LARGEST_LOG < sum(map(len, frames_of(b"flood"))) < LARGEST_LOG + 10


def test_a_cut_is_reported_and_shows_no_part_of_a_secret_though_redaction_has_left_room():
    secret, lines = "s3cret" * 100, []
    log = LogLines(lambda *line: lines.append(line), Redactor([secret]), 10_000)
    sent = (f"{secret}\n" * 1000).encode()[: most_input(10_000) + 1]
    log.write("stdout", sent)
    log.flush()
    assert lines[-1][0] == "hotplate"
    assert "s3cret" not in "".join(text for _, text in lines)


async def test_a_flood_to_a_stalled_terminal_is_bounded_and_drops_no_other_s_lines():
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)
    printed, kept = bytearray(), os.dup(2)
    asyncio.get_running_loop().add_reader(read_end, lambda: printed.extend(os.read(read_end, MIB)))
    os.dup2(write_end, 2)
    try:
        with LogSink(as_json=False) as journal:
            for _ in range(1000):
                journal.function_wrote(Output(0, "loud", "s", "c", "stdout", "x\n" * 30_000))
            journal.function_wrote(Output(0, "quiet", "s", "c", "stdout", "heard\n"))
            await soon(lambda: b"were not printed" in printed[-200:])
    finally:
        os.dup2(kept, 2)
        asyncio.get_running_loop().remove_reader(read_end)
        for descriptor in (read_end, write_end, kept):
            os.close(descriptor)
    assert b"function=quiet call=c | heard" in printed
    shown = printed.count(b"| x\n")
    assert 0 < shown < 16 * MIB / 80
    assert f"{30_000_000 - shown} lines were not printed".encode() in printed


def test_a_pacer_lets_a_burst_through_and_then_asks_for_short_waits():
    pacer = Pacer(rate=0.001, burst=3)
    assert [pacer.count() > 0 for _ in range(4)] == [False, False, False, True]
    assert pacer.count(1_000_000) == pytest.approx(0.1)
    pacer.allow(2)
    assert pacer.count() == 0


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize("excess", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx", b"?"])
def test_chunks_are_decoded_however_they_arrive(step, excess):
    data = b"2\r\nab\r\nA;name=value\r\n0123456789\r\n0\r\nTrailer: t\r\n\r\n" + excess
    decoder = ChunkDecoder()
    body = b"".join(decoder.feed(data[at : at + step]) for at in range(0, len(data), step))
    assert (body, decoder.is_complete, decoder.has_excess) == (b"ab0123456789", True, bool(excess))
