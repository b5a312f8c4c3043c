import asyncio
import gc
import socket
import weakref

from agents.door.files import serve_files


def test_a_request_whose_server_has_left_lasts_until_its_keeper_is_done():
    async def play():
        (server, door), (ours, keeper) = socket.socketpair(), socket.socketpair()
        with keeper:
            keeper.setblocking(False)
            reader, writer = await asyncio.open_connection(sock=door)
            task = weakref.ref(asyncio.create_task(serve_files(reader, writer, ours)))
            server.close()
            assert await asyncio.get_running_loop().sock_recv(keeper, 1) == b""
            gc.collect()
            assert task() is not None
        await task()
        writer.close()

    asyncio.run(play())
