"""Stands between an agent and the test cluster's API server, and fails in the ways that a real one does."""

import asyncio
import json
import re
import ssl
import threading
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.cluster import SERVER_ADDRESS

EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}}
THROTTLED = {"kind": "Status", "code": 429, "reason": "TooManyRequests", "message": "Too many requests."}
POD_CREATION = r"POST /api/v1/namespaces/[^/]+/pods "
POD_WATCH = r"GET /api/v1/pods\?.*watch=true"


class ApiProxy:
    """`fail(pattern, how)` treats the next requests whose first line matches. `happened` counts each `how`."""

    def __init__(self, kubeconfig, folder):
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._upstream = urlsplit(cluster["server"])
        self._tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._rules, self._open, self.happened = [], set(), Counter()
        self.go_on = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, SERVER_ADDRESS, 0))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        port = self._server.sockets[0].getsockname()[1]
        config["clusters"][0]["cluster"] = {"server": f"http://{SERVER_ADDRESS}:{port}"}
        self.kubeconfig = folder / "proxy.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))

    def fail(self, pattern, how, times=1):
        """`how` is one of refuse, throttle, expire, lose_answer, and hold, which waits for `go_on`."""
        self._rules.append([re.compile(pattern), how, times])

    def mend(self, *spared):
        self._rules = [rule for rule in self._rules if rule[1] in spared]
        self.go_on.set()

    def cut(self):
        """Breaks every open connection."""
        self._call(self._cut())

    def close(self):
        self.mend()
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cut(self):
        tasks = list(self._open)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _fate(self, line):
        for rule in self._rules:
            if rule[2] > 0 and rule[0].match(line):
                rule[2] -= 1
                self.happened[rule[1]] += 1
                return rule[1]
        return None

    async def _serve(self, reader, writer):
        self._open.add(task := asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await self._answer(reader, writer)
        self._open.discard(task)
        writer.close()

    async def _answer(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        body = await reader.readexactly(int(length[1]) if length else 0)
        fate = self._fate(head.decode())
        if fate in ("throttle", "expire"):
            status, answer = ("429 Too Many Requests", THROTTLED) if fate == "throttle" else ("200 OK", EXPIRED)
            writer.write(f"HTTP/1.1 {status}\r\nRetry-After: 1\r\nConnection: close\r\n\r\n".encode())
            writer.write(json.dumps(answer).encode() + b"\n")
        elif fate != "refuse":
            while fate == "hold" and not self.go_on.is_set():
                await asyncio.sleep(0.05)
            if b"upgrade: websocket" not in head.lower():  # One request to a connection, so that each is seen.
                head = head[:-2] + b"Connection: close\r\n\r\n"
            await self._pass_on(head + body, reader, writer, silently=fate == "lose_answer")

    async def _pass_on(self, request, reader, writer, *, silently):
        answer, asking = await asyncio.open_connection(self._upstream.hostname, self._upstream.port, ssl=self._tls)
        asking.write(request)
        copies = [answer.read()] if silently else [_copy(reader, asking), _copy(answer, writer)]
        tasks = [asyncio.ensure_future(copy) for copy in copies]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            asking.transport.abort()
            await asyncio.gather(*tasks, return_exceptions=True)


async def _copy(reader, writer):
    while data := await reader.read(2**16):
        writer.write(data)
        await writer.drain()
