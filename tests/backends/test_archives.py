"""What container backends share, when `prepare` overlaps with another or with a claim."""

import asyncio

import pytest

from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.backends.containers.archives import Archives
from tests.backends.site import Site


@pytest.fixture
async def archives(tmp_path):
    archives = Archives(tmp_path / "supplies", DependencySets(tmp_path / "sets"), {})
    await archives.open()
    yield archives
    await archives.close()


async def test_a_late_call_leaves_only_the_code_that_the_latest_wants(archives, tmp_path):
    first, second, newest = (Site(tmp_path).function(f"# {number}") for number in range(3))
    await asyncio.gather(archives.keep([], [first, second]), archives.keep([], [newest]))
    left = list(tmp_path.glob("supplies/*"))
    async with archives.using_code(newest) as archive:
        assert left == [archive]


async def test_code_that_is_being_delivered_stays_until_that_ends(archives, tmp_path):
    async with archives.using_code(Site(tmp_path).function("")) as archive:
        await archives.keep([], [])
        assert archive.exists()
    assert not archive.exists()
