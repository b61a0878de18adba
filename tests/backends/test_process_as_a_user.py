"""Programs that work on a machine also work in an ordinary user's sandboxes, and within bounds."""

import json
import os
import stat
import sys
import tempfile
from pathlib import Path

import pytest

from tests.backends.test_process_isolation import NO_NAMESPACES, USER, ask, needs
from tests.backends.test_process_isolation import as_a_user as as_a_user
from tests.support.marks import needs_node
from tests.support.server import HOTPLATE, Server
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="isolation needs Linux"),
    needs_node,
]

PROBE = """
    import concurrent.futures, ctypes, fcntl, multiprocessing, os, shutil, subprocess, sys, tempfile
    import parallel

    def run(*argv):
        return subprocess.run(argv, capture_output=True, text=True).stdout.strip()

    AT_LOAD = eval(os.environ.get("AT_LOAD", "0"))

    def handler(request):
        try:
            return [eval(request.text)]
        except OSError:
            return ["denied"]
"""
PARALLEL = """
    import concurrent.futures, multiprocessing, os, sys
    from multiprocessing import shared_memory

    def add(lock, count, queue, notes, name):
        for _ in range(200):
            with lock:
                count.value += 1
        block = shared_memory.SharedMemory(name)
        block.buf[0] = 7
        block.close()
        notes.append("noted")
        queue.put("done")

    def share(method):
        context = multiprocessing.get_context(method)
        block = shared_memory.SharedMemory(create=True, size=8)
        with context.Manager() as manager:
            shared = context.Lock(), context.Value("i", lock=False), context.Queue(), manager.list()
            children = [context.Process(target=add, args=(*shared, block.name)) for _ in range(2)]
            [child.start() for child in children]
            said = [shared[2].get(timeout=90) for _ in children]
            [child.join() for child in children]
            result = [shared[1].value, said, list(shared[3]), block.buf[0]]
        block.close()
        block.unlink()
        return result

    def pools():
        with multiprocessing.Pool(1) as pool, concurrent.futures.ProcessPoolExecutor(1) as executor:
            return [pool.apply(abs, [-1]), executor.submit(abs, -2).result()]

    if __name__ == "__main__":
        print(pools(), getattr(sys, "is_customized", False))
"""
JAVASCRIPT = """
    const fill = (mib) => (globalThis.kept = Buffer.alloc(mib << 20, 1)).length >> 20;
    const forever = () => new Promise(() => setInterval(() => {}, 1000));
    const inWorker = () => new Promise((resolve, reject) => {
        const code = "require('worker_threads').parentPort.postMessage(7)";
        new (require("worker_threads").Worker)(code, { eval: true }).on("message", resolve).on("error", reject);
    });
    const answer = async (text) => JSON.stringify([await eval(text)]);
    exports.handler = (request) => answer(request.text);
    if (process.env.PORT) {
        require("http").createServer(async (request, response) => {
            response.end(await answer(await require("stream/consumers").text(request)));
        }).listen(process.env.PORT, "127.0.0.1");
    } else if (require.main === module) {
        answer(require("fs").readFileSync(0, "utf8")).then(console.log);
    }
"""
NODE_FUNCTIONS = {
    "handler": {"handler": "js.cjs"},
    "command": {"command": ["sh", "-c", "node js.cjs; exit $?"]},
    "server": {"command": ["node", "js.cjs"], "port": "auto"},
}
HOLD = "kept = b'x' * {} * 2**20; __import__('time').sleep({})"


