"""Other engines than the tests' own, whose answers are changed to those that their source gives."""

import io
import os
import re
import secrets
import tarfile
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from hotplate.backends.docker import trial
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.daemon import DaemonInfo
from hotplate.backends.docker.exposure import Exposure
from hotplate.backends.docker.preflight import SEPARATION, assess
from hotplate.backends.docker.reach import Reach
from hotplate.model.errors import CallError
from hotplate.model.function import Environment, Function, Template, WebServer
from hotplate.model.image import Platform
from hotplate.model.network import AllowList, Destination, Network
from tests.backends.contract import Unheard
from tests.backends.test_docker import DockerSite
from tests.support.docker import ON_PODMAN, container_of, docker
from tests.support.images import Repository, busybox
from tests.support.services import BUSYBOX_IMAGE, PYTHON_IMAGE, needs

NO_ICC = {"com.docker.network.bridge.enable_icc": "false"}
NO_BR_NETFILTER = (
    "cannot restrict inter-container communication or run without the userland proxy: "
    "stat /proc/sys/net/bridge/bridge-nf-call-iptables: no such file or directory"
)
only_docker = pytest.mark.skipif(ON_PODMAN, reason="it changes an answer that only Docker gives")


@pytest.fixture
def site(tmp_path):
    return DockerSite(tmp_path, tmp_path / "cache")


@asynccontextmanager
async def opened(site, **settings):
    backend = site.backend(**settings)
    try:
        await backend.open(Unheard())
        yield backend
    finally:
        await backend.close()


@pytest.fixture
def answers(monkeypatch):
    """Takes a function that is given each request, and a way to send it."""

    def change(answer, real=DockerApi.call):
        async def call(api, method, path, body=None, **query):
            return await answer(path, body, lambda: real(api, method, path, body, **query))

        monkeypatch.setattr(DockerApi, "call", call)

    return change


@pytest.fixture
def own_networks(monkeypatch):
    """Keeps the test from the networks that all servers share, and lists those that it has made."""
    label = f"hotplate.test-{secrets.token_hex(4)}"
    monkeypatch.setattr("hotplate.backends.docker.networks._LABEL", label)

    def listed():
        return docker("network", "ls", "--quiet", f"--filter=label={label}").split()

    yield listed
    for network in listed():
        docker("network", "rm", network)


@needs("docker")
@only_docker
async def test_folders_are_writable_though_an_entry_for_an_archive_s_root_is_passed_over(
    site, monkeypatch
):
    async def upload(api, container, folder, archive, real=DockerApi.upload):
        if isinstance(archive, io.BytesIO):
            with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as read:
                if not any(name.strip("/.") for name in read.getnames()):
                    return
        await real(api, container, folder, archive)

    monkeypatch.setattr(DockerApi, "upload", upload)
    folders = ("/work", "/work/inner", "/new/deep/folder", "/etc", "/var/run")
    environment = Environment("own", "none", image=BUSYBOX_IMAGE, writable=folders)
    async with opened(site) as backend:
        instance = await backend.start("one", Template(environment))
        files = [f"{each}/a" for each in folders]
        docker("exec", "--user=1234", container_of(instance), "touch", *files)
        docker("exec", container_of(instance), "test", "-s", "/etc/passwd")
        await instance.stop()
    assert site.leftovers() == []


@needs("docker")
async def test_a_local_build_wins_though_every_tag_is_listed_with_a_digest(site, answers):
    async def as_containerd(path, body, send):
        answer = await send()
        if path == "info":
            answer["DriverStatus"] = [["driver-type", "io.containerd.snapshotter.v1"]]
        elif path.startswith("images/") and not answer["RepoDigests"]:
            answer["RepoDigests"] = [f"{repository.name}@{answer['Id']}"]
        return answer

    async def chosen():
        function = site.function("", environment=replace(site.environment, image=name))
        async with opened(site) as backend:
            return (await backend.fit([function], afresh=True))[0].environment.pinned

    answers(as_containerd)
    repository = Repository(f"built-{site.owner}")
    name = f"{repository.name}:1"
    repository.push("1", {"sh": busybox(), "a": b"old"})
    docker("pull", name)
    newer = repository.push("1", {"sh": busybox(), "a": b"new"})
    assert await chosen() == f"{repository.name}@{newer['digest']}"
    docker("build", "--tag", name, "-", input=f"FROM {BUSYBOX_IMAGE}\nENV A={site.owner}")
    assert await chosen() == docker("inspect", "--format={{.Id}}", name).strip()


@needs("docker")
@only_docker
@pytest.mark.parametrize("refusal", [NO_BR_NETFILTER, "the disk is full"], ids=["bridge", "other"])
async def test_only_an_engine_without_br_netfilter_gets_a_network_that_keeps_nothing_apart(
    site, answers, own_networks, refusal
):
    async def refusing(path, body, send):
        if refusal and path == "networks/create" and body["Options"]:
            raise DockerError(500, f"Docker: {refusal}")
        return await send()

    async def missing():
        async with opened(site) as backend:
            return [(each.name, each.required) for each in backend.protections if not each.active]

    answers(refusing)
    if refusal == NO_BR_NETFILTER:
        assert await missing() == [(SEPARATION, True)]
        async with opened(site) as backend:
            await (await backend.start("one", Template(site.environment))).stop()
    else:
        assert (await missing(), own_networks()) == ([("Docker", True)], [])
    refusal = None
    assert await missing() == []


