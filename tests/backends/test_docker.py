import asyncio
import contextlib
import os
import secrets
from dataclasses import replace

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from hotplate.aio.pacing import Pacer
from hotplate.aio.tasks import Tasks
from hotplate.artifacts.archives import pack
from hotplate.artifacts.bundle import Bundles
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.images import ImageCatalog
from hotplate.backends.containers.archives import Archives, builder_for
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.backend import DockerBackend
from hotplate.backends.docker.daemon import Daemon
from hotplate.backends.docker.endpoint import Endpoint, find_endpoint
from hotplate.backends.docker.output import AttachStream, Demultiplexer
from hotplate.backends.docker.settings import DockerSettings
from hotplate.clients.registry import Registries, RegistrySettings
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError, SetupError
from hotplate.model.function import Dependencies, Environment, Template
from hotplate.model.limits import Limits
from hotplate.runtimes.agent.session import AgentRuntime
from hotplate.web.tls import server_context
from tests.backends.contract import BackendContract, Unheard
from tests.backends.failures import ECHO, GATE, FailureSuite, call
from tests.backends.site import Site
from tests.support.cable import Cable
from tests.support.docker import ON_PODMAN, container_of, docker, inspect, needs_cgroups, things_of
from tests.support.files import write_files
from tests.support.images import Repository, busybox
from tests.support.recorder import Recorder
from tests.support.services import NODE_IMAGE, PYTHON_IMAGE, needs
from tests.support.waiting import TIMEOUT, soon


class DockerSite(Site):
    def __init__(self, folder, cache):
        super().__init__(folder)
        self.owner, self._cache = secrets.token_hex(8), cache

    def backend(self, **settings):
        images = DefaultImages(PYTHON_IMAGE, NODE_IMAGE)
        # Sweeps come later than any wait, so that they cannot stand in for a quicker path.
        settings = {"variables": os.environ, "sweep_every": 3600} | settings
        return DockerBackend(
            DockerSettings(self.owner, images, **settings),
            Archives(self.folder / "sandboxes", DependencySets(self.folder / "sets"), {}),
            ImageCatalog(Registries(RegistrySettings(os.environ)), self._cache),
            Bundles(self._cache / str(settings.get("own_programs"))),
        )

    def leftovers(self):
        return things_of(self.owner)

    def runs(self, argument):
        # Not `docker top`, which does not see into gVisor.
        return any(argument in docker("exec", name, "ps", check=False) for name in self.leftovers())

    def is_paused(self, instance):
        return inspect(instance)["State"]["Paused"]

    def kill(self, sandbox):
        docker("kill", container_of(sandbox))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def site(tmp_path, cache):
    return DockerSite(tmp_path, cache)


@needs("docker")
class TestContract(BackendContract):
    @needs_cgroups
    async def test_the_function_s_memory_limit_holds(self, site, start):
        await super().test_the_function_s_memory_limit_holds(site, start)

    async def test_cpu_use_is_measured(self, start):
        """With fixed work, since gVisor's CPU clocks also count time spent waiting for a CPU."""
        probe = await start(cpu_request=1, target_cpu=50)
        before = await probe.instance.cpu_seconds()
        await probe.evaluate("sum(range(50_000_000))")
        assert await probe.instance.cpu_seconds() - before > 0.2

    async def test_the_bundle_can_be_made_from_an_image_s_python(self, site):
        async with Engine(site.backend(own_programs=False), AgentRuntime(Limits())) as engine:
            engine.define(site.function(ECHO))
            assert await call(engine, b"x") == b"x"


