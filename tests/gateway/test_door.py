import asyncio
from dataclasses import replace

import pytest

from agents.door.listener import Listener
from agents.protocol import FRAME_HEAD, SESSION_NAME, Channel, frame
from scheduler.gateway import doors
from scheduler.gateway.keys import door_keys


async def answer_at(doorway):
    reader, writer = await doorway.open(SESSION_NAME)
    try:
        writer.write(frame(Channel.CONTROL, b'{"member": 1}'))
        return (await reader.read())[FRAME_HEAD.size :]
    except OSError:
        return b""
    finally:
        writer.close()


def test_one_hosts_keys_neither_open_anothers_door_nor_pass_for_it(tmp_path, monkeypatch):
    listener = Listener(tmp_path, "127.0.0.1", 0, dict)
    listener.take_keys(door_keys(1))
    listener.start()
    doorway = doors.Doorway(member_id=1, agent_id=1, node="one", address=f"127.0.0.1:{listener.report().port}")
    assert b"not running" in asyncio.run(answer_at(doorway))
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        asyncio.run(answer_at(replace(doorway, agent_id=2)))

    monkeypatch.setattr(doors, "caller_keys", lambda: door_keys(2))
    monkeypatch.setattr(doors, "_context", doors._context.__wrapped__)
    assert asyncio.run(answer_at(doorway)) == b""