@pytest.fixture(scope="module", params=["namespaces", "no namespaces"])
def server(request, as_a_user):
    python, variables = as_a_user
    command = (python, *(HOTPLATE if request.param == "namespaces" else NO_NAMESPACES)[1:])
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, USER, USER)
        (diary := Path(folder, "diary")).write_text("private")
        os.chown(diary, USER, USER)
        at_load = f"[run('node', '-p', '1'), ctypes.CDLL(None).chmod({bytes(diary)}, 0)]"
        greedy = f"run(sys.executable, '-c', {HOLD.format(300, 600)!r})"
        functions = NODE_FUNCTIONS | {
            "a": {"handler": "probe.py", "mounts": {"kept/": "data"}},
            "b": {"handler": "probe.py"},
            "once": {"handler": "probe.py", "load_once": True, "env": {"AT_LOAD": at_load}},
            "greedy": {"handler": "probe.py", "load_once": True, "env": {"AT_LOAD": greedy}},
            "script": {"command": [python, "parallel.py"], "env": {"PYTHONPATH": "own"}},
        }
        config = {
            "defaults": {"memory": "128Mi", "timeout": "100s"},
            "environments": {name: {"pool_size": 0} for name in ("python", "node")},
            "volumes": {"data": {}},
            "functions": functions,
        }
        files = {"probe.py": PROBE, "parallel.py": PARALLEL, "js.cjs": JAVASCRIPT}
        files["own/sitecustomize.py"] = "import sys\nsys.is_customized = True"
        files["hotplate.yaml"] = json.dumps(config)
        more = {"env": variables | {"HOME": folder}, "user": USER, "group": USER, "cwd": folder}
        with Server(Path(folder), files, command=command, **more) as running:
            isolation = running.api("status")["isolation"]
            running.has = {each["name"] for each in isolation if each["active"]}
            running.diary = diary
            yield running


@pytest.mark.parametrize("name", NODE_FUNCTIONS)
def test_node_runs_with_its_workers_and_is_held_to_its_memory(server, name):
    assert ask(server, "inWorker().then((n) => n + fill(40))", name) == 47
    assert server.call(name, "fill(300), forever()").error == (502, "out_of_memory")


def test_python_can_start_node_and_keeps_its_own_limit(server):
    assert ask(server, "[run('node', '-p', '6 * 7'), os.system('node -e 0')]", "b") == ["42", 0]
    assert server.call("b", "len(bytes(300 * 2**20))").error == (502, "out_of_memory")


def test_the_memory_limit_is_for_all_of_a_sandbox_s_processes(server):
    start = f"subprocess.Popen([sys.executable, '-c', {HOLD.format(60, 600)!r}], start_new_session=True)"
    response = server.call("b", f"[each.wait() for each in [{start} for _ in range(3)]]")
    assert response.error == (502, "out_of_memory")


def test_children_that_leave_their_session_end_with_their_own_sandbox(server):
    for name, seconds in (("a", 601), ("b", 602)):
        ask(server, f"os.system('setsid sh -c \"setsid sleep {seconds} & wait\" &')", name)
        eventually(lambda seconds=seconds: f"sleep {seconds}" in server.command_lines())
    assert server.call("b", "os._exit(1)").status == 502
    eventually(lambda: "sleep 602" not in server.command_lines())
    assert "sleep 601" in server.command_lines()


def test_pages_that_forks_have_copied_count_for_each(server):
    dirty = "ctypes.memset(data, 1, len(data)) and __import__('time').sleep(600)"
    forks = f"lambda data: [os.waitpid(pid, 0) for pid in [os.fork() or {dirty} for _ in range(3)]]"
    response = server.call("b", f"({forks})(ctypes.create_string_buffer(50 * 2**20))")
    assert response.error == (502, "out_of_memory")


def test_pages_that_processes_share_count_once(server):
    forks = "[os.fork() or os._exit(len(bytes(2**21)) and __import__('time').sleep(0.3) or 0) for _ in range(3)]"
    started = "[run('true') for _ in range(20)]"
    work = f"[b'x' * 80 * 2**20, {started}, [os.waitpid(pid, 0)[1] for pid in {forks}]][2]"
    assert ask(server, work, "b") == [0, 0, 0]


