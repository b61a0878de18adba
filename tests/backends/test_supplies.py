"""What container backends share, when `prepare` overlaps with another or with a claim."""

import asyncio

import pytest

from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.backends.containers.archives import Archives
from tests.backends.site import Site


@pytest.fixture
async def supplies(tmp_path):
    supplies = Archives(tmp_path / "supplies", DependencySets(tmp_path / "sets"), {})
    await supplies.open()
    yield supplies
    await supplies.close()


async def test_a_late_call_leaves_only_the_code_that_the_latest_wants(supplies, tmp_path):
    first, second, newest = (Site(tmp_path).function(f"# {number}") for number in range(3))
    await asyncio.gather(supplies.keep([], [first, second]), supplies.keep([], [newest]))
    assert list(tmp_path.glob("supplies/*")) == [await supplies.code(newest)]


async def test_code_that_is_being_delivered_stays_until_that_ends(supplies, tmp_path):
    async with supplies.holding_code(Site(tmp_path).function("")) as archive:
        await supplies.keep([], [])
        assert archive.exists()
    assert not archive.exists()
