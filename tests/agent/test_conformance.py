"""What a handler can rely on, whichever agent runs it."""

import http.client
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.marks import needs_node
from tests.support.server import Server
from tests.support.services import CONTAINER_BACKENDS, on
from tests.support.waiting import eventually

pytestmark = pytest.mark.thorough("docker-f.py", "kubernetes-f.mjs")

PYTHON = """
    import asyncio, os, sys
    waiting, produced = [], 0

    async def together():
        waiting.append(go := asyncio.Event())
        if len(waiting) == 4:
            while waiting:
                waiting.pop(0).set()
        await go.wait()

    async def handler(request):
        kind = request.path.split("/")[1]
        if kind == "describe":
            fields = {name: getattr(request, name) for name in ("method", "path", "id", "deadline", "text")}
            return fields | {
                "first": request.query.get("a"), "all": request.query.getall("a"), "query": request.query,
                "header": request.headers.get("x-MIXED"), "missing": request.headers.get("no", "fallback"),
            }
        if kind == "echo": return request.body
        if kind == "json": return request.json()
        if kind == "text": return "café"
        if kind == "status": return "<p>", 418, {"Content-Type": "text/html", "Set-Cookie": ["a=1", "b=2"]}
        if kind == "large": return bytes(6_000_000)
        if kind == "raise": raise TypeError("no good " + os.environ["TOKEN"])
        if kind == "exit": print("last words"); os._exit(9)
        if kind == "hang": await asyncio.sleep(600)
        if kind == "grow": return [b"x" * 20_000_000 for _ in range(50)]
        if kind == "env": return [os.environ["MODE"], os.environ["TOKEN"], open("data.txt").read()]
        if kind == "peek": return [os.path.exists(request.text), os.access(".", os.W_OK)]
        if kind == "produced": return produced
        if kind == "chorus":
            print(request.text, end="")
            await together()
            print(" sang")
            print("aside", file=sys.stderr)
            await together()
        if kind in ("stream", "break", "stall", "flood"): return chunks(kind)

    async def chunks(kind):
        global produced
        try:
            yield {"n": 1}
            if kind == "break":
                raise KeyError
            if kind == "stall":
                await asyncio.sleep(600)
            while kind == "flood":
                produced += 1
                yield bytes(1_000_000)
            yield [2]
        finally:
            print("closed")
"""

NODE = """
    let waiting = [], produced = 0;
    const together = () => new Promise((go) => {
        if (waiting.push(go) === 4) waiting.splice(0).forEach((each) => each());
    });

    async function handler(request) {
        const kind = request.path.split("/")[1], { method, path, id, deadline, text, query, headers } = request;
        switch (kind) {
            case "describe": return {
                method, path, id, deadline, text, query, first: query.get("a"), all: query.getAll("a"),
                header: headers.get("x-MIXED"), missing: headers.get("no", "fallback"),
            };
            case "echo": return request.body;
            case "json": return request.json();
            case "text": return "café";
            case "status": return new Response("<p>", {
                status: 418, headers: [["Content-Type", "text/html"], ["Set-Cookie", "a=1"], ["Set-Cookie", "b=2"]],
            });
            case "large": return Buffer.alloc(6_000_000);
            case "raise": throw new TypeError(`no good ${process.env.TOKEN}`);
            case "exit": console.log("last words"); process.exit(9);
            case "hang": return new Promise((go) => request.signal.addEventListener("abort", () => go()));
            case "grow": return Array.from({ length: 50 }, () => Buffer.alloc(20_000_000, 1)).length;
            case "env": return [process.env.MODE, process.env.TOKEN, fs.readFileSync("data.txt", "utf8")];
            case "peek": return [fs.existsSync(text), await fs.promises.access(".", 2).then(() => true, () => false)];
            case "produced": return produced;
            case "chorus":
                process.stdout.write(text);
                await together();
                console.log(" sang");
                console.error("aside");
                return void await together();
            case "stream": case "break": case "stall": case "flood": return chunks(kind);
        }
    }

    async function* chunks(kind) {
        try {
            yield { n: 1 };
            if (kind === "break") throw new Error();
            if (kind === "stall") await new Promise(() => {});
            while (kind === "flood") { produced += 1; yield Buffer.alloc(1_000_000); }
            yield [2];
        } finally {
            console.log("closed");
        }
    }
"""

AGENTS = {
    "f.py": (PYTHON, "def handler(:"),
    "f.cjs": (
        f'    const fs = require("fs");\n{NODE}\n    module.exports = {{ handler }};',
        "exports.handler = (",
    ),
    "f.mjs": (
        f'    import fs from "fs";\n{NODE}\n    export {{ handler }};',
        "export const handler = (",
    ),
}


@pytest.fixture(
    scope="module",
    params=[
        *(on("process", name, marks=[] if name == "f.py" else [needs_node]) for name in AGENTS),
        *(on(backend, name) for backend in CONTAINER_BACKENDS for name in ("f.py", "f.mjs")),
    ],
)
def server(request, tmp_path_factory):
    backend, file = request.param
    config = f"""
        defaults: {{env: {{MODE: 0644}}, secrets: {{TOKEN: {{from_env: TOKEN}}}}}}
        functions:
          f: {{}}
          fresh: {{handler: {file}}}
          brief: {{handler: {file}, timeout: 1s}}
          broken: {{handler: broken-{file}}}
          absent: {{handler: "{file}:absent"}}
    """
    code, broken = AGENTS[file]
    files = {"hotplate.yaml": config, file: code, f"broken-{file}": broken, "data.txt": "data"}
    folder = tmp_path_factory.mktemp("agent")
    with Server(
        folder, files, "--max-reply-size", "5Mi", backend=backend, env={"TOKEN": "hunter2"}
    ) as running:
        running.file = file
        yield running


