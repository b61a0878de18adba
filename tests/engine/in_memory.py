"""A backend that owns groups as Kubernetes does, with no cluster, and a runtime to match."""

import asyncio
import itertools

from hotplate.engine.backend import Abilities, ClaimLost, Exit, LoadSpec
from hotplate.model.function import Template


class Cluster:
    """What several servers see in common, and what outlives them."""

    def __init__(self):
        self.pods = {}
        self.sizes = {}
        self.backends = []
        self.numbers = itertools.count(1)
        self.failure = None

    def members(self, group):
        return [pod for pod in self.pods.values() if pod.group == _key(group)]

    def add(self, holds, group=None, name=None):
        pod = Pod(name or f"pod-{next(self.numbers)}", holds, group and _key(group))
        self.pods[pod.name] = pod
        if group:
            for backend in self.backends:
                backend.report(pod)
        return pod

    def remove(self, pod):
        self.pods.pop(pod.name, None)
        for listener in pod.listeners:
            listener.exited()

    def reconcile(self, group):
        size, members = self.sizes.get(_key(group), 0), self.members(group)
        for _ in range(size - len(members)):
            self.add(group, group)
        for pod in members[size:] if isinstance(group, Template) or not size else ():
            self.remove(pod)


def _key(group):
    return group if isinstance(group, Template) else (group.name, group.revision)


class Pod:
    def __init__(self, name, holds, group):
        self.name, self.holds, self.group = name, holds, group
        self.listeners = []
        self.loads = 0


class PodInstance:
    def __init__(self, cluster, pod):
        self.cluster, self.pod = cluster, pod
        self.id = self.location = pod.name

    output_delay = 0.0

    def watch(self, listener):
        self.listener = listener
        self.pod.listeners.append(listener)

    async def claim(self, function):
        pod, pool = self.pod, self.pod.group
        if not isinstance(pod.holds, Template):
            raise ClaimLost
        pod.holds, pod.group = function, None
        if pool:
            asyncio.get_running_loop().call_soon(self.cluster.reconcile, pool)
        return LoadSpec("/code")

    def flush_output(self):
        pass

    def ran_out_of_memory(self):
        return False

    async def detach(self):
        self.pod.listeners.remove(self.listener)

    async def stop(self):
        self.cluster.remove(self.pod)
        return Exit(0)


class InMemoryBackend:
    name = "in-memory"
    abilities = Abilities(own_groups=True, detach=True)

    def __init__(self, cluster):
        self.cluster = cluster
        self.scaled = []

    async def open(self, listener):
        self.listener = listener
        self.cluster.backends.append(self)

    async def prepare(self, environments, functions):
        for pod in list(self.cluster.pods.values()):
            self.report(pod)

    def report(self, pod):
        self.listener.found(PodInstance(self.cluster, pod), pod.holds)

    async def start(self, sandbox_id, template, function=None):
        return PodInstance(self.cluster, self.cluster.add(template, name=sandbox_id))

    def scale(self, group, size):
        self.scaled.append(size)
        later = asyncio.get_running_loop().call_soon
        if self.cluster.failure and size:
            later(self.listener.scale_failed, group.name, self.cluster.failure)
        else:
            self.cluster.sizes[_key(group)] = size
            later(self.cluster.reconcile, group)

    async def close(self):
        self.cluster.backends.remove(self)


class NamingRuntime:
    """Answers each call with the name of its pod, or holds it if its body is `hold`."""

    def __init__(self):
        self.held = []

    async def attach(self, instance, listener):
        return _Session(instance.pod, self.held)


class _Session:
    def __init__(self, pod, held):
        self._pod, self._held = pod, held

    async def load(self, function, provision):
        self._pod.loads += 1
        return self

    def send(self, exchange):
        if exchange.invocation.body == b"hold":
            self._held.append(exchange)
        else:
            exchange.reply(200, (), self._pod.name.encode())

    def cancel(self, exchange):
        pass

    async def close(self, *, read_to_end):
        pass