def test_a_parent_s_load_has_the_same_bounds(server):
    assert ask(server, "AT_LOAD", "once") == ["1", -1]
    assert "cannot be forked" not in server.log
    assert server.call("greedy", "1").error == (502, "out_of_memory")


@pytest.mark.thorough("spawn")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_processes_share_locks_queues_and_memory(server, method):
    assert ask(server, f"parallel.share({method!r})") == [400, ["done"] * 2, ["noted"] * 2, 7]


def test_pools_work_in_a_handler_and_in_a_command(server):
    assert ask(server, "parallel.pools()") == [1, 2]
    assert server.call("script").text == "[1, 2] True\n"


def test_subinterpreters_run_what_they_are_given(server):
    if not ask(server, "sys.version_info >= (3, 14)"):
        pytest.skip("this needs Python 3.14")
    pool = "concurrent.futures.InterpreterPoolExecutor(2)"
    assert ask(server, f"[list((pool := {pool}).map(abs, [-1, -2])), pool.shutdown()][0]") == [1, 2]


def test_a_cpu_quota_that_libraries_find_can_be_read(server):
    files = [f"/sys/fs/cgroup/{name}" for name in ("cpu.max", "cpu/cpu.cfs_quota_us")]
    assert (
        ask(server, f"all(open(each).read() for each in {files} if os.path.exists(each))") is True
    )


def test_shared_memory_is_a_sandbox_s_own(server):
    needs(server, "file isolation")
    block = "parallel.shared_memory.SharedMemory"
    name = ask(server, f"{block}(create=True, size=8).name")
    assert ask(server, f"{block}({name!r}).size") == 8
    assert ask(server, f"{block}({name!r}).size", "b") == "denied"
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as hosts:
        os.chown(hosts.name, USER, USER)
        assert ask(server, f"open({hosts.name!r}).read()") == "denied"


CHANGES = [
    "os.chmod({0}, 0o700)",
    "os.chmod(os.path.basename({0}), 0o700, dir_fd=os.open(os.path.dirname({0}), os.O_PATH))",
    "os.chmod('/proc/self/fd/%d' % os.open({0}, os.O_PATH), 0o700)",
    "os.fchmod(os.open({0}, os.O_RDONLY), 0o700)",
    "os.symlink({0}, link := tempfile.mktemp()) or os.chmod(link, 0o700)",
    "os.chown({0}, -1, os.getgid())",
    "os.lchown({0}, os.getuid(), -1)",
    "os.utime({0})",
    "os.truncate({0}, 3)",
    "os.utime({0}, ns=(1, 2))",
]


def test_it_changes_the_attributes_of_its_own_files(server):
    for folder in ("os.environ['HOME']", "os.path.realpath('kept')"):
        path = repr(ask(server, f"tempfile.mkstemp(dir={folder})[1]"))
        assert [ask(server, each.format(path)) for each in CHANGES] == [None] * len(CHANGES)
        seen = ask(server, f"[(s := os.stat({path})).st_mode, s.st_size, s.st_mtime_ns]")
        assert seen == [stat.S_IFREG | 0o700, 3, 2]
    script = "cd; echo echo ran > x; chmod +x x; cp -a x y; ln -s x z; touch -h z && ./y"
    assert ask(server, f"run('setsid', '-w', 'sh', '-ec', {script!r})") == "ran"


def test_it_changes_the_attributes_of_no_other_file(server):
    needs(server, "file isolation")
    before = server.diary.stat()
    others = ask(server, "tempfile.mkstemp()[1]", "once")
    code = ask(server, "os.path.abspath('probe.py')", "b")
    changes = [*CHANGES, "os.setxattr({0}, 'user.note', b'x')"]
    for path in (str(server.diary), others, code):
        results = {each: ask(server, each.format(repr(path)), "b") for each in changes}
        assert results == dict.fromkeys(changes, "denied")
    assert server.diary.stat().st_ctime_ns == before.st_ctime_ns
