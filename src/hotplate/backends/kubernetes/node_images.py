"""Learns an image's entrypoint from a node, where only nodes may pull the image.

Kubernetes has no API for that, so two pods find it out, and neither runs the image's code. The
first has a variable too long for any program to be started with, and the runtime's error names the
program. The second has `agent/command_probe.py` mounted in that program's place.
"""

import json
import posixpath
import re

from hotplate.backends.containers import layout
from hotplate.backends.kubernetes import manifests, probe_pods
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.clients.kubernetes.api import Object
from hotplate.model.errors import CallError, Reason
from hotplate.model.image import Image

# Kubernetes expands these to over 2 MiB, which is Linux's limit with its largest pages.
_TOO_LONG = [{"name": "PART", "value": "x" * 4096}, {"name": "WHOLE", "value": "$(PART)" * 513}]
_REFUSAL = re.compile(r"exec (?:container process )?`?(.+?)`?: argument list too long", re.I)
_UNKNOWN = "its runtime did not tell the image's entrypoint, so give the function a `command`"
_FOR_THE_BUNDLE = {
    "LD_LIBRARY_PATH": f"{layout.BUNDLE}/lib",
    **dict.fromkeys(("LD_PRELOAD", "LD_AUDIT", "PYTHONHOME", "PYTHONPATH"), ""),
}


async def describe(cluster: Cluster, image: str) -> Image:
    """The image's entrypoint and arguments. Its user stays unknown. Raises `CallError`."""
    refused = probe_pods.container("image", image, env=_TOO_LONG)
    [end] = await probe_pods.run(cluster, {"spec": {"containers": [refused]}})
    if not (found := _REFUSAL.search(said := end.get("message", ""))):
        raise CallError(Reason.START_FAILED, f"{_UNKNOWN}: {said[-300:]}")
    ends = await probe_pods.run(cluster, _reporting(cluster, image, found[1]))
    try:
        plain, with_argument = (tuple(map(str, json.loads(each["message"]))) for each in ends)
    except (ValueError, TypeError, KeyError):
        raise CallError(Reason.START_FAILED, _UNKNOWN) from None
    entrypoint = with_argument[:-1]
    return Image("", entrypoint, plain[len(entrypoint) :])


def _reporting(cluster: Cluster, image: str, program: str) -> Object:
    """Arguments replace the image's own and keep its entrypoint, which tells the two apart."""
    bundle = {"name": "bundle", "mountPath": layout.BUNDLE}
    place = posixpath.normpath(posixpath.join("/", program))
    shared = {
        "workingDir": "/",
        "env": [{"name": name, "value": value} for name, value in _FOR_THE_BUNDLE.items()],
        "volumeMounts": [
            bundle,
            bundle | {"mountPath": place, "subPath": "agent/command_probe.py"},
        ],
    }
    install = layout.agent_command("hosted.install", manifests.BUNDLE_IN_IMAGE)
    agent = probe_pods.container(
        "agent",
        cluster.settings.agent_image,
        command=[*install, layout.BUNDLE, "/dev/null", ""],  # with no key, since no agent will run
        volumeMounts=[bundle],
    )
    containers = [
        probe_pods.container("plain", image, **shared),
        probe_pods.container("with-argument", image, args=[program], **shared),
    ]
    volumes = [{"name": "bundle", "emptyDir": {}}]
    return {"spec": {"initContainers": [agent], "containers": containers, "volumes": volumes}}
