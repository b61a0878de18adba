"""A short soak of each backend, and proof that its checks can fail."""

import re
from functools import partial
from types import SimpleNamespace

import pytest

from hotplate.backends.process.cgroups import Cgroups, own_cgroups
from tests.soak import accounts, background
from tests.soak.__main__ import main
from tests.soak.callers import Attempt
from tests.soak.faults import Fault
from tests.soak.run import Run
from tests.soak.sites import DockerSite, KubernetesSite
from tests.support.docker import docker, owner_of
from tests.support.files import write_files
from tests.support.services import BUSYBOX_IMAGE, needs, on


@pytest.mark.parametrize("backend", [on("process"), on("docker"), on("kubernetes")])
def test_nothing_goes_astray_under_faults(backend, tmp_path):
    # Each function costs several starts, and a container's is slow.
    fewer = {} if backend == "process" else {"functions": ["sync", "web"]}
    run = Run(backend, tmp_path, seed=1, seconds=2, **fewer).carry_out()
    assert not run.violations
    assert {"kill server", "kill sandbox", "take descriptors"} < {each.kind for each in run.faults}


def test_each_bug_that_is_planted_is_found(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("tests.soak.__main__._SHOWN", 1000)
    # With no time to recover, the aftermath of a fault could refuse the calls that set the bugs off.
    crash = Attempt("crash", "fragile", "crash")
    monkeypatch.setattr("tests.soak.run.inflict", lambda run: run._make(crash))
    sabotaged = partial(Run, recovery_timeout=0, program="tests.soak.sabotaged")
    assert main(["--seed", "7", "--seconds", "0.1", "--backends", "process"], sabotaged) == 1
    report = capsys.readouterr().out
    cgroups = Cgroups(own_cgroups())
    cgroups.close()
    for finding in (
        "answers: sync-last",
        "recovery: sync-last",
        "runs: it ran 2 times: command-last",
        "records: no record: async",
        "slots: web has {'(running|waiting)': 1",
        "processes: 1 more of cat",
        "descriptors: the server has 1 more of .*sabotaged.py",
        "more of hotplate.engine.call.Call",
        "something broke",
        "cgroups: " if "memory" in cgroups.places else "",
        "--seed 7",
    ):
        assert re.search(finding, report), report


def story(outcome, *, runs=1, recorded=None, killed=9.0, harmed=None):
    """Of one call in the sandbox `s`, from the time 1 to 2."""
    attempt = Attempt("t", "sync", sent=1, ended=2, outcome=outcome, id="i", sandbox="s")
    record = {"function": "sync", "sandbox": "s", "outcome": recorded or outcome}
    return SimpleNamespace(
        attempts=[attempt],
        lives=[SimpleNamespace(killed=killed, flushed=killed)],
        faults=[Fault("kill sandbox", 1, 2, harmed)] if harmed else [],
        witness=SimpleNamespace(runs={"t": dict.fromkeys(range(runs), "i")}),
        records={"i": record},
    )


@pytest.mark.parametrize(
    ("check", "sound", "unsound"),
    [
        (accounts.answers, story("lost", killed=1.5), story("lost")),
        (accounts.answers, story("crashed", harmed="s"), story("crashed", harmed="another")),
        (accounts.answers, story("start_failed", harmed="s"), story("start_failed")),
        (accounts.answers, story("hung up"), story("unanswered")),
        (
            accounts.answers,
            story("cut short", recorded="crashed", harmed="s"),
            story("cut short", recorded="ok", harmed="s"),
        ),
        (accounts.runs, story("ok"), story("ok", runs=0)),
        (accounts.runs, story("crashed", runs=0), story("crashed", runs=2)),
        (accounts.runs, story("start_failed", runs=0), story("start_failed")),
        (accounts.records, story("ok"), story("ok", recorded="cancelled")),
    ],
)
def test_a_call_that_does_not_add_up_is_found(check, sound, unsound):
    assert (len(list(check(sound))), len(list(check(unsound)))) == (0, 1)


def test_a_background_call_that_does_not_add_up_is_found():
    def is_sound(runs=1, kills=0, answer=202, **job):
        job = {"status": "succeeded", "attempts": 1, "result": {"body": "a"}} | job
        return background.is_sound(background.Posting("t", b"a", 0, answer, "", job), runs, kills)

    assert all([is_sound(), is_sound(runs=2, kills=1), is_sound(answer=None, kills=1)])
    assert not any([is_sound(runs=2), is_sound(runs=0), is_sound(answer=None)])
    assert not any(
        [is_sound(result={"body": "b"}), is_sound(status=404), is_sound(status="queued")]
    )
    assert not is_sound(answer=429, reason="queue_full")


@needs("docker")
def test_what_is_left_in_docker_is_found(tmp_path):
    server = SimpleNamespace(state=write_files(tmp_path, {"key": str(tmp_path)}))
    name, label = (
        f"hotplate-left-{owner_of(server)}",
        f"--label=hotplate.owner={owner_of(server)}",
    )
    with DockerSite(tmp_path) as site:
        docker("create", "--name", name, label, "--volume=/unnamed", BUSYBOX_IMAGE, "true")
        site.note(server)
        assert [check for check, _ in site.strays(server, [])] == ["containers", "volumes"]
    spare = {"Name": "hotplate-1", "Labels": {"hotplate.network": "hotplate"}, "Containers": {}}
    containers = {"1": {"Name": "ours"}, "2": {"Name": "theirs"}}
    network = spare | {"Name": "hotplate-2", "Containers": containers}
    found = DockerSite.stray_networks([network, spare], {"ours"})
    assert [line for _, line in found] == ["a second hotplate", "the address of ours"]


@needs("kubernetes")
def test_what_is_left_in_kubernetes_is_found(tmp_path):
    with KubernetesSite(tmp_path) as site:
        for name in ("a", "b"):
            site.namespace.kubectl("create", "service", "clusterip", name, "--clusterip=None")
        security = {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        container = {"name": "a", "image": BUSYBOX_IMAGE, "securityContext": security}
        spec = {"containers": [container], "nodeSelector": {"absent": "yes"}}
        site.namespace.apply({"kind": "Pod", "metadata": {"name": "left"}, "spec": spec})
        assert [line for _, line in site.strays(None, [])] == ["Pod left", "Service b"]
