"""Images made on the spot, and pushed to a registry."""

import base64
import functools
import hashlib
import io
import json
import os
import platform
import shutil
import tarfile
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from hotplate.model.image import Platform
from tests.support.docker import docker
from tests.support.files import locked
from tests.support.services import PYTHON_IMAGE, REGISTRY

HERE = Platform.of_machine(platform.machine())
OCI = "application/vnd.oci.image"

_MANIFESTS = f"{OCI}.manifest.v1+json, {OCI}.index.v1+json, application/vnd.docker.distribution.manifest.v2+json"


def busybox():
    """Linked statically. Its file's name decides which program it is."""
    return Path("/bin/busybox").read_bytes()


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@functools.cache
def server_image(name, script):
    """It runs that Python script. Its tag changes with the script, so no node has a stale one."""
    repository, tag = Repository(name), digest_of(script.read_bytes())[7:19]
    image = f"{repository.name}:{tag}"
    with _turn(), tempfile.TemporaryDirectory() as folder:
        if repository.digest_at(f"manifests/{tag}"):
            return image
        shutil.copy(script, f"{folder}/server.py")
        steps = f'FROM {PYTHON_IMAGE}\nWORKDIR /app\nCOPY server.py .\nCMD ["python3", "server.py"]'
        Path(folder, "Dockerfile").write_text(steps)
        docker("build", "--tag", image, folder)
        docker("push", image)
    return image


def _turn():
    """The registry fails a push or a pull of what another test process is just writing again."""
    return locked(__file__)


class Repository:
    def __init__(self, name, *, private=False):
        self.host = os.environ["LAB_AUTH_REGISTRY"] if private else REGISTRY
        self.name = f"{self.host}/tests/{name}"
        self._url = f"http://{self.host}/v2/tests/{name}"
        login = f"{os.environ['LAB_REGISTRY_USER']}:{os.environ['LAB_REGISTRY_PASSWORD']}"
        self.auth = base64.b64encode(login.encode()).decode()

    def push(self, tag, files, architecture=HERE.architecture, base=None, **process):
        """From scratch, or on an image of the same registry. Returns the manifest's descriptor."""
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content), 0o755
                archive.addfile(entry, io.BytesIO(content))
        layer = self._blob(buffer.getvalue(), "layer.v1.tar")
        system = {"os": "linux", "architecture": architecture}
        layers, diff_ids = self._mount(base) if base else ([], [])
        config = system | {
            "config": process,
            "rootfs": {"type": "layers", "diff_ids": [*diff_ids, layer["digest"]]},
        }
        parts = {
            "config": self._blob(json.dumps(config).encode(), "config.v1+json"),
            "layers": [*layers, layer],
        }
        return self._manifest(tag, "manifest", parts) | {"platform": system}

    def push_index(self, tag, manifests):
        return self._manifest(tag, "index", {"manifests": manifests})

    def digest_at(self, path):
        try:
            return self._send("HEAD", f"{self._url}/{path}", None)["Docker-Content-Digest"]
        except urllib.error.HTTPError as error:
            error.close()
            if error.code != 404:
                raise
            return None

    def _mount(self, image):
        """Brings an image's layers into this repository, and returns them and their diff ids."""
        name, tag = image.removeprefix(f"{self.host}/").split(":")

        def read(path):
            url = f"http://{self.host}/v2/{name}/{path}"
            request = urllib.request.Request(url, headers={"Accept": _MANIFESTS})
            with urllib.request.urlopen(request) as answer:
                return json.load(answer)

        manifest = read(f"manifests/{tag}")
        with _turn():
            for each in manifest["layers"]:
                each["mediaType"] = f"{OCI}.layer.v1.tar+gzip"
                if not self.digest_at(f"blobs/{each['digest']}"):
                    query = f"mount={each['digest']}&from={name}"
                    self._send("POST", f"{self._url}/blobs/uploads/?{query}", b"")
        config = read(f"blobs/{manifest['config']['digest']}")
        return manifest["layers"], config["rootfs"]["diff_ids"]

    def _manifest(self, tag, kind, parts):
        media_type = f"{OCI}.{kind}.v1+json"
        data = json.dumps({"schemaVersion": 2, "mediaType": media_type, **parts}).encode()
        with _turn():
            if self.digest_at(f"manifests/{tag}") != digest_of(data):
                self._send("PUT", f"{self._url}/manifests/{tag}", data, media_type)
        return {"mediaType": media_type, "size": len(data), "digest": digest_of(data)}

    def _blob(self, data, kind):
        with _turn():
            if not self.digest_at(f"blobs/{digest_of(data)}"):
                upload = self._send("POST", f"{self._url}/blobs/uploads/", b"")["Location"]
                self._send("PUT", f"{upload}&digest={digest_of(data)}", data)
        return {"mediaType": f"{OCI}.{kind}", "size": len(data), "digest": digest_of(data)}

    def _send(self, method, url, data, media_type="application/octet-stream"):
        headers = {"Content-Type": media_type, "Authorization": f"Basic {self.auth}"}
        headers["Accept"] = _MANIFESTS
        with urllib.request.urlopen(
            urllib.request.Request(url, data, headers, method=method)
        ) as answer:
            return answer.headers
