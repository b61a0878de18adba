"""Waits on conditions. The timeouts are long, because they only bound a test that has failed."""

import asyncio
import time

TIMEOUT = 150.0


def eventually(condition, timeout=TIMEOUT):
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.01)
    return result


async def soon(condition):
    give_up = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        await asyncio.sleep(0.005)
    return result
