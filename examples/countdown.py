"""Streams server-sent events. One sandbox serves a hundred of these at once.

curl -N 'localhost:8080/fn/countdown?from=5'
"""

import asyncio


async def handler(request):
    start = request.query.get("from", "3")
    if not start.isdecimal():
        return "`from` must be a whole number\n", 400
    return events(int(start)), 200, {"Content-Type": "text/event-stream"}


async def events(start):
    for number in range(start, 0, -1):
        yield f"data: {number}\n\n"
        await asyncio.sleep(1)
    yield "data: lift-off\n\n"
