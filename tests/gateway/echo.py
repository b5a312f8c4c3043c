"""A job's program that tells what it was sent, streams, echoes a WebSocket, and tries to set the portal's cookie."""

import asyncio
import json
import os

import uvicorn

released = asyncio.Event()
paths = set()


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while text := (await receive()).get("text"):
            await send({"type": "websocket.send", "text": text.upper()})
        return
    paths.add(scope["path"])
    size = 0
    while (message := await receive()).get("more_body"):
        size += len(message["body"])
    kind = b"text/event-stream" if scope["path"] == "/stream" else b"text/plain"
    headers = [(b"set-cookie", b"sessionid=planted; Path=/"), (b"content-type", kind)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if scope["path"] == "/stream":
        await send({"type": "http.response.body", "body": b"first\n", "more_body": True})
        await released.wait()
        released.clear()
        await send({"type": "http.response.body", "body": b"last\n"})
        return
    if scope["path"] == "/release":
        released.set()
    seen = {
        "path": scope["raw_path"].decode(),
        "query": scope["query_string"].decode(),
        "paths": sorted(paths),
        "headers": {name.decode(): value.decode() for name, value in scope["headers"]},
        "size": size + len(message.get("body", b"")),
        "job": int(os.environ["GPUYARD_JOB_ID"]),
        "port": int(os.environ["GPUYARD_PORT"]),
    }
    await send({"type": "http.response.body", "body": json.dumps(seen).encode()})


uvicorn.run(app, port=int(os.environ["GPUYARD_PORT"]), lifespan="off", log_level="warning")
