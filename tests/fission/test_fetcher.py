import asyncio
import hashlib
import io
import os
import stat
import zipfile
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hotplate.artifacts.snapshots import Snapshots
from hotplate.fronts.fission.packages import pod_fetcher
from hotplate.fronts.fission.packages.fetcher import Fetcher, FetchRequest
from hotplate.fronts.fission.packages.package_cache import PackageCache
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.resources.schema import Archive, Checksum
from hotplate.fronts.fission.signing import Signer
from hotplate.model.errors import CallError
from hotplate.model.limits import Limits
from tests.support.fission import signed, zipped
from tests.support.waiting import soon

LIMITS = Limits(archive_size=10_000, source_size=100_000, source_files=10)


def fetch_request(keep=False, **archive):
    return FetchRequest("p", Archive(**archive), "", "deployarchive", keep, None, ())


def one_member(name, mode, content=b"x"):
    buffer, member = io.BytesIO(), zipfile.ZipInfo(name)
    member.external_attr = mode << 16
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@pytest.fixture
async def fetcher(tmp_path):
    fetcher = Fetcher(
        tmp_path / "scratch", Snapshots(tmp_path / "code"), Signer((b"master",)), LIMITS
    )
    yield fetcher
    await fetcher.close()
    assert not os.listdir(tmp_path / "scratch")


@pytest.fixture
async def storage():
    async def answer(request):
        server.seen.append(request)
        if server.is_down:
            return web.Response(status=503)
        return web.Response(body=b"code" * (3000 if "large" in request.path else 1))

    async with RawTestServer(answer) as server:
        server.seen, server.is_down = [], False
        yield server


async def fetched(fetcher, **more):
    return Path((await fetcher.fetch(fetch_request(**more))).code.path, "deployarchive")


async def test_a_zip_becomes_a_folder_unless_it_is_kept_and_anything_else_is_a_file(fetcher):
    archive = one_member("bin/run", 0o755)
    assert (await fetched(fetcher, literal=archive) / "bin/run").stat().st_mode & stat.S_IXOTH
    assert (await fetched(fetcher, literal=archive, keep=True)).read_bytes() == archive
    assert (await fetched(fetcher, literal=b"#!" + archive)).is_file()


@pytest.mark.parametrize(
    ("archive", "said"),
    [
        (zipped({"../a": ""}), "outside its folder"),
        (zipped({"/a": ""}), "outside its folder"),
        (one_member("a", stat.S_IFLNK | 0o777, b"/etc"), "symbolic link"),
        (one_member("a", 0o644, bytes(200_000)), "unpacked, it has over"),
        (zipped(dict.fromkeys("abcdefghijk", "")), "unpacked, it has over"),
        (zipped({"a": "", "a/b": ""}), "a file and a folder"),
        (zipped({"a": "text"})[:-10], "not a valid zip"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_an_unsafe_zip_is_refused(fetcher, archive, said):
    with pytest.raises(Unusable, match=said):
        await fetcher.fetch(fetch_request(literal=archive))


async def test_only_requests_to_the_storage_service_are_signed(fetcher, storage):
    checksum = Checksum("sha256", hashlib.sha256(b"code").hexdigest())
    for path in ("/v1/archive?id=a%2Fb", "/other"):
        found = await fetched(
            fetcher, url=f"http://127.0.0.1:{storage.port}{path}", checksum=checksum
        )
        assert found.read_bytes() == b"code"
    first, second = storage.seen
    expected = signed(
        "master",
        "storagesvc",
        "GET",
        first.raw_path,
        now=int(first.headers["X-Fission-Auth-Timestamp"]),
    )
    assert first.headers["X-Fission-Auth-Signature"] == expected["X-Fission-Auth-Signature"]
    assert "X-Fission-Auth-Signature" not in second.headers


async def test_a_wrong_or_large_download_is_refused(fetcher, storage):
    for archive, said in (
        ({"url": str(storage.make_url("/a")), "checksum": Checksum("sha256", "00")}, "checksum is"),
        ({"url": str(storage.make_url("/large"))}, "its archive is over"),
        ({"url": "file:///etc/passwd"}, "must begin with http"),
    ):
        with pytest.raises(Unusable, match=said):
            await fetcher.fetch(fetch_request(**archive))


async def test_a_download_is_shared_and_tried_again_until_it_works(fetcher, storage):
    changes, storage.is_down = [], True
    cache, request = (
        PackageCache(fetcher, changes.append),
        fetch_request(url=str(storage.make_url("/a"))),
    )
    assert (cache.get("f", request), cache.get("g", request)) == (None, None)
    await soon(lambda: changes)
    with pytest.raises(CallError, match="answered 503"):
        cache.get("f", request)
    storage.is_down = False
    await soon(lambda: len(changes) == 4)
    assert cache.get("f", request).code == cache.get("g", request).code
    assert len(storage.seen) == 2


async def test_a_fetch_that_fails_in_an_unforeseen_way_is_tried_again(fetcher, monkeypatch):
    changes, request = [], fetch_request(literal=b"x")
    cache = PackageCache(fetcher, changes.append)
    with monkeypatch.context() as patch:
        patch.setattr(Fetcher, "_make_snapshot", lambda *_: {}["unforeseen"])
        cache.get("f", request)
        await soon(lambda: changes)
    with pytest.raises(CallError, match="KeyError"):
        cache.get("f", request)
    await soon(lambda: len(changes) == 2)
    assert cache.get("f", request).code


async def test_old_code_is_pruned_while_a_download_keeps_failing(fetcher, storage):
    changes, storage.is_down = [], True
    old, cache = await fetched(fetcher, literal=b"old"), PackageCache(fetcher, changes.append)
    cache.get("f", fetch_request(url=str(storage.make_url("/a"))))
    await soon(lambda: changes and cache.snapshots() is not None)
    await cache.prune(set())
    await cache.close()
    assert not old.exists()


async def test_slow_downloads_hold_up_no_package_that_needs_none(fetcher):
    asked = []
    async with await asyncio.start_server(lambda _, to: asked.append(to), "127.0.0.1", 0) as silent:
        url = f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
        slow = [asyncio.create_task(fetcher.fetch(fetch_request(url=url))) for _ in range(4)]
        await soon(lambda: len(asked) == 4)
        await fetched(fetcher, literal=b"x")
        assert not any(each.done() for each in slow)
        for connection in asked:
            connection.close()
        silent.close()
        await asyncio.gather(*slow, return_exceptions=True)


@pytest.mark.parametrize("in_a_pod", [False, True])
async def test_a_download_takes_the_proxy_that_the_variables_choose_for_each_address(
    fetcher, tmp_path, monkeypatch, in_a_pod
):
    async def answer(request):
        seen.append(request.raw_path)
        if request.path == "/moved":
            raise web.HTTPFound(f"http://127.0.0.1:{server.port}/code")
        return web.Response(body=b"code")

    seen, url = [], "http://packages.test/moved"
    async with RawTestServer(answer) as server:
        for name, value in {"http_proxy": f"127.0.0.1:{server.port}", "no_proxy": "a.test"}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        if in_a_pod:
            request = pod_fetcher.PodFetch("p", str(found := tmp_path / "p"), False, {}, url=url)
            await asyncio.to_thread(pod_fetcher.fetch, request)
        else:
            found = await fetched(fetcher, url=url)
    assert (found.read_bytes(), seen) == (b"code", [url, "/code"])
