"""What is particular to Python handlers. test_conformance.py has what all agents share."""

import http.client
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Server
from tests.support.waiting import eventually

FILES = {
    "hotplate.yaml": """
        functions:
          sync: {handler: "evaluate.py:handler"}
          threads: {handler: "evaluate.py:handler", concurrency: 4}
          async: {handler: "evaluate.py:in_a_coroutine"}
          brief: {handler: "evaluate.py:handler", timeout: 1s}
          small: {handler: "evaluate.py:handler", memory: 48Mi}
          private:
            handler: evaluate.py
            env: {DEBUG: no, MODE: 0644}
            secrets: {TOKEN: {from_env: SERVER_TOKEN}}
          chorus: {handler: "chorus.py:threaded", concurrency: 4}
          async-chorus: {handler: "chorus.py:asynchronous"}
          nested: {handler: "package/main.py:handler"}
          email: {}
    """,
    "evaluate.py": """
        import asyncio, itertools, os, random, subprocess, sys, time
        produced = 0

        def handler(request):
            return eval(request.headers["Do"], globals() | {"request": request})

        async def in_a_coroutine(request):
            return handler(request)

        def flood():
            global produced
            try:
                while True:
                    produced += 1
                    print(produced)
                    yield bytes(1_000_000)
            finally:
                print("closed")

        async def async_flood():
            for chunk in flood():
                yield chunk

        def ticks(count, gap):
            for _ in range(count):
                time.sleep(gap)
                yield "."

        def failing_after(*chunks):
            yield from chunks
            raise KeyError("late")
    """,
    "chorus.py": """
        import asyncio, logging, sys, threading
        from concurrent.futures import ThreadPoolExecutor
        together, helpers = threading.Barrier(4), ThreadPoolExecutor(1)

        def threaded(request):
            print(request.text, end="")
            together.wait()
            print(" one")
            helpers.submit(print, request.text, "two").result()
            together.wait()

        async def asynchronous(request):
            print(request.text, end="")
            await asyncio.to_thread(together.wait)
            print(" one")
            await asyncio.get_running_loop().run_in_executor(helpers, print, request.text, "two")
            await asyncio.to_thread(together.wait)
    """,
    "package/main.py": """
        import sibling
        from . import relative
        def handler(request):
            return [sibling.NAME, relative.NAME, open("package/data.txt").read()]
    """,
    "package/sibling.py": "NAME = 'sibling'",
    "package/relative.py": "NAME = 'relative'",
    "package/data.txt": "data",
    "email.py": "import email.utils\nhandler = lambda request: email.utils.quote('ok')",
}

every_mode = pytest.mark.parametrize("name", ["sync", "threads", "async"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--max-reply-size", "5Mi", "--max-log-size", "10Ki")
    folder = tmp_path_factory.mktemp("python")
    with Server(folder, FILES, *flags, env={"SERVER_TOKEN": "hunter2"}) as running:
        yield running


def do(server, expression, name="sync", body=None):
    return server.call(name, body, headers={"Do": expression})


@every_mode
@pytest.mark.parametrize(
    ("expression", "status", "content_type", "body"),
    [
        ("'caf\\xe9'", 200, "text/plain; charset=utf-8", "café".encode()),
        ("b'\\0\\xff'", 200, "application/octet-stream", b"\0\xff"),
        ("{'a': None}", 200, "application/json", b'{"a": null}'),
        ("['text', 404]", 200, "application/json", b'["text", 404]'),
        ("False", 200, "application/json", b"false"),
        ("None", 204, None, b""),
        ("'made', 201", 201, "text/plain; charset=utf-8", b"made"),
        ("'<p>', 418, {'content-type': 'text/html'}", 418, "text/html", b"<p>"),
        ("'abc', 200, {'Content-Length': 1}", 200, "text/plain; charset=utf-8", b"abc"),
        ("(x for x in 'abc')", 200, "text/plain; charset=utf-8", b"abc"),
        ("(x for x in [{}, 1]), 202", 202, "application/x-ndjson", b"{}\n1\n"),
        ("(x for x in [])", 200, None, b""),
    ],
)
def test_what_a_handler_may_return(server, name, expression, status, content_type, body):
    response = do(server, expression, name)
    assert (response.status, response.headers["Content-Type"]) == (status, content_type)
    assert response.body == body


@pytest.mark.skipif(not hasattr(os, "SCHED_BATCH"), reason="needs Linux")
def test_a_busy_sandbox_s_handler_runs_under_the_usual_scheduling_policy(server):
    policies = {do(server, "os.sched_getscheduler(0)").body for _ in range(20)}
    assert policies == {b"%d" % os.sched_getscheduler(0)}


def test_a_header_can_have_several_values(server):
    response = do(server, "'', 200, {'Set-Cookie': ['a=1', 'b=2'], 'Hotplate-Id': 'forged'}")
    assert response.headers.get_all("Set-Cookie") == ["a=1", "b=2"]
    assert response.headers.get_all("Hotplate-Id") == [server.record(response.id)["id"]]


def test_the_usual_values_are_json_in_a_reply_and_in_a_stream(server):
    value = "{__import__('datetime').date(2030, 1, 2): {2, 1}}"
    for expression in (value, f"iter([{value}])"):
        assert do(server, expression).json() == {"2030-01-02": [1, 2]}


@every_mode
def test_a_large_body_goes_there_and_back_exactly(server, name):
    body = os.urandom(3_000_000)
    assert do(server, "request.body", name, body).body == body


@every_mode
@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(2)", "SystemExit"),
        ("{1: object()}", "not a JSON value"),
        ("1, 2, 3, 4", "a tuple must be"),
        ("'x', 99", "from 200 to 599"),
        ("'x', 200, {'A': 'b\\r\\nSet-Cookie: c'}", "does not allow"),
        ("ticks(1, 0), 200, {'A B': ''}", "does not allow"),
        ("bytes(6_000_000)", "over the limit"),
        ("failing_after()", "KeyError"),
    ],
)
def test_a_handler_s_mistake_fails_the_call_and_keeps_the_sandbox(server, name, expression, cause):
    response = do(server, expression, name)
    assert response.error == (500, "handler_error")
    assert cause in response.json()["detail"]
    assert do(server, "1", name).sandbox == response.sandbox


