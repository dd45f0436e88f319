"""An ASGI app that knows nothing of gateways."""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

notes = Path(os.environ["NOTES"])


async def app(scope: Message, receive: Receive, send: Send) -> None:
    serve = {"lifespan": live, "websocket": chat, "http": answer}
    await serve[scope["type"]](scope, receive, send)


async def live(scope: Message, receive: Receive, send: Send) -> None:
    await receive()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await asyncio.sleep(0.3)
    (notes / "stopped").touch()
    await send({"type": "lifespan.shutdown.complete"})


async def chat(scope: Message, receive: Receive, send: Send) -> None:
    headers = dict(scope["headers"])
    await receive()
    if headers.get(b"origin") != b"http://" + headers[b"host"]:
        await send({"type": "websocket.close"})
        return
    await send({"type": "websocket.accept"})
    while (message := await receive())["type"] == "websocket.receive":
        await send({"type": "websocket.send", "text": message["text"]})


async def answer(scope: Message, receive: Receive, send: Send) -> None:
    asked = dict(scope["headers"])
    status, headers, text = 200, [], ""
    match scope["path"]:
        case "/upload":
            digest, more = hashlib.sha256(), True
            while more:
                message = await receive()
                digest.update(message["body"])
                more = message["more_body"]
            text = digest.hexdigest()
        case "/items":
            status = 307
            headers = [(b"location", b"http://%s/items/" % asked[b"host"])]
        case "/items/":
            text = "items of " + os.environ["RELEASE"]
        case "/login":
            status = 302
            headers = [
                (b"location", b"/account"),
                (b"set-cookie", b"site=1; Path=/"),
                (b"set-cookie", b"user=ada; Path=/account"),
            ]
        case "/account":
            text = asked.get(b"cookie", b"").decode()
        case "/slow":
            (notes / "waiting").touch()
            while not (notes / "go").exists():
                await asyncio.sleep(0.02)
            text = str(os.getpid())
        case _:
            status = 404
    await send(
        {"type": "http.response.start", "status": status, "headers": headers}
    )
    await send({"type": "http.response.body", "body": text.encode()})
