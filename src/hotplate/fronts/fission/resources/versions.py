"""Versions and aliases. A version runs as the function `NAME:VERSION`, and an alias names some."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.schema import Key


def key_of(namespace: str, reference: schema.FunctionReference) -> Key:
    """What a reference by name stands for: a function, one of its versions, or an alias."""
    is_alias = reference.alias and not reference.version
    kind, tag = schema.Alias if is_alias else schema.Function, reference.version or reference.alias
    return Key(kind.kind, namespace, f"{reference.name}:{tag}" if tag else reference.name)


def tagged_key(resource: schema.Version | schema.Alias) -> Key:
    """The key by which callers know a version or an alias, which has its function's name too."""
    kind = schema.Alias if isinstance(resource, schema.Alias) else schema.Function
    metadata = resource.metadata
    return Key(kind.kind, metadata.namespace, f"{resource.spec.function_name}:{metadata.name}")


def as_function(live: schema.Function, version: schema.Version) -> schema.Function:
    """The function with the version's spec and generation, as Fission's router makes it."""
    name, spec = version.metadata.name, version.spec
    labels = live.metadata.labels | {schema.VERSION_LABEL: name}
    metadata = replace(live.metadata, generation=spec.function_generation, labels=labels)
    return schema.Function(metadata, version.problem, spec.snapshot, name, spec.package_digest)


def shares(alias: schema.Alias, versions: Iterable[schema.Version]) -> dict[str, int]:
    """The versions that an alias stands for, and their weights. Raises `ValueError`."""
    spec = alias.spec
    first = spec.version or alias.status.resolved_version or _newest(spec.package_digest, versions)
    if not first:
        raise ValueError("no version has its packageDigest")
    if spec.weight is None or spec.secondary_version == first:
        return {first: 100}
    if not spec.secondary_version or spec.weight > 100:
        raise ValueError("a weight needs a secondaryVersion, and is 100 at most")
    return {first: spec.weight, spec.secondary_version: 100 - spec.weight}


def has_changed(package: schema.Package, digest: str) -> bool:
    """Whether the package is known to hold something else than a version recorded."""
    deployment, source = package.spec.deployment, package.spec.source
    if not digest or digest in (_digest(deployment), _digest(source)):
        return False
    # Fission copies any Package but an image's for the version, and may build that copy again.
    return bool(deployment.oci or (_digest(deployment) and not source))


def is_verified(archive: schema.Archive, digest: str) -> bool:
    """Whether fetching the archive can give only what has the digest. A download is checked."""
    if archive.literal:
        archive = schema.Archive(archive.literal)  # whose checksum nothing looks at
    return not archive.upload and _digest(archive).lower() == digest.lower()


def _digest(archive: schema.Archive) -> str:
    if archive.oci:
        return archive.oci.digest
    own = archive.checksum.sum or (archive.literal and hashlib.sha256(archive.literal).hexdigest())
    return f"sha256:{own!s}" if own else ""


def _newest(digest: str, versions: Iterable[schema.Version]) -> str:
    matches = [each for each in versions if digest and each.spec.package_digest == digest]
    return max(matches, key=lambda each: each.spec.sequence).metadata.name if matches else ""