@needs("docker")
class TestFailures(FailureSuite):
    @needs_cgroups
    async def test_paused_sandboxes_lose_no_call_and_no_slot(self, site, engine, seen):
        await super().test_paused_sandboxes_lose_no_call_and_no_slot(site, engine, seen)

    async def test_a_container_that_is_killed_from_outside_is_the_platform_s_fault(
        self, site, engine, seen
    ):
        engine.define(site.function(GATE))
        running = asyncio.create_task(call(engine))
        await soon(lambda: seen.printed("entered"))
        await asyncio.to_thread(site.kill, engine.status.sandboxes()[0])
        with pytest.raises(CallError, match="stopped from outside") as raised:
            await running
        assert raised.value.reason.fault == "platform"

    async def test_a_crash_is_the_function_s_however_slowly_the_engine_clears_up(
        self, site, engine, monkeypatch
    ):
        held, usual_delay, dispatch = [], 0.1, Daemon._dispatch

        async def kill_slowly(api, method, path, *more, real=DockerApi.call, **query):
            if path.endswith("/kill"):
                await soon(lambda: held)
                await asyncio.sleep(2 * usual_delay)
                dispatch(*held[0])
            return await real(api, method, path, *more, **query)

        engine.define(site.function(GATE))
        await call(engine, b"open")
        with monkeypatch.context() as patch:
            patch.setattr("hotplate.backends.docker.instance._EVENT_DELAY", usual_delay)
            patch.setattr(Daemon, "_dispatch", lambda *event: held.append(event))
            patch.setattr(DockerApi, "call", kill_slowly)
            with pytest.raises(CallError, match="exited with code 3"):
                await call(engine, b"crash")

    async def test_a_container_that_is_asked_to_stop_finishes_its_calls(self, site, engine, seen):
        engine.define(site.function(ECHO.replace("time.sleep", "print('entered'); time.sleep")))
        running = asyncio.create_task(call(engine, b"x", query="sleep=1"))
        await soon(lambda: seen.printed("entered"))
        await asyncio.to_thread(docker, "stop", container_of(engine.status.sandboxes()[0]))
        assert await running == b"x"

    async def test_what_a_request_makes_after_it_was_cut_off_is_removed(self, site):
        async with Engine(site.backend(sweep_every=0.1), AgentRuntime(Limits())) as engine:
            engine.define(site.function(ECHO))
            await call(engine)
            label, late = f"--label=hotplate.owner={site.owner}", f"hotplate-late-{site.owner}"
            docker("create", "--name", late, label, PYTHON_IMAGE, "true")
            docker("volume", "create", label, late)
            await soon(lambda: late not in site.leftovers())
            await call(engine)
            assert [each.calls for each in engine.status.sandboxes()] == [2]

    async def test_a_volume_that_was_never_filled_is_removed(self, site, monkeypatch):
        async def lose_the_answer(api, method, path, *more, real=DockerApi.call, **query):
            answer = await real(api, method, path, *more, **query)
            if path == "containers/create":
                raise DockerError(None, "cut off")
            return answer

        monkeypatch.setattr(DockerApi, "call", lose_the_answer)
        async with Engine(site.backend(sweep_every=0.1), AgentRuntime(Limits())) as engine:
            engine.define(site.function(ECHO))
            with pytest.raises(CallError, match="cut off"):
                await call(engine)
            await soon(lambda: not site.leftovers())

    async def test_a_volume_that_the_engine_is_slow_to_let_go_of_is_removed(
        self, site, monkeypatch
    ):
        refusals = [DockerError(409, "volume is in use")] * 2

        async def hold_on(api, method, path, *more, real=DockerApi.call, **query):
            if refusals and method == "DELETE" and path.startswith("volumes/"):
                raise refusals.pop()
            return await real(api, method, path, *more, **query)

        async with Engine(site.backend(), AgentRuntime(Limits())) as engine:
            engine.define(site.function(ECHO))
            await call(engine)
            monkeypatch.setattr(DockerApi, "call", hold_on)
        assert (refusals, site.leftovers()) == ([], [])

    async def test_what_was_pruned_is_made_again(self, site, engine, seen):
        engine.define(site.function(ECHO, max_calls=1))
        await call(engine)
        await soon(lambda: len(site.leftovers()) == 1)
        docker("volume", "rm", *site.leftovers())
        assert await call(engine, b"x") == b"x"


