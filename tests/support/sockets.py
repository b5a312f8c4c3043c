import asyncio
import json

from asgiref.testing import ApplicationCommunicator

from portal.live.routing import sockets

PATIENCE_S = 30


class Socket(ApplicationCommunicator):
    """Channels' own communicator would bring in Daphne."""

    def __init__(self, url, **headers):
        path, _, query = url.partition("?")
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        super().__init__(sockets, {"type": "websocket", "path": path, "query_string": query.encode(), "headers": pairs})

    async def connect(self):
        await self.send_input({"type": "websocket.connect"})
        return (await self.receive_output(PATIENCE_S))["type"] == "websocket.accept"

    async def page(self):
        return json.loads((await self.receive_output(PATIENCE_S))["text"])

    async def disconnect(self):
        await self.send_input({"type": "websocket.disconnect", "code": 1000})
        ended, _ = await asyncio.wait([self.future], timeout=PATIENCE_S)
        assert ended, "The consumer outlives its socket."
        await self.wait(PATIENCE_S)


def run(coroutine):
    """`asyncio.run` cancels leftover tasks only once, and waits for ever where Redis's client swallows that."""

    async def then_tidy():
        try:
            return await coroutine
        finally:
            while left := [
                task for task in asyncio.all_tasks() if task is not asyncio.current_task() and task.cancel()
            ]:
                await asyncio.wait(left, timeout=0.1)

    return asyncio.run(then_tidy())
