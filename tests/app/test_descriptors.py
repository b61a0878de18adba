"""Servers in one process share its descriptors."""

import asyncio
import threading

from hotplate import descriptors
from tests.support.waiting import soon


async def test_an_engine_hears_on_its_own_thread_of_a_shortage_on_another():
    heard_on = []
    with descriptors.on_shortage(lambda: heard_on.append(threading.current_thread())):
        await asyncio.to_thread(descriptors.report_shortage)
        assert await soon(lambda: heard_on) == [threading.current_thread()]