@pytest.fixture
async def backend(site):
    backend = site.backend()
    await backend.open(Unheard())
    yield backend
    await backend.close()


@needs("docker")
@pytest.mark.parametrize(
    "pause_after", [None, pytest.param(0, marks=needs_cgroups)], ids=["running", "paused"]
)
async def test_a_brief_cut_from_the_engine_costs_no_container(site, monkeypatch, pause_after):
    refused, seen = [], Recorder()

    async def noting(api, method, path, *more, real=DockerApi.call, **query):
        try:
            return await real(api, method, path, *more, **query)
        except DockerError:
            refused.append(path)
            raise

    monkeypatch.setattr(DockerApi, "call", noting)
    monkeypatch.setattr("hotplate.backends.docker.instance._EVENT_DELAY", 0.1)
    monkeypatch.setattr("hotplate.backends.docker.instance._DISCONNECT_TIMEOUT", 3600)
    cable = Cable(os.environ["DOCKER_HOST"].removeprefix("unix://")).plug_in()
    backend = site.backend(variables={"DOCKER_HOST": f"tcp://127.0.0.1:{cable.port}"})
    code = "import os\ndef handler(request): os.write(1, request.body + b'\\n')"
    async with Engine(backend, AgentRuntime(Limits()), [seen]) as engine:
        engine.define(site.function(code, pause_after=pause_after))
        await call(engine)
        [sandbox] = engine.status.sandboxes()
        await soon(lambda: pause_after is None or site.is_paused(sandbox))
        cable.unplug()
        during = asyncio.create_task(call(engine))
        await soon(lambda: sum(container_of(sandbox) in path for path in refused) > 1)
        cable.plug_in()
        await during
        async with asyncio.timeout(TIMEOUT):
            while not seen.printed("heard"):  # until it is attached to again, output is lost
                await call(engine, b"heard")
        assert ({each.sandbox for each in seen.records}, seen.entered("draining")) == (
            {sandbox.id},
            [],
        )
    cable.unplug()


@needs("docker")
async def test_a_build_that_loses_its_connection_before_its_container_ends_says_who_ended_it(
    site, backend
):
    images, killing = DefaultImages(PYTHON_IMAGE, NODE_IMAGE), Tasks()

    async def build():
        async with builder_for(Environment("python"), images, backend.start):
            [name] = (each for each in site.leftovers() if each.startswith("hotplate-build"))
            killing.spawn(asyncio.to_thread(docker, "kill", name), "kill")
            raise ConnectionResetError

    with pytest.raises(CallError, match="the build's container was stopped from outside"):
        await build()
    await killing.join()


@needs("docker")
async def test_every_volume_of_a_container_is_labelled_and_swept_only_after_it(site, backend):
    declaring = Repository("volumes")
    declaring.push("1", {"sh": busybox(), "data/a": b""}, Volumes={"/data/": {}, "/tmp": {}})
    environment = Environment("own", "none", image=f"{declaring.name}:1", writable=("/work",))
    instance = await backend.start("one", Template(environment))
    volumes = {each["Destination"]: each["Name"] for each in inspect(instance)["Mounts"]}
    assert {"/data", "/work"} <= volumes.keys()
    if not ON_PODMAN:  # which leaves their labels out
        assert set(volumes.values()) <= set(site.leftovers())
    assert await backend._daemon._orphaned_volumes() == []
    await instance.stop()
    own = {volumes["/data"], volumes["/work"]}
    await soon(lambda: not own & set(docker("volume", "ls", "--quiet").split()))


