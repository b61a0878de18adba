"""Signals that reach every process of a service, as systemd's do."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.backends.test_process_isolation import NO_NAMESPACES, ask
from tests.support.marks import needs_node
from tests.support.server import HOTPLATE, is_running
from tests.support.waiting import TIMEOUT, eventually

FILES = {
    "hotplate.yaml": """
        defaults: {timeout: 100s}
        functions:
          a: {handler: f.py}
          once: {handler: f.py, load_once: true}
          node: {handler: f.cjs}
    """,
    "f.py": """
        import multiprocessing, subprocess, time
        def ended(child, wait):
            child.terminate()
            return wait(child)
        def forked():
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
            child.start()
            return child
        def handler(request):
            return [eval(request.text)]
    """,
    "f.cjs": """
        const knock = (port) => new Promise((resolve) => {
            require("net").connect(port, "127.0.0.1", () => resolve(true)).on("error", () => resolve(false));
        });
        exports.handler = async (request) => {
            while (request.text && !(await knock(request.text))) await require("timers/promises").setTimeout(10);
            return [false];
        };
    """,
}


@needs_node
@pytest.mark.parametrize("command", [HOTPLATE, NO_NAMESPACES], ids=["namespaces", "no namespaces"])
def test_running_calls_finish_and_a_function_s_children_can_still_be_ended(serve, gate, command):
    server = serve(FILES, command=command)
    for name in ("a", "once"):
        program = "ended(subprocess.Popen(['sleep', '600']), subprocess.Popen.wait)"
        fork = "ended(forked(), lambda child: child.join() or child.exitcode)"
        assert ask(server, f"[{program}, {fork}]", name) == [-signal.SIGTERM] * 2
    ask(server, "", "node")
    bodies = {"a": gate.wait, "once": gate.wait, "node": str(gate._socket.getsockname()[1])}
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(ask, server, body, name) for name, body in bodies.items()]
        eventually(lambda: all(map(server.running, bodies)))
        processes = server.descendants()
        server.process.terminate()
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
                process.send_signal(signal.SIGHUP)
        eventually(lambda: "draining" in server.log)
        gate.open()
        assert [each.result() for each in calls] == [False] * 3
    assert server.process.wait(TIMEOUT) == 0
    eventually(lambda: not any(map(is_running, processes)))
