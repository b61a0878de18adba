"""For each backend: how to harm its sandboxes, and how to see what is really there.

`strays` is given the sandboxes that a running server admits to, or None once it has stopped.
"""

import contextlib
import json
import os
from collections import Counter
from urllib.parse import urlsplit

import psutil

from hotplate.backends.process.cgroups import own_cgroups
from tests.support.cable import Cable
from tests.support.docker import container_of, docker, owner_of
from tests.support.kubernetes import Namespace, kubeconfig, pod_of
from tests.support.server import is_running


class Site:
    flags = ()
    cable = None
    """To the engine or the API server."""

    def __init__(self, folder):
        self.folder = folder
        self.variables = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.cable:
            self.cable.unplug()

    @property
    def host(self):
        """This machine, as sandboxes reach it."""
        return os.environ["LAB_HOST_IP"]

    def note(self, server):
        """Remembers what could not be told from other people's things later."""


class ProcessSite(Site):
    name = "process"
    host = "127.0.0.1"

    def __init__(self, folder):
        super().__init__(folder)
        self._servers = set()

    def note(self, server):
        self._servers.add(server.process.pid)

    def kill(self, server, sandbox, dice):
        for process in server.descendants():
            if sandbox["location"] == f"pid {process.pid}":
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def strays(self, server, sandboxes):
        ids = {each["id"] for each in sandboxes or ()}
        for place in {each.path for each in own_cgroups().values()}:
            for pid in self._servers:
                is_live = sandboxes is not None and pid == server.process.pid
                for path in place.glob(f"hotplate-{pid}-*/{'*/' if is_live else ''}"):
                    if path.name not in ids:
                        yield "cgroups", str(path)
        for path in server.state.glob("sandboxes/**/slots/*"):
            if path.name not in ids:
                yield "folders", str(path)


class DockerSite(Site):
    name = "docker"

    def __init__(self, folder):
        super().__init__(folder)
        self.cable = Cable(os.environ["DOCKER_HOST"].removeprefix("unix://")).plug_in()
        self.variables = {"DOCKER_HOST": f"tcp://127.0.0.1:{self.cable.port}"}
        self._ours = None
        self._seen_containers, self._seen_volumes = set(), set()

    def __exit__(self, *_):
        super().__exit__()
        if self._ours:
            for name in self._containers():
                docker("rm", "--force", "--volumes", name, check=False)
            for name in self._volumes():
                docker("volume", "rm", name, check=False)

    def note(self, server):
        """An image's own volumes may have no label."""
        self._ours = f"--filter=label=hotplate.owner={owner_of(server)}"
        for name, volumes in self._containers().items():
            self._seen_containers.add(name)
            self._seen_volumes.update(volumes)

    def kill(self, server, sandbox, dice):
        how = dice.choice(
            [["kill"], ["kill"], ["stop", "--time=1"], ["rm", "--force", "--volumes"]]
        )
        docker(*how, container_of(sandbox), check=False)

    def strays(self, server, sandboxes):
        containers, wanted = self._containers(), set(map(container_of, sandboxes or ()))
        yield from (("containers", name) for name in containers.keys() - wanted)
        mounted = {volume for name in wanted for volume in containers.get(name, ())}
        yield from (("volumes", name) for name in self._volumes() - mounted)
        ids = docker("network", "ls", "--quiet", "--filter=label=hotplate.network").split()
        networks = json.loads(docker("network", "inspect", *ids)) if ids else []
        yield from self.stray_networks(networks, self._seen_containers - wanted)

    @staticmethod
    def stray_networks(networks, gone):
        """All servers share the networks, which stay. So look for doubles, and for our addresses."""
        kinds = Counter(each["Labels"]["hotplate.network"] for each in networks)
        yield from (("networks", f"a second {kind}") for kind in kinds if kinds[kind] > 1)
        for network in networks:
            for endpoint in network["Containers"].values():
                if endpoint["Name"] in gone:
                    yield "networks", f"the address of {endpoint['Name']}"

    def _volumes(self):
        unlabelled = self._seen_volumes.intersection(docker("volume", "ls", "--quiet").split())
        return unlabelled.union(docker("volume", "ls", "--quiet", self._ours).split())

    def _containers(self):
        listing = docker("ps", "--all", "--no-trunc", "--format={{.Names}},{{.Mounts}}", self._ours)
        return {name: volumes for name, *volumes in (row.split(",") for row in listing.split())}


class KubernetesSite(Site):
    name = "kubernetes"

    def __enter__(self):
        config = kubeconfig()
        cluster = config["clusters"][0]["cluster"]
        real = urlsplit(cluster["server"])
        self.cable = Cable((real.hostname, real.port)).plug_in()
        cluster["server"] = f"https://127.0.0.1:{self.cable.port}"
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        self.variables = {"KUBECONFIG": str(self.folder / "kubeconfig")}
        self.namespace = Namespace().__enter__()
        self.flags = (*self.namespace.flags, "--hold-for", "2s")
        return self

    def __exit__(self, *_):
        super().__exit__()
        (self.folder / "kubeconfig").unlink()
        self.namespace.__exit__()

    def kill(self, server, sandbox, dice):
        how = dice.choice([["--now"], ["--grace-period=0", "--force"], []])
        self.namespace.kubectl("delete", "pod", pod_of(sandbox), "--wait=false", *how, check=False)

    def strays(self, server, sandboxes):
        """What stays on purpose is the pool, and the empty Deployment of the dedicated function."""
        found = self.namespace.get("pods,deployments,services,horizontalpodautoscalers")
        room = Counter(Deployment=2, Service=1, HorizontalPodAutoscaler=1, Pod=1)
        for item in found:
            kind, metadata = item["kind"], item["metadata"]
            if kind != "Pod" or "hotplate.dev/pool" in metadata.get("labels", ()):
                room[kind] -= 1
                if room[kind] >= 0:
                    continue
            yield "pods", f"{kind} {metadata['name']}"


SITES = {site.name: site for site in (ProcessSite, DockerSite, KubernetesSite)}


def command_lines(processes):
    lines = Counter()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            lines[process.name() if is_running(process) else "a zombie"] += 1
    return lines
