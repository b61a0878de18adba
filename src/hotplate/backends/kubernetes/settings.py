"""The settings of the Kubernetes backend."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

import msgspec

from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.clients.kubernetes.api import Object
from hotplate.documents.yaml_loader import YamlOptions, read_yaml
from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits


@dataclass(frozen=True, slots=True)
class KubernetesSettings:
    agent_image: str | None
    """The image with the portable bundle. Only pods with their own server can do without."""
    images: DefaultImages
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    namespace: str | None = None
    installation: str = "hotplate"
    """The name that makes servers replicas of each other, if they share it."""
    pod_template: Object = field(default_factory=dict)
    pod_services: bool = False
    hold_for: float = 90.0
    """Seconds that a lease on a pod or a Deployment lasts. It is renewed three times in that."""
    server: str = ""
    """The server's id, the same across restarts with one state folder. A single run has none."""
    leaves_pods: bool = True
    """Whether pods are left running for the next server when this one stops."""
    limits: Limits = field(default_factory=Limits)
    wait_for_node: float = 3.0
    """Seconds that a pod may be unschedulable before its start fails."""


def read_pod_template(file: Path) -> Object:
    """Reads a Pod, a PodTemplate, or just `metadata` and `spec`. Raises `SetupError`."""
    try:
        document, *more = [node.value for node in read_yaml(file, YamlOptions())] or [None]
        if more:
            raise ValueError("it has more than one document")
        document = json.loads(json.dumps(document or {}, default=attrgetter("value")))
        document = document.get("template", document)
        msgspec.convert(document, _Template)
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    except (SetupError, ValueError, AttributeError) as error:
        raise SetupError(f"{file} is not a pod template: {error}") from None
    metadata = document.get("metadata") or {}
    kept = {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}
    return {"metadata": kept, "spec": document.get("spec") or {}}


class _Metadata(msgspec.Struct):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _TemplateContainer(msgspec.Struct):
    name: str
    env: list[Object] = []
    volumeMounts: list[Object] = []


class _Spec(msgspec.Struct):
    containers: list[_TemplateContainer] = []
    initContainers: list[_TemplateContainer] = []
    volumes: list[Object] = []


class _Template(msgspec.Struct, forbid_unknown_fields=True):
    """The parts of a template that must be right for overlaying. The API server checks the rest."""

    apiVersion: str = ""
    kind: str = ""
    metadata: _Metadata | None = None
    spec: _Spec | None = None
