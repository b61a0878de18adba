"""What `load_once` does about threads, connections and files, in real libraries too."""

import json
import socket
import sqlite3
import sys

import pytest

from tests.server.test_load_once import ask, project, states
from tests.support.django_site import django_site
from tests.support.server import Server
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is only done on Linux")

THREAD = "import threading\nstart = lambda: threading.Thread(target=time.sleep, args=[999], name='poller', daemon=True).start()\n"
CONNECT = "import socket\nconnect = lambda: socket.create_connection(('127.0.0.1', int(os.environ['PORT'])))\n"
ONNX = """
import numpy, onnxruntime
from onnx import TensorProto, helper
x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
graph = helper.make_graph([helper.make_node("Add", ["x", "x"], ["y"])], "double", [x], [y])
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = %d
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
double = lambda: session.run(None, {"x": numpy.array([1, 2], "f")})[0].tolist()
"""
UNSAFE = {
    "thread": (f"{THREAD}start()", "starts the thread 'poller', which forks would lose (start it"),
    "socket": (f"{CONNECT}kept = connect()", "leaves a socket to 127.0.0.1:"),
    "file": ("kept = open(__file__)", "leaves the file /function/code/file.py open"),
    "logs": ("import logging; logging.basicConfig(filename='/tmp/log')", "the file /tmp/log open"),
    "loop": ("import asyncio; kept = asyncio.new_event_loop()", "leaves an event loop"),
    "child": ("import subprocess; subprocess.Popen(['sleep', '99'])", "starts a process"),
    "shared": ("import multiprocessing; kept = multiprocessing.Lock()", "maps shared memory"),
    "timer": ("import signal; signal.alarm(999)", "sets a timer"),
    "green": ("from gevent import monkey; monkey.patch_time()", "patches time.sleep"),
    "hook": ("os.register_at_fork(after_in_child=lambda: os._exit(4))", "exited with code 4"),
    "onnx_threads": (ONNX % 3, "starts 2 threads in native code"),
}
AT_FORK = f"""{THREAD}{CONNECT}
import tempfile
start()
connection, events = connect(), []
def renew():
    global connection, file
    connection, file = connect(), tempfile.NamedTemporaryFile()
    start()
os.register_at_fork(after_in_child=renew, before=lambda: events.append("before"))
"""
SNAPSTART = f"""{CONNECT}
from snapshot_restore_py import register_after_restore, register_before_snapshot
connection, events = connect(), []
register_before_snapshot(events.append, "registered first")
@register_before_snapshot
def close():
    connection.close()
    events.append("closed")
@register_after_restore
def reconnect():
    global connection
    connection = connect()
    events.append("connected")
register_after_restore(events.append, "registered last")
"""
FAILS_ONCE = """
from snapshot_restore_py import register_after_restore
@register_after_restore
def connect():
    global connection
    connection = open("/data/up").read()
"""
HARMLESS = """
import logging, threading
threading.excepthook = print
logging.basicConfig(filename="/dev/stdout")
files = [open(__file__) for _ in range(8)]
def reopen():
    files.clear()
    files.extend(open(__file__) for _ in range(16))
os.register_at_fork(after_in_child=reopen)
"""
GENERATORS = """
import copy, random
from numpy.random import RandomState, SeedSequence, default_rng
root, legacy = SeedSequence(), RandomState()
legacy.normal()
copied, large = copy.deepcopy(random.Random(42)), default_rng(122807528840384100672342137672332424406)
"""
SCIKIT = """
import numpy
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import shuffle
rows, labels = load_iris(return_X_y=True)
model = HistGradientBoostingClassifier(max_iter=5).fit(rows, labels)
fresh, legacy, seeded = numpy.random.default_rng(), numpy.random.RandomState(), numpy.random.default_rng(1)
"""
FASTAPI = """
import fastapi, sqlalchemy
engine = sqlalchemy.create_engine("sqlite:////data/app.db")
with engine.begin() as connection:
    connection.exec_driver_sql("create table if not exists visits (n)")
del connection
app = fastapi.FastAPI()

@app.get("/")
def visit():
    with engine.begin() as connection:
        connection.exec_driver_sql("create temporary table own (n)")
        connection.exec_driver_sql("insert into visits values (1)")
        return [STAMP, connection.exec_driver_sql("select count(*) from visits").scalar()]
"""
DISPOSE = "os.register_at_fork(after_in_child=lambda: engine.dispose(close=False))"
DJANGO_URLS = """
import time
from django.db import connection
from django.http import JsonResponse
from django.urls import path
from django.utils.crypto import get_random_string
STAMP = time.time_ns()

def view(request):
    with connection.cursor() as cursor:
        cursor.execute("create temporary table own (n)")
    return JsonResponse({"stamp": STAMP, "random": get_random_string(20)})

urlpatterns = [path("", view)]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fork_safety")
    (data := folder / "data").mkdir()
    data.chmod(0o777)
    sqlite3.connect(data / "django.db").close()
    (data / "django.db").chmod(0o666)
    with socket.create_server(("127.0.0.1", 0), backlog=100) as listener:
        variables = {"PORT": str(listener.getsockname()[1]), "ORT_DISABLE_TELEMETRY": "1"}
        offline, mounted = {"network": "none"}, {"mounts": {"/data/": "data"}}
        functions = {
            **{name: (code, {}) for name, (code, _) in UNSAFE.items()},
            "onnx_threads": (UNSAFE["onnx_threads"][0], offline),
            "onnx_one": (ONNX % 1, offline),
            "at_fork": (AT_FORK, {}),
            "snapstart": (SNAPSTART, {}),
            "snapstart_alone": (f"{SNAPSTART}{THREAD}start()", {}),
            "fails_once": (FAILS_ONCE, mounted),
            "harmless": (HARMLESS, {}),
            "generators": (GENERATORS, {}),
            "scikit": (SCIKIT, {}),
            "blas": ("import numpy; numpy.eye(500) @ numpy.eye(500)", {"env": {"OPENBLAS_NUM_THREADS": "2"}}),
            "pooled": (FASTAPI, mounted | {"app": "pooled.py:app"}),
            "disposed": (FASTAPI + DISPOSE, mounted | {"app": "disposed.py:app"}),
            "site": ("", {"app": "mysite/wsgi.py:application", "mounts": {"db.sqlite3": "data/django.db"}}),
        }  # fmt: skip
        files = project(
            functions,
            defaults={"load_once": True, "max_calls": 1, "env": variables},
            environments={"default": {"python": sys.executable, "learn_preload": False}},
            volumes={"data": {"path": str(data)}},
        )
        files |= django_site() | {"mysite/urls.py": DJANGO_URLS}
        with Server(folder, files) as server:
            yield server


def twice(server, function, expression):
    """What two forks of one parent make of the expression."""
    (first, a), (second, b) = (ask(server, function, f"[STAMP, {expression}]") for _ in range(2))
    assert first == second, server.log
    return a, b


@pytest.mark.parametrize("name", UNSAFE)
def test_what_forks_would_lose_or_share_is_named_and_the_function_loads_as_usual(server, name):
    assert ask(server, name, "STAMP") != ask(server, name, "STAMP")
    said = f"{name} cannot be forked, so each sandbox loads as usual"
    eventually(lambda: said in server.log)
    [line] = [each for each in server.log.splitlines() if said in each]
    assert UNSAFE[name][1] in line
    eventually(lambda: "parent" not in states(server, name))


def test_fork_hooks_run_in_the_sandbox_and_can_put_things_right(server):
    own = (
        "[connection.getsockname()[1], os.path.exists(file.name), threading.active_count(), events]"
    )
    first, second = twice(server, "at_fork", own)
    assert first[0] != second[0]
    assert first[1:3] == second[1:3] == [True, 2]
    assert set(first[3]) == {"before"}


def test_snapshot_hooks_run_in_the_order_that_aws_gives(server):
    first, second = twice(server, "snapstart", "[connection.getsockname()[1], events]")
    assert first[0] != second[0]
    assert first[1] == second[1] == ["closed", "registered first", "connected", "registered last"]


def test_snapshot_hooks_run_where_there_can_be_no_parent_too(server):
    assert ask(server, "snapstart_alone", "events")[-2:] == ["connected", "registered last"]
    eventually(lambda: "snapstart_alone cannot be forked" in server.log)


def test_a_hook_that_fails_is_a_failed_load_and_no_reason_to_stop_forking(server):
    failed = server.call("fails_once")
    assert (failed.error, "FileNotFoundError" in failed.text) == ((502, "load_failed"), True)
    (server.project.parent / "data/up").write_text("yes")
    eventually(lambda: server.call("fails_once", b"0").status == 200)
    assert twice(server, "fails_once", "connection") == ("yes", "yes")


def test_what_only_looks_shared_is_no_obstacle(server):
    assert twice(server, "harmless", "len(files)") == (16, 16)
    assert "to stdout" in server.logs_of(server.call("harmless", b"logging.error('to stdout')"))


def test_a_generator_is_reseeded_only_if_it_had_no_seed(server):
    fresh = "[default_rng(root.spawn(1)[0]).random(), legacy.normal()]"
    first, second = twice(server, "generators", f"[{fresh}, [copied.random(), large.random()]]")
    assert (len({*first[0], *second[0]}), first[1]) == (4, second[1])


def test_scikit_learn_predicts_alike_and_draws_differently(server):
    draws = "[numpy.random.rand(), fresh.random(), legacy.rand(), fresh.spawn(1)[0].random(), str(shuffle(range(30)))]"
    alike = "[model.predict(rows[::50]).tolist(), seeded.random()]"
    first, second = twice(server, "scikit", f"[{alike}, {draws}]")
    assert first[0] == second[0]
    assert first[0][0] == [0, 1, 2]
    assert len({*first[1], *second[1]}) == 10


def test_threads_that_a_library_ends_and_restarts_itself_are_no_obstacle(server):
    assert twice(server, "blas", "(numpy.eye(500) @ numpy.eye(500)).sum()") == (500, 500)


def test_onnxruntime_with_one_thread(server):
    assert twice(server, "onnx_one", "double()") == ([2, 4], [2, 4])


def test_sqlalchemy_s_pool_is_named_unless_its_own_recipe_for_forks_is_followed(server):
    def visits(name):
        replies = [server.call(f"{name}/") for _ in range(3)]
        assert [each.status for each in replies] == [200] * 3, replies[-1].text
        return zip(*(each.json() for each in replies), strict=True)

    stamps, counts = visits("pooled")
    assert (len(set(stamps)), counts) == (3, (1, 2, 3))
    eventually(lambda: "leaves the file /data/app.db open" in server.log)
    stamps, counts = visits("disposed")
    assert (len(set(stamps)), counts) == (1, (4, 5, 6))


def test_django_has_its_views_loaded_once_and_a_connection_in_each_fork(server):
    replies = [json.loads(server.call("site/").body) for _ in range(3)]
    assert [len({each[key] for each in replies}) for key in ("stamp", "random")] == [1, 3]
