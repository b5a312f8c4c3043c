"""Opens a member's encrypted volumes, with keys that the server gives only to the host of a live member."""

from collections.abc import Callable
from pathlib import Path

from agents import clock
from agents.errors import CannotStart
from agents.protocol import Mount
from agents.server import Server, ServerError
from agents.volumes.vaults import Vaults


def unlock(
    vaults: Vaults, server: Server, member_id: int, uid: int, pause: Callable[[float], None], mount: Mount
) -> Path:
    """Waits out an outage of the server. `pause` sleeps, and raises if the member is to stop."""
    pauses = clock.backoff()
    while True:
        try:
            with vaults.opened(mount, uid, lambda: server.volume_key(member_id, mount.name).key) as clear:
                return clear
        except ServerError as error:
            if error.final:
                raise CannotStart(f"The key to the volume {mount.name} could not be fetched: {error}") from None
            pause(next(pauses))