@needs("docker")
async def test_a_late_prepare_keeps_the_volume_of_a_newer_revision(site, backend, monkeypatch):
    began, may_end = asyncio.Event(), asyncio.Event()

    @contextlib.asynccontextmanager
    async def build(archives, dependencies, *_, **__):
        if dependencies.digest == "old":
            began.set()
            await may_end.wait()
        yield pack(site.folder / f"{dependencies.digest}.tar", {"a": b""})

    def needing(digest):
        packages = Dependencies("python", digest, site.function(ECHO).code, digest, digest)
        return replace(site.environment, dependencies=(packages,))

    def volumes():
        return {name for name in site.leftovers() if "-volume-" in name}

    monkeypatch.setattr(Archives, "packages", build)
    late = asyncio.create_task(backend.prepare([needing("old")], []))
    await began.wait()
    await backend.prepare([needing("new")], [])
    await backend.ready_for(needing("on trial"))
    newer = volumes()
    may_end.set()
    await late
    await backend._daemon.removals.join()
    assert len(newer) == 3
    assert newer <= volumes()
    assert {key[0].digest for key in backend._volumes.filled if key != "bundle"} == {
        "new",
        "on trial",
    }


@needs("docker")
async def test_what_is_known_of_an_image_goes_with_its_last_function(site, backend):
    absent = replace(site.environment, image="127.0.0.1:1/absent")
    [usual, _] = await backend.fit([site.function(ECHO), site.function(ECHO, environment=absent)])
    await backend.prepare([usual.environment], [usual])
    digests, images = backend._digests, backend._images
    assert all((digests._known, images._registry_errors, images._present.done))
    await backend.prepare([], [])
    assert not any((digests._known, images._registry_errors, images._present.done))


@needs("docker")
@pytest.mark.parametrize("task", ["_follow_events", "_sweep_periodically"])
async def test_a_task_that_fails_is_started_again(site, monkeypatch, task):
    starts = []

    async def fail(daemon):
        starts.append(daemon)
        raise KeyError("unforeseen")

    monkeypatch.setattr(Daemon, task, fail)
    async with Engine(site.backend(), AgentRuntime(Limits())):
        await soon(lambda: len(starts) > 1)


@pytest.mark.parametrize("step", ["memory", "open"])
async def test_waiting_for_an_engine_that_says_nothing_can_be_cancelled(site, step):
    asked = []
    async with await asyncio.start_server(lambda _, to: asked.append(to), "127.0.0.1", 0) as silent:
        address = f"tcp://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
        before = asyncio.all_tasks()
        engine = Engine(site.backend(variables={"DOCKER_HOST": address}), AgentRuntime(Limits()))
        opening = asyncio.create_task(
            engine.__aenter__() if step == "open" else engine.backend.memory()
        )
        await soon(lambda: asked)
        opening.cancel()
        await asyncio.wait([opening])
        assert (opening.cancelled(), asyncio.all_tasks()) == (True, before)
        asked[0].close()


