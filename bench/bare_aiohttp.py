"""hotplate's listener echoing by itself, with no call made: the most that aiohttp allows."""

import asyncio
import sys

import uvloop
from aiohttp import web

from hotplate.web.listener import Listener
from hotplate.web.responses import respond


async def echo(request: web.BaseRequest) -> web.StreamResponse:
    return respond(request, 200, "", await request.read())


async def main() -> None:
    await Listener("127.0.0.1", int(sys.argv[1]), "the first argument").serve(echo, 30)
    await asyncio.Event().wait()


uvloop.run(main())
