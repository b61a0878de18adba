"""A chat room over WebSockets, and who is in it. Open http://localhost:8080/docs"""

import asyncio

from fastapi import FastAPI, WebSocket

app = FastAPI(title="Chat")
members: dict[WebSocket, str] = {}


@app.get("/members")
async def list_members() -> list[str]:
    return sorted(members.values())


@app.websocket("/chat/{name}")
async def chat(socket: WebSocket, name: str):
    await socket.accept()
    members[socket] = name
    try:
        async for text in socket.iter_text():
            sends = [member.send_text(f"{name}: {text}") for member in members]
            await asyncio.gather(*sends, return_exceptions=True)
    finally:
        del members[socket]