def test_a_first_call_comes_from_the_pool(server):
    eventually(lambda: server.api("status")["pools"][0]["ready"])
    assert server.call("fresh/text").headers["Hotplate-Start"] == "pool"


def test_the_request_has_every_field(server):
    headers = {"X-Mixed": "a: b", "Content-Type": "text/plain; charset=latin-1"}
    response = server.call("f/describe/a%20b?a=1&a=2&e=&s=x+%C3%A9", b"caf\xe9", "PATCH", headers)
    described = response.json()
    assert 50 < described.pop("deadline") - time.time() <= 60
    assert described == {
        "method": "PATCH",
        "path": "/describe/a b",
        "id": response.id,
        "text": "café",
        "first": "1",
        "all": ["1", "2"],
        "query": {"a": "1", "e": "", "s": "x é"},
        "header": "a: b",
        "missing": "fallback",
    }


@pytest.mark.parametrize(
    ("path", "status", "content_type", "body"),
    [
        ("text", 200, "text/plain; charset=utf-8", "café".encode()),
        ("echo", 200, "application/octet-stream", b'["text",404]'),
        ("json", 200, "application/json", b'["text",404]'),
        ("nothing", 204, None, b""),
        ("status", 418, "text/html", b"<p>"),
        ("stream", 200, "application/x-ndjson", b'{"n":1}\n[2]\n'),
    ],
)
def test_what_a_handler_may_return(server, path, status, content_type, body):
    response = server.call(f"f/{path}", b'["text",404]')
    assert (response.status, response.headers["Content-Type"]) == (status, content_type)
    assert response.body.replace(b" ", b"") == body


def test_headers_repeat_and_large_bodies_are_exact(server):
    assert server.call("f/status").headers.get_all("Set-Cookie") == ["a=1", "b=2"]
    body = os.urandom(3_000_000)
    assert server.call("f/echo", body).body == body


def test_it_has_its_variables_secrets_and_files_and_is_isolated(server):
    assert server.call("f/env").json() == ["0644", "hunter2", "data"]
    if "missing namespaces" not in server.log:
        assert server.call("f/peek", str(server.state / "token")).json() == [False, False]


@pytest.mark.parametrize(
    ("target", "error", "cause"),
    [
        ("f/json", (400, "bad_request"), "not valid JSON"),
        ("f/raise", (500, "handler_error"), "TypeError: no good [secret]"),
        ("f/large", (500, "handler_error"), "over the limit"),
        ("f/exit", (502, "crashed"), "exited with code 9"),
        ("f/grow", (502, "out_of_memory"), "256 MiB"),
        ("brief/hang", (504, "timeout"), "1s"),
        ("broken", (502, "load_failed"), "SyntaxError"),
        ("absent", (502, "load_failed"), "'absent'"),
    ],
)
def test_each_failure_is_named_and_the_next_call_succeeds(server, target, error, cause):
    response = server.call(target, b"{")
    assert response.error == error
    assert cause in response.json()["detail"]
    assert server.call("f/text").status == 200


def test_the_record_has_the_function_s_own_traceback_and_last_words(server):
    detail = server.record(server.call("f/raise").id)["detail"]
    assert (server.file in detail, "agent" in detail) == (True, False)
    assert server.logs_of(server.call("f/exit")) == "last words\n"


def test_a_caller_that_gives_up_frees_the_slot_and_retires_nothing(server):
    server.call("f/text")
    response = server.call("f/hang", headers={"Hotplate-Timeout": "500ms"})
    assert response.error == (504, "deadline_exceeded")
    eventually(lambda: not server.running("f"))
    assert server.call("f/text").sandbox == response.sandbox


def test_a_stream_that_fails_is_visibly_cut_off(server):
    with pytest.raises(http.client.IncompleteRead) as raised:
        server.call("f/break")
    assert raised.value.partial.replace(b" ", b"") == b'{"n":1}\n'


def test_a_stream_waits_for_its_reader_and_ends_when_the_reader_leaves(server):
    with server.open("/fn/f/flood") as response:
        assert len(response.read(30_000_000)) == 30_000_000
    eventually(lambda: not server.running("f"))
    record = server.record(response.headers["Hotplate-Id"])
    assert (record["outcome"], record["logs"][-1]["text"]) == ("cancelled", "closed\n")
    assert server.call("f/produced").json() < 60


def test_concurrent_calls_share_a_sandbox_and_keep_their_logs_apart(server):
    with ThreadPoolExecutor(4) as callers:
        responses = list(callers.map(lambda singer: server.call("f/chorus", singer), "wxyz"))
    assert len({response.sandbox for response in responses}) == 1
    assert list(map(server.logs_of, responses)) == [f"{s} sang\naside\n" for s in "wxyz"]


def test_a_stream_that_is_waiting_frees_its_slot_when_the_reader_leaves(server):
    with server.open("/fn/f/stall") as response:
        response.readline()
    eventually(lambda: not server.running("f"))
    assert server.record(response.headers["Hotplate-Id"])["outcome"] == "cancelled"


def test_a_syntax_error_names_its_file(server):
    assert f"broken-{server.file}" in server.record(server.call("broken").id)["detail"]
