"""Every pod of the installation: which we use, which are offered to the scheduler, and which go."""

import asyncio
import contextlib
import itertools
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator

from hotplate.aio.tasks import finish
from hotplate.backends.kubernetes import manifests, names, standalone, status
from hotplate.backends.kubernetes.cluster import UNKNOWN_IMAGE, Cluster
from hotplate.backends.kubernetes.instance import PodGone, PodInstance
from hotplate.backends.kubernetes.policies import Policies
from hotplate.backends.kubernetes.reaper import PodReaper
from hotplate.clients.kubernetes.api import PODS, ApiError, Object, allowing
from hotplate.clients.kubernetes.watch import Watch
from hotplate.model.function import Function, Strategy, Template
from hotplate.model.pods import legal

_MAX_DELETIONS = 3
_MAX_STEMS = 4096


class PodRegistry:
    def __init__(self, cluster: Cluster) -> None:
        self.watch = Watch(cluster.api, PODS, cluster.selector, self._changed)
        self.groups: dict[str, Template | Function] = {}
        """The Deployments whose pods are wanted, by name."""
        self.reaper = PodReaper(cluster, self.watch.items)
        self.policies = Policies(cluster, self.watch.items, self.groups)
        self._cluster, self._api, self._leases = cluster, cluster.api, cluster.leases
        self._functions: dict[str, Function] | None = None
        self._instances: dict[str, PodInstance] = {}
        self._by_owner: dict[str, dict[str, None]] = defaultdict(dict)
        """The names of interchangeable pods, by their Deployment or their revision's key."""
        self._quarantined: dict[str, bool] = {}
        """The names of pods that have failed, and whether each one's container was running."""
        self._first_unused: dict[str, int] = {}
        """By the stem of pods' names, the number after the highest that was seen to be deleted."""
        self._pods_changed = asyncio.Event()
        self._ids = (f"{secrets.token_hex(2)}-{number}" for number in itertools.count(1))

    def set_functions(self, functions: Collection[Function]) -> None:
        """Offers these functions' pods. The first call adopts all that run, as if just used."""
        is_first = self._functions is None
        self._functions = {names.revision_key(each): each for each in functions}
        for pod in list(self.watch.items.values()):
            self._consider(pod, adopt=is_first)

    def stop_offering(self) -> None:
        self._functions = None
        self.groups.clear()

    def offer_group(self, name: str) -> None:
        for pod in self.members(name):
            self._consider(pod)

    async def retry_group(self, name: str) -> None:
        """Replaces a Deployment's failed pods, and offers again those that never ran."""
        for pod in self.members(name):
            if self._quarantined.get(names.name_of(pod)):
                with allowing(409):
                    await self._api.delete(PODS, pod, if_unchanged=False)
            else:
                self._quarantined.pop(names.name_of(pod), None)
                self._consider(pod)

    def members(self, owner: str) -> list[Object]:
        pods = (self.watch.items[name] for name in self._by_owner.get(owner, ()))
        return [pod for pod in pods if not names.is_leaving(pod)]

    async def until_ready(self, owner: str) -> None:
        """Waits for Kubernetes to take one of the Deployment's pods as ready."""
        while not self.has_ready(owner):
            self._pods_changed.clear()
            await self._pods_changed.wait()

    def has_ready(self, owner: str) -> bool:
        return any(map(status.is_ready, self.members(owner)))

    async def start(
        self, sandbox_id: str, template: Template, function: Function | None
    ) -> PodInstance:
        """Makes a pod, or joins one that another server has made for the same function."""
        for attempt in itertools.count():
            while (name := self._free_name(function)) is None:
                self._pods_changed.clear()
                await self._pods_changed.wait()
            instance = self._track(sandbox_id, name, function or template)
            instance.is_leased = True
            try:
                await self._make_or_join(instance, template, function)
                await instance.wait_ready()
            except PodGone:
                await instance.release()
                await self._cluster.installation.verify(self._api)
                if attempt >= _MAX_DELETIONS:
                    raise
            except asyncio.CancelledError:
                await instance.release()
                raise
            except BaseException:
                await instance.stop()
                raise
            else:
                break
        return instance

    def _track(self, sandbox_id: str, name: str, workload: Template | Function) -> PodInstance:
        instance = PodInstance(sandbox_id, name, workload, self._cluster, self._untrack)
        self._instances[name] = instance
        return instance

    def _untrack(self, instance: PodInstance) -> None:
        del self._instances[instance.name]
        self._pods_changed.set()
        if not instance.is_bound or (pod := self.watch.items.get(instance.name)) is None:
            return
        if instance.is_broken and names.is_same(pod, instance.pod):
            self._quarantined[instance.name] = status.is_running(pod) or instance.was_reached
        elif instance.is_taken and names.label(pod, names.POOL):
            self.reaper.remove_if_left_in_pool(instance.name)
        elif instance.was_generic and not names.label(pod, names.POOL):
            # Once the scheduler has heard that it is no longer in the pool.
            asyncio.get_running_loop().call_soon(self._consider, pod)

    async def resync(self) -> None:
        """Renews our leases, and deletes pods that have no lease or have failed."""
        if self._functions is None:
            return
        self._keep_minimums()
        await asyncio.gather(
            *(each.renew() for each in self._instances.values() if each.is_bound and each.is_leased)
        )
        for name, pod in list(self.watch.items.items()) if not self.watch.problem else ():
            is_member = names.deployment_of(pod)
            is_ours = name in self._instances and self._instances[name].is_leased
            has_lapsed = not (is_member or is_ours or self._leases.is_held(pod))
            if (has_lapsed or self._quarantined.get(name)) and not names.is_leaving(pod):
                with contextlib.suppress(ApiError):
                    await self._api.delete(PODS, pod, if_unchanged=True)

    def _keep_minimums(self) -> None:
        """Leases each function's minimum of pods, which a server that has gone may have left."""
        for owner, function in (self._functions or {}).items():
            if kept := max(function.scaling.min_instances, function.scaling.keep_instances):
                members = self._by_owner.get(owner, ())
                ours = [self._instances[name] for name in members if name in self._instances]
                ours.sort(key=lambda each: (not each.is_leased, each.name))
                for instance in ours[:kept]:
                    instance.is_leased = True

    def _free_name(self, function: Function | None) -> str | None:
        """A name for a pod to start or join. All servers pick alike, so a maximum is exact."""
        if function is None:
            return f"{legal(self._cluster.settings.installation)}-{secrets.token_hex(5)}"
        stem = manifests.function_name(self._cluster, function)
        if not _is_shared(function):
            return f"{stem}-x{secrets.token_hex(2)}"
        running = map(names.name_of, self._oldest_first(function, leased_only=False))
        unretired = (
            name
            for name in self._numbered_names(stem, function)
            if not names.label(self.watch.items.get(name), names.RETIRED)
        )
        numbered = itertools.islice(unretired, function.scaling.max_instances)
        for name in itertools.chain(running, numbered):
            is_leaving = (pod := self.watch.items.get(name)) and names.is_leaving(pod)
            if not (is_leaving or name in self._instances or name in self._quarantined):
                return name
        return None

    def _numbered_names(self, stem: str, function: Function) -> Iterator[str]:
        """The names that the function's pods may have, best first."""
        if not manifests.options_in(function.own_options).fresh_names:
            return (f"{stem}-{number}" for number in itertools.count())
        # Those that exist come first, since a server that started later has seen fewer deletions.
        existing = sorted(self._by_owner.get(names.revision_key(function), ()))
        unused = (f"{stem}-{number}" for number in itertools.count(self._first_unused.get(stem, 0)))
        return itertools.chain(existing, (name for name in unused if name not in existing))

    def _note_deletion(self, name: str) -> None:
        stem, _, number = name.rpartition("-")
        if number.isdecimal():
            self._first_unused[stem] = max(self._first_unused.pop(stem, 0), int(number) + 1)
            if len(self._first_unused) > _MAX_STEMS:
                del self._first_unused[next(iter(self._first_unused))]

    async def _make_or_join(
        self, instance: PodInstance, template: Template, function: Function | None
    ) -> None:
        if instance.name not in self.watch.items:
            await self.watch.ready()
            if function is None:
                image = await self._cluster.image(template.environment)
            elif manifests.options_in(function.own_options).port:
                image = UNKNOWN_IMAGE  # it has no agent to tell of its image
            else:
                image = await self._cluster.image_for(function)
            payload = None
            if function and function.standalone:
                payload = standalone.Payload(
                    instance.name, function, image, self._cluster.settings.limits
                )
            spec = manifests.pod_template(self._cluster, template, image, function, payload)
            spec = await self.policies.confine(spec, template.network)
            wanted = manifests.bare_pod(self._cluster, instance.name, spec)
            # A request that was abandoned could still take effect, after the clearing up.
            await finish(self._create(instance, wanted))
            if payload and instance.is_bound:
                owner = manifests.reference_to(instance.pod, manifests.POD)
                await payload.store(self._cluster, owner)
        if not instance.is_bound:
            pod = self.watch.items.get(instance.name) or await self._api.get(PODS, instance.name)
            if pod is None:
                raise PodGone(instance.name)
            self._bind(instance, pod)
            await instance.renew()

    async def _create(self, instance: PodInstance, pod: Object) -> None:
        with allowing(409):
            self._bind(instance, await self._api.create(PODS, pod))

    def _bind(self, instance: PodInstance, pod: Object) -> None:
        """Gives the instance its pod: the watch's copy if it has one, or else the API's reply."""
        seen = self.watch.items.get(instance.name)
        instance.bind(seen if seen and names.is_same(seen, pod) else pod)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        pod = new or old
        assert pod is not None
        name = names.name_of(pod)
        self.reaper.changed(name)
        if new is None:
            self._note_deletion(name)
        if old and (owner := _owner_of(old)):
            self._by_owner[owner].pop(name)
            if not self._by_owner[owner]:
                del self._by_owner[owner]
        if new and (owner := _owner_of(new)):
            self._by_owner[owner][name] = None
        # Its node has got further with it, so it is worth another try.
        if new is None or (self._quarantined.get(name) is False and status.is_running(new)):
            self._quarantined.pop(name, None)
        instance = self._instances.get(name)
        if instance and instance.is_bound and names.is_same(instance.pod, pod):
            instance.changed(new)
        self._pods_changed.set()
        if new:
            self._consider(new)

    def _consider(self, pod: Object, *, adopt: bool = False) -> None:
        if group := names.deployment_of(pod):
            workload = self.groups.get(group)
            # While a Deployment rolls, it has pods of other revisions.
            key = names.revision_key(workload) if isinstance(workload, Function) else None
            if workload and key in (None, names.label(pod, names.REVISION_KEY)):
                self._offer(pod, workload, adopt=adopt)
            return
        function = (self._functions or {}).get(names.label(pod, names.REVISION_KEY) or "")
        if not function or not _is_shared(function):
            return
        # Servers that have each taken pods from a pool agree on which to keep: the oldest.
        pods = self._oldest_first(function, leased_only=not adopt)
        most = function.scaling.max_instances
        for surplus in pods[most:]:
            if instance := self._instances.get(names.name_of(surplus)):
                instance.drain()
        for each in pods[:most]:
            is_new = each is pod or len(pods) > most
            if is_new and (adopt or self._leases.held_by_others(each)):
                self._offer(each, function, adopt=adopt)

    def _oldest_first(self, function: Function, *, leased_only: bool) -> list[Object]:
        members = self.members(names.revision_key(function))
        pods = [each for each in members if not leased_only or self._leases.is_held(each)]
        pods.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], names.name_of(pod)))
        return pods

    def _offer(self, pod: Object, workload: Template | Function, *, adopt: bool) -> None:
        name = names.name_of(pod)
        if name in self._instances or name in self._quarantined or names.is_leaving(pod):
            return
        if self.reaper.is_taken(name):
            return
        instance = self._track(next(self._ids), name, workload)
        instance.bind(pod)
        if adopt and isinstance(workload, Function):
            instance.take_lease()
        self._cluster.listener.found(instance, workload, ready=False)


def _owner_of(pod: Object) -> str | None:
    return names.deployment_of(pod) or names.label(pod, names.REVISION_KEY)


def _is_shared(function: Function) -> bool:
    """Whether servers use each other's bare pods of the function.

    Calls in a sandbox's lifetime can be counted only if one server makes them all.
    """
    if function.scaling.strategy is Strategy.DEDICATED or function.scaling.max_calls is not None:
        return False
    return not manifests.options_in(function.own_options).exclusive