@pytest.mark.parametrize("chunked", [False, True], ids=["from the engine", "through a proxy"])
async def test_a_flood_of_output_is_left_unread_for_as_long_as_the_pacer_says(monkeypatch, chunked):
    frames = (bytes([1, 0, 0, 0, 0, 0, 0, 2]) + b"x\n") * 1000
    piece, heard = b"%x\r\n%s\r\n" % (len(frames), frames) if chunked else frames, []

    async def flood(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n%s\r\n" % (b"Transfer-Encoding: chunked\r\n" * chunked))
        await soon(lambda: attached.reading)
        for _ in range(20):
            writer.write(piece)
            await asyncio.sleep(0.001)
        sent.set()
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await reader.read()

    monkeypatch.setattr(Pacer, "count", lambda *_: 3600.0)
    attached, sent = AttachStream(), asyncio.Event()
    attached.listen(lambda _, data: heard.append(data))
    async with await asyncio.start_server(flood, "127.0.0.1", 0) as engine:
        api = DockerApi(Endpoint(f"tcp://127.0.0.1:{engine.sockets[0].getsockname()[1]}"))
        await attached.attach(api, "container")
        await sent.wait()
        await attached.close(0)
        await api.close()
    assert len(heard) == 1


@needs("docker")
async def test_servers_that_make_the_network_at_the_same_moment_leave_one(monkeypatch):
    label = f"hotplate.test-{secrets.token_hex(4)}"  # so that none finds the usual one
    monkeypatch.setattr("hotplate.backends.docker.networks._LABEL", label)
    settings = DockerSettings(label, DefaultImages(PYTHON_IMAGE, NODE_IMAGE), os.environ)
    daemons = [Daemon(DockerApi(find_endpoint(os.environ)), settings) for _ in range(2)]
    try:
        await asyncio.gather(*(each.network(internal=False) for each in daemons))
    finally:
        await asyncio.gather(*(each.close() for each in daemons))
        listing = ("network", "ls", f"--filter=label={label}")
        names = docker(*listing, "--format={{.Name}}").split()
        docker("network", "rm", *docker(*listing, "--quiet").split())
    assert len(names) == 1


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(max_size=20))), st.integers(1, 30))
def test_output_is_the_same_however_the_stream_is_cut(frames, size):
    stream = b"".join(bytes([kind, 0, 0, 0, 0, 0, 0, len(data)]) + data for kind, data in frames)
    seen = []
    feed = Demultiplexer(lambda name, data: seen.extend((name, byte) for byte in data)).feed
    for start in range(0, len(stream), size):
        feed(stream[start : start + size])
    names = {1: "stdout", 2: "stderr"}
    assert seen == [(names[kind], byte) for kind, data in frames for byte in data]


@pytest.mark.parametrize("chunked", [False, True], ids=["from the engine", "through a proxy"])
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "TLS"])
async def test_output_that_comes_with_the_head_or_after_it_is_read(tmp_path, chunked, secure):
    def framed(text):
        frame = bytes([1, 0, 0, 0, 0, 0, 0, len(text)]) + text
        return b"%x\r\n%s\r\n" % (len(frame), frame) if chunked else frame

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        encoding = b"Transfer-Encoding: chunked\r\n" * chunked
        writer.write(b"HTTP/1.1 200 OK\r\n%s\r\n%s" % (encoding, framed(b"early ")))
        await soon(lambda: attached.tail)
        writer.write(framed(b"late") + b"0\r\n\r\n" * chunked)
        writer.close()

    authority, attached = trustme.CA(), AttachStream()
    own = authority.issue_cert("127.0.0.1")
    files = {"ca": authority.cert_pem, "cert": own.cert_chain_pems[0], "key": own.private_key_pem}
    for name, blob in files.items():
        blob.write_to_path(tmp_path / f"{name}.pem")
    context = server_context(tmp_path / "cert.pem", tmp_path / "key.pem") if secure else None
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context) as engine:
        address = f"tcp://127.0.0.1:{engine.sockets[0].getsockname()[1]}"
        api = DockerApi(Endpoint(address, tmp_path if secure else None))
        await (await attached.attach(api, "container"))
        await api.close()
    assert attached.tail == b"early late"


def test_the_engine_is_found_by_variable_then_by_context(tmp_path):
    meta = (
        "contexts/meta/fe9c6bd7a66301f49ca9b6a70b217107cd1284598bfc254700c989b916da791e/meta.json"
    )
    files = {
        "config.json": '{"currentContext": "desktop-linux"}',
        meta: '{"Endpoints": {"docker": {"Host": "unix:///desktop.sock"}}}',
    }
    variables = {"DOCKER_CONFIG": str(write_files(tmp_path, files))}
    assert find_endpoint(variables).address == "unix:///desktop.sock"
    assert find_endpoint(variables | {"DOCKER_HOST": "tcp://a:1"}).address == "tcp://a:1"
    with pytest.raises(SetupError, match="context 'other'"):
        find_endpoint(variables | {"DOCKER_CONTEXT": "other"})
