"""A bare ASGI echo, for the peers. An empty request is answered with what serves it."""

import asyncio
import gc


def parts() -> bytes:
    """The package of the event loop, and the class of uvicorn's connections if there are any."""
    kinds = {type(each) for each in gc.get_objects()}
    protocols = [
        kind.__name__
        for kind in kinds
        if issubclass(kind, asyncio.Protocol) and kind.__module__.startswith("uvicorn.")
    ]
    return " ".join([type(asyncio.get_running_loop()).__module__, *protocols]).encode()


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    message = await receive()
    body = message.get("body", b"")
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    body = body or parts()
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
