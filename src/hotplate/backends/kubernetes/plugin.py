"""The entry point of `--backend kubernetes`."""

import hashlib

from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.kubernetes.backend import KubernetesBackend
from hotplate.backends.kubernetes.preflight import examine
from hotplate.backends.kubernetes.settings import KubernetesSettings, read_pod_template
from hotplate.backends.plugin import BackendPlugin, Folders, archives, image_catalog
from hotplate.model.errors import SetupError
from hotplate.settings import RunSettings


def _create(settings: RunSettings, folders: Folders) -> KubernetesBackend:
    if settings.needs_agent and not settings.agent_image:
        raise SetupError("pods get their agent from hotplate's image; name it with --agent-image")
    own = KubernetesSettings(
        agent_image=settings.agent_image,
        images=DefaultImages(settings.python_image, settings.node_image),
        variables=settings.variables,
        namespace=settings.namespace,
        installation=settings.installation,
        pod_template=read_pod_template(settings.pod_template) if settings.pod_template else {},
        pod_services=settings.pod_services,
        hold_for=settings.hold_for,
        server=""
        if folders.is_single_run
        else hashlib.sha256(folders.state.own_key()).hexdigest()[:8],
        leaves_pods=settings.leaves_pods and not folders.is_single_run,
        limits=settings.limits,
        wait_for_node=settings.wait_for_node,
    )
    catalog = image_catalog(settings, folders.caches)
    return KubernetesBackend(own, archives(settings, folders), catalog)


plugin = BackendPlugin(_create, runs_images=True, is_cluster=True, preflight=examine)
