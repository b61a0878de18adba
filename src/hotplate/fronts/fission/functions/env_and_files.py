"""The variables and files that a function gets from its specs, its Secrets and its ConfigMaps."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.resource_cache import Lookup, Missing, Unusable
from hotplate.fronts.fission.resources.schema import ConfigMap, Reference, Secret

SECRETS, CONFIGS = "/secrets", "/configs"

_RESERVED = re.compile(
    r"FISSION_.*|RESOURCE_VERSION_COUNT|LD_PRELOAD|NODE_OPTIONS|PYTHONPATH|(?i:(HTTPS?|NO)_PROXY)"
)
_FILE_NAME = re.compile(r"(?!\.\.?$)[\w.-]+", re.ASCII)
_EXPANSION = re.compile(r"\$\$|\$\(([^)]+)\)")

Holder = type[Secret] | type[ConfigMap]


@dataclass(slots=True)
class EnvAndFiles:
    """Collects variables and files, of which later ones win. Its methods raise `Unusable`."""

    lookup: Lookup
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    files: dict[str, bytes] = field(default_factory=dict)
    secret_files: dict[str, bytes] = field(default_factory=dict, repr=False)

    def add_listed(self, spec: schema.FunctionSpec) -> None:
        for kind, references in ((Secret, spec.secrets), (ConfigMap, spec.configmaps)):
            for each in references:
                if spec.executor == schema.CONTAINER:
                    self._add_all(kind, each, "")
                if spec.executor != schema.CONTAINER or each.mount_path:
                    self._add_files(kind, each)

    def add_own_variables(self, spec: schema.FunctionSpec) -> None:
        if spec.executor == schema.POOLMGR and (spec.env or spec.env_from):
            raise Unusable("env and envFrom are for newdeploy and container functions")
        if reserved := [each.name for each in spec.env if _RESERVED.fullmatch(each.name)]:
            raise Unusable(f"the variable {reserved[0]} is not for a function to set")
        own = EnvAndFiles(self.lookup)
        own.add_variables(spec.env, spec.env_from)
        for name, value in (own.env | own.secrets).items():
            if not _RESERVED.fullmatch(name):
                self._set(name, value, is_secret=name in own.secrets)

    def add_variables(
        self, variables: Iterable[schema.Variable], groups: Iterable[schema.VariablesFrom]
    ) -> None:
        for group in groups:
            if group.secret_ref:
                self._add_all(Secret, group.secret_ref, group.prefix)
            if group.config_map_ref:
                self._add_all(ConfigMap, group.config_map_ref, group.prefix)
        for each in variables:
            if each.value_from is None:
                is_secret = any(name in self.secrets for name in _EXPANSION.findall(each.value))
                value = expand(each.value, self.env | self.secrets)
                self._set(each.name, value, is_secret=is_secret)
            elif each.value_from.secret_key_ref:
                self._add_one(Secret, each.value_from.secret_key_ref, each.name)
            elif each.value_from.config_map_key_ref:
                self._add_one(ConfigMap, each.value_from.config_map_key_ref, each.name)

    def _add_files(self, kind: Holder, reference: Reference) -> None:
        usual = f"{self.lookup.owner.namespace}/{reference.name}"
        place = PurePosixPath(reference.mount_path or usual)
        if place.is_absolute() or ".." in place.parts:
            raise Unusable(f"the mountPath {place} must be relative, and have no ..")
        root, files = (SECRETS, self.secret_files) if kind is Secret else (CONFIGS, self.files)
        for key, content in self._contents(kind, reference).items():
            if not _FILE_NAME.fullmatch(key):
                raise Unusable(f"the key {key!r} of {reference.name} cannot name a file")
            files[f"{root}/{place / key}"] = content

    def _add_all(self, kind: Holder, reference: Reference, prefix: str) -> None:
        for key, content in self._contents(kind, reference).items():
            # Kubernetes leaves a ConfigMap's binary keys out, so its users expect no error.
            if kind is Secret or _is_text(content):
                self._set_from(kind, reference, key, prefix + key, content)

    def _add_one(self, kind: Holder, reference: Reference, name: str) -> None:
        content = self._contents(kind, reference).get(reference.key)
        if content is not None:
            self._set_from(kind, reference, reference.key, name, content)
        elif not reference.optional:
            raise Unusable(f"the {kind.kind} {reference.name} has no key {reference.key}")

    def _set_from(self, kind: Holder, source: Reference, key: str, name: str, data: bytes) -> None:
        if not _is_text(data):
            raise Unusable(
                f"the key {key} of the {kind.kind} {source.name} is not text, so a variable "
                "cannot hold it; encode it, or read it from a file"
            )
        self._set(name, data.decode(), is_secret=kind is Secret)

    def _set(self, name: str, value: str, *, is_secret: bool) -> None:
        if not name or "=" in name or "\0" in name + value:
            raise Unusable(f"{name!r} cannot be a variable, by its name or its value")
        (self.env if is_secret else self.secrets).pop(name, None)
        (self.secrets if is_secret else self.env)[name] = value

    def _contents(self, kind: Holder, reference: Reference) -> dict[str, bytes]:
        try:
            if kind is Secret:
                return self.lookup.find(Secret, reference.name, reference.namespace).contents()
            return self.lookup.find(ConfigMap, reference.name, reference.namespace).contents()
        except Missing:
            if reference.optional:
                return {}
            raise


def _is_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content


def expand(text: str, variables: dict[str, str]) -> str:
    """Replaces each `$(NAME)` in `text`, as Kubernetes does."""
    return _EXPANSION.sub(lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)