def test_the_traceback_goes_to_the_record_and_the_terminal_but_not_the_caller(server):
    response = do(server, "{}['absent']")
    detail = server.record(response.id)["detail"]
    assert 'evaluate.py", line' in detail
    assert "hotplate/agent" not in detail
    assert "Traceback" not in response.text
    eventually(lambda: "    KeyError: 'absent'" in server.log)


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe\xfd", b"[" * 100_000], ids=range(4))
def test_a_body_that_is_not_json_is_the_caller_s_fault(server, body):
    response = do(server, "request.json()", body=body)
    assert (response.error, response.json()["fault"]) == ((400, "bad_request"), "caller")


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("os._exit(9)", "exited with code 9"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("__import__('ctypes').string_at(0)", "SIGSEGV"),
    ],
)
def test_a_crash_gives_its_cause_and_its_last_words(server, expression, cause):
    response = do(server, f"print('unfinished', end='') or {expression}")
    assert response.error == (502, "crashed")
    assert cause in response.json()["detail"]
    assert "unfinished" in server.logs_of(response)
    assert do(server, "1").status == 200


def test_running_out_of_memory_is_named(server):
    response = do(server, "len(b'x' * 400_000_000)", "small")
    assert response.error == (502, "out_of_memory")
    assert "48 MiB" in response.json()["detail"]
    assert do(server, "1", "small").status == 200


def test_a_timeout_retires_the_sandbox(server):
    response = do(server, "time.sleep(60)", "brief")
    assert response.error == (504, "timeout")
    assert do(server, "1", "brief").sandbox != response.sandbox


def test_a_stream_is_limited_in_its_silence_and_not_its_length(server):
    assert do(server, "ticks(15, 0.1)", "brief").body == b"." * 15
    with pytest.raises(http.client.IncompleteRead):
        do(server, "itertools.chain('.', ticks(1, 60))", "brief")
    assert server.api("calls?function=brief")[0]["outcome"] == "timeout"


@every_mode
def test_a_stream_that_fails_is_visibly_cut_off(server, name):
    with pytest.raises(http.client.IncompleteRead) as raised:
        do(server, "failing_after('first')", name)
    assert raised.value.partial == b"first"


@pytest.mark.parametrize(
    ("name", "stream"),
    [("sync", "flood()"), ("threads", "flood()"), ("async", "async_flood()"), ("async", "flood()")],
)
def test_a_stream_waits_for_its_reader_and_ends_when_the_reader_leaves(server, name, stream):
    start = int(do(server, "produced", name).text)
    with server.open(f"/fn/{name}", headers={"Do": stream}) as response:
        call = response.headers["Hotplate-Id"]
        assert len(response.read(30_000_000)) == 30_000_000
        assert server.running(name) == 1
    eventually(lambda: not server.running(name))
    record = server.record(call)
    *_, produced, closed = "".join(output["text"] for output in record["logs"]).split()
    assert (record["outcome"], closed) == ("cancelled", "closed")
    assert int(produced) - start < 60  # what was read, and what the kernel's buffers hold


def test_output_of_every_kind_reaches_the_record(server):
    writes = (
        "print('a'), print('b', file=sys.stderr), os.write(1, b'c\\n'), os.system('echo d >&2')"
    )
    logs = server.record(do(server, f"[{writes}]").id)["logs"]
    assert {(output["stream"], output["text"]) for output in logs} == {
        ("stdout", "a\n"),
        ("stderr", "b\n"),
        ("stdout", "c\n"),
        ("stderr", "d\n"),
    }