@needs("docker")
async def test_doctor_finds_out_that_containers_reach_each_other_and_leaves_no_network(
    answers, own_networks
):
    async def without_iptables(path, body, send):
        if path == "networks/create":
            body["Options"] = {}
        answer = await send()
        return [each | {"Options": NO_ICC} for each in answer] if path == "networks" else answer

    docker("pull", PYTHON_IMAGE)
    answers(without_iptables)
    found = {each.name: each for each in await trial.examine(os.environ)}
    assert found["test container"].active
    assert "reached another" in found[SEPARATION].detail
    assert (found[SEPARATION].active, own_networks()) == (False, [])


@needs("docker")
async def test_doctor_does_not_say_ok_of_an_engine_that_starts_nothing_or_was_not_tried(answers):
    async def broken_runtime(path, body, send):
        if path.endswith("/start"):
            raise DockerError(500, "Docker: OCI runtime start failed")
        return await send()

    docker("pull", PYTHON_IMAGE)
    answers(broken_runtime)
    engine, *_ = await trial.examine(os.environ)
    assert (engine.active, "OCI runtime start failed" in engine.detail) == (False, True)
    *_, untried = await trial.examine(os.environ | {"HOTPLATE_PYTHON_IMAGE": "127.0.0.1:1/absent"})
    assert (untried.active, untried.remedy) == (False, "docker pull 127.0.0.1:1/absent:latest")


UNGUARDABLE = {
    "gVisor by default": ({"DefaultRuntime": "runsc"}, {}, "under gVisor"),
    "gVisor by another name": (
        {"Runtimes": {"safe": {"path": "/usr/bin/runsc"}}},
        {"runtime": "safe"},
        "under gVisor",
    ),
    "an old kernel": ({"KernelVersion": "5.4.0-216-generic"}, {}, "older than 5.14"),
    "the host's network": ({}, {"host_config": {"NetworkMode": "host"}}, "`host` is shared"),
    "another's network": (
        {},
        {"host_config": {"NetworkMode": "container:a"}},
        "`container:a` is shared",
    ),
}


@needs("docker")
@pytest.mark.parametrize(("facts", "settings", "cause"), UNGUARDABLE.values(), ids=UNGUARDABLE)
async def test_where_no_guard_can_work_a_function_that_needs_one_does_not_start(
    site, answers, facts, settings, cause
):
    async def as_that_engine(path, body, send):
        assert path != "containers/create"
        return await send() | facts if path == "info" else await send()

    answers(as_that_engine)
    listed = AllowList((Destination("example.com"),))
    plain = site.function("")
    async with opened(site, **settings) as backend:
        for access, setting in ((Network.PUBLIC, "public"), (listed, "{allow: [...]}")):
            [fitted] = await backend.fit([replace(plain, network=access)])
            # A function may have been fitted while the engine was down.
            with pytest.raises(CallError) as raised:
                await backend.start("one", fitted.template())
            for error in (fitted.defect, raised.value):
                assert error.message.startswith(f"`network: {setting}` cannot be enforced: ")
                assert cause in error.message
        assert (await backend.fit([plain]))[0].defect is None
        [missing] = (each for each in backend.protections if each.name == "network guard")
        assert (missing.active, missing.required, cause in missing.detail) == (False, False, True)


@pytest.mark.parametrize(
    ("facts", "separates", "callers"),
    [
        ({}, True, "programs on the engine's host"),
        ({}, False, "programs on the engine's host and other containers"),
        ({"Rootless": True}, False, "other containers"),
        ({"Rootless": True}, True, None),
        ({"OperatingSystem": "Docker Desktop"}, True, None),
    ],
)
def test_a_web_server_s_warning_says_who_can_call_it(caplog, facts, separates, callers):
    server = WebServer(("serve",), 8080)
    web = Function("web", "1", server, Environment("python"))
    action = Function("action", "1", server, Environment("runtime", server=server))
    exposure, info = Exposure(), DaemonInfo(Platform("amd64"), facts, True, separates=separates)
    for function in (web, action, web):
        exposure.warn(function, info, can_guard=False)
    assert re.findall(r"(\w+): .* where (.*) can call", caplog.text) == [("web", callers)] * bool(
        callers
    )
    assert "network: public" not in caplog.text


PODMAN = {
    "BuildahVersion": "1.28.2",
    "DefaultRuntime": "crun",
    "Runtimes": {"crun": {}, "runsc": {}},
}


@pytest.mark.parametrize(("runtime", "is_used"), [(None, True), ("crun", True), ("runsc", False)])
def test_a_runtime_that_podman_would_ignore_is_refused(runtime, is_used):
    assert assess(PODMAN, runtime)[0].active == is_used


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_rootless_engine_has_limits_only_with_cgroup_v2(version):
    info = PODMAN | {"Rootless": True, "MemoryLimit": True, "CgroupVersion": version}
    limits = {each.name: each.active for each in assess(info, None)}
    assert limits["memory limits"] == (version == "2")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("/state", "/volumes/1"),
        ("/state/a", "/volumes/1/a"),
        ("/state/inner/a", "/srv/a"),
        ("/statement", None),
        ("/state/in-memory/a", None),
    ],
)
def test_a_path_in_a_container_is_given_by_its_innermost_mount(ours, theirs):
    mounts = {"/state/inner": "/srv", "/state": "/volumes/1", "/state/in-memory": ""}
    reach, config = Reach(own_mounts=mounts), {"Mounts": [{"Type": "bind", "Source": ours}]}
    if theirs:
        assert reach.translate(config)["Mounts"][0]["Source"] == theirs
    else:
        with pytest.raises(CallError, match="only in hotplate's own container"):
            reach.translate(config)
