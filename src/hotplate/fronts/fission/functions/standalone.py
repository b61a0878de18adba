"""In a cluster, newdeploy and container functions serve and scale without a server."""

import base64
import json
from dataclasses import asdict, replace

from hotplate.fronts.fission.packages import archives, fetcher, pod_fetcher
from hotplate.fronts.fission.packages.fetcher import FetchedPackage, FetchRequest
from hotplate.fronts.fission.packages.pod_fetcher import PodFetch
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.settings import FissionSettings
from hotplate.model.function import Environment, Standalone


def of(
    spec: schema.FunctionSpec,
    package: FetchedPackage | FetchRequest | None,
    environment: Environment,
    settings: FissionSettings,
) -> Standalone | None:
    """Raises `Unusable` for a package that no pod could fetch."""
    if isinstance(package, FetchRequest):
        try:
            fetch = _pod_fetch(package, environment, settings)
        except ValueError as error:
            raise package.refusal(error) from None
        command = ("python3", "-m", pod_fetcher.__name__)
        return Standalone(command, json.dumps(asdict(fetch)).encode())
    return Standalone() if is_standalone(spec, settings) else None


def is_standalone(spec: schema.FunctionSpec, settings: FissionSettings) -> bool:
    """A folder's functions keep a Deployment for each revision, whose names are released."""
    return settings.in_a_cluster and settings.is_live and spec.executor != schema.POOLMGR


def _pod_fetch(request: FetchRequest, into: Environment, settings: FissionSettings) -> PodFetch:
    archive, limits = request.archive, settings.limits
    fetch = PodFetch(
        request.package,
        f"{into.code_at}/{request.name}",
        request.keep_archive,
        {key: getattr(limits, key) for key in ("archive_size", "source_size", "source_files")},
        stamp=request.stamp,
    )
    if archive.oci:
        return replace(
            fetch,
            image=str(fetcher.image_of(archive.oci)),
            sub_path=archive.oci.sub_path,
            registry_logins=[asdict(each) for each in request.logins],
            authorities=settings.registry_authorities,
            insecure_registries=list(settings.insecure_registries),
        )
    if archive.literal:
        return replace(fetch, literal=base64.b64encode(archive.literal).decode())
    url = fetcher.address_of(archive)
    key = settings.storage_key.hex() if url.path.startswith(archives.STORAGE_PATH) else ""
    login = f"{url.user or ''}:{url.password or ''}" if url.user or url.password else ""
    fetch = replace(fetch, url=str(url.with_user(None)), key=key, login=login)
    return replace(fetch, sha256=archive.checksum.sum)