@pytest.mark.parametrize("name", ["chorus", "async-chorus"])
def test_concurrent_calls_keep_their_output_apart(server, name):
    with ThreadPoolExecutor(4) as callers:
        responses = list(callers.map(lambda singer: server.call(name, singer), "wxyz"))
    assert len({response.sandbox for response in responses}) == 1
    assert list(map(server.logs_of, responses)) == [f"{s} one\n{s} two\n" for s in "wxyz"]


def test_output_is_bounded(server):
    response = do(server, "print('x' * 3_000_000)")
    assert response.status == 204
    assert server.logs_of(response) == "x" * 10240 + "output past 10 KiB was dropped\n"


def test_variables_arrive_as_typed_and_secrets_stay_out_of_sight(server):
    response = do(server, "[os.environ[n] for n in ('DEBUG', 'MODE', 'TOKEN')]", "private")
    assert response.json() == ["no", "0644", "hunter2"]
    assert do(server, "'TOKEN' in os.environ").json() is False
    failed = do(server, "print(os.environ['TOKEN']) or int(os.environ['TOKEN'])", "private")
    assert "[secret]" in failed.text
    assert server.logs_of(failed) == "[secret]\n"
    eventually(lambda: failed.id in server.log and "ValueError" in server.log)
    stored = b"".join(file.read_bytes() for file in server.state.rglob("*") if file.is_file())
    arguments = str(server.command_lines())
    assert b"hunter2" not in stored + (failed.text + server.log + arguments).encode()


def test_a_handler_can_import_its_neighbours_and_read_its_files(server):
    assert server.call("nested").json() == ["sibling", "relative", "data"]


def test_a_function_may_have_the_name_of_a_standard_module(server):
    assert server.call("email").text == "ok"


def test_a_handler_can_use_other_processes(server):
    pool = "__import__('multiprocessing').Pool(2)"
    assert do(server, f"(lambda p: (p.map(abs, [-1, -2]), p.terminate())[0])({pool})").json() == [
        1,
        2,
    ]


def test_forks_of_a_preloaded_module_share_its_import_but_not_its_random_numbers(serve):
    config = "environments: {python: {preload: [random, wave]}}\ndefaults: {max_calls: 1}"
    code = (
        "import random, sys\ndef handler(request): return [random.random(), 'wave' in sys.modules]"
    )
    server = serve({"hotplate.yaml": config, "f.py": code})
    numbers, preloaded = zip(*(server.call("f").json() for _ in range(3)), strict=True)
    assert (len(set(numbers)), set(preloaded)) == (3, {True})


def test_a_handler_can_spawn_interpreters(server):
    pool = "__import__('multiprocessing').get_context('spawn').Pool(1)"
    assert do(server, f"(lambda p: (p.map(abs, [-1]), p.terminate())[0])({pool})").json() == [1]


def test_a_forked_child_exits_with_its_own_code(server):
    waited = "os.waitstatus_to_exitcode(os.waitpid(os.fork() or sys.exit(7), 0)[1])"
    assert do(server, waited).json() == 7


def test_a_child_s_memory_kill_is_not_blamed_on_a_later_call(server):
    hog = "subprocess.call([sys.executable, '-c', 'b\"x\" * 400_000_000'])"
    assert do(server, hog, "small").json() != 0
    assert do(server, "request.json()", "small", b"{").error == (400, "bad_request")


def test_what_an_earlier_call_s_thread_prints_is_not_given_to_a_later_call(server):
    later = "__import__('threading').Thread(target=lambda: print(GO.get())).start()"
    do(server, f"(lambda GO: setattr(os, 'go', GO) or {later})(__import__('queue').Queue())")
    waiting = "[each.join() for each in __import__('threading').enumerate()[1:]]"
    second = do(server, f"os.go.put('from the thread') or {waiting}")
    assert server.logs_of(second) == ""
    assert "from the thread" in str(server.api("logs?function=sync"))


def test_an_empty_piece_keeps_a_stream_alive(server):
    assert do(server, "(time.sleep(0.1) or '' for _ in range(15))", "brief").status == 200
    assert server.api("calls?function=brief")[0]["outcome"] == "ok"


def test_the_loop_at_import_is_the_one_that_serves(serve):
    code = "import asyncio\nLOOP = asyncio.new_event_loop()\nasyncio.set_event_loop(LOOP)\n"
    server = serve(
        {"f.py": code + "async def handler(r): return LOOP is asyncio.get_running_loop()"}
    )
    assert server.call("f").json() is True


def test_a_package_under_src_imports_itself_by_name(serve):
    files = {
        "hotplate.yaml": "functions: {f: {handler: src/shop/web.py}}",
        "src/shop/__init__.py": "NAME = 'shop'",
        "src/shop/web.py": "from shop import NAME\ndef handler(request): return [NAME, __name__]",
    }
    assert serve(files).call("f").json() == ["shop", "shop.web"]
