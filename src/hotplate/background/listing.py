"""Lists background calls, which are partly in memory and partly on disk, a page at a time."""

from collections.abc import AsyncGenerator, Awaitable, Callable

from hotplate.aio.pacing import in_steps
from hotplate.model.background import Job

_PAGE = 250

Jobs = AsyncGenerator[Job, None]


async def from_memory(jobs: list[Job], matches: Callable[[Job], bool]) -> Jobs:
    """Yields the jobs that match, newest first. `jobs` are in the order of their acceptance."""
    async for job in in_steps(reversed(jobs)):
        if matches(job):
            yield job


async def from_disk(read: Callable[[int, str | None], Awaitable[list[Job]]], limit: int) -> Jobs:
    """Yields stored jobs, newest first. `read` takes a count, and the id that they lie before."""
    before, size = None, min(limit, _PAGE)
    while page := await read(size, before):
        for job in page:
            yield job
        if len(page) < size:
            return
        before = page[-1].id


async def merged(unfinished: Jobs, finished: Jobs, limit: int) -> AsyncGenerator[list[Job], None]:
    """Merges the two into pages, newest first. A job that finishes meanwhile is listed once."""
    page: list[Job] = []
    one, other = await anext(unfinished, None), await anext(finished, None)
    for _ in range(limit):
        if other and (not one or other.id >= one.id):
            if one and one.id == other.id:
                one = await anext(unfinished, None)
            page.append(other)
            other = await anext(finished, None)
        elif one:
            page.append(one)
            one = await anext(unfinished, None)
        else:
            break
        if len(page) == _PAGE:
            yield page
            page = []
    yield page
