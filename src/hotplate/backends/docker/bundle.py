"""Gets the portable bundle for the daemon's platform."""

import asyncio
from pathlib import Path

from hotplate.artifacts.archives import pack
from hotplate.artifacts.bundle import AGENT, Bundles
from hotplate.artifacts.trees import atomic_write
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.docker.volumes import Volumes

_MAKE = ["python3", "-I", "-S", "-B", "/agent/__main__.py", "bundling", "/tmp/bundle"]


async def make_in_a_container(
    api: DockerApi, volumes: Volumes, bundles: Bundles, image_id: str
) -> Path:
    """Makes the bundle from an image's Python, where this machine's would not run, as on macOS."""
    archive = await asyncio.to_thread(bundles.path_for, image_id)
    if archive.exists():
        return archive
    host = {"NetworkMode": "none", "CapDrop": ["ALL"], "LogConfig": {"Type": "none"}}
    agent = await asyncio.to_thread(pack, archive.with_suffix(".agent"), {"agent": str(AGENT)})
    async with volumes.helper(image_id, Entrypoint=_MAKE, HostConfig=host) as helper:
        with agent.open("rb") as file:
            agent.unlink()
            await api.upload(helper, "/", file)
        await api.call("POST", f"containers/{helper}/start")
        if (await api.call("POST", f"containers/{helper}/wait"))["StatusCode"]:
            raise DockerError(500, "cannot make the portable bundle from --python-image")
        async with api.stream("GET", f"containers/{helper}/archive", path="/tmp/bundle/.") as made:
            with atomic_write(archive) as file:
                async for piece in made.content.iter_any():
                    file.write(piece)
    return archive
