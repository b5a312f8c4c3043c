"""Finding and checking TCP ports."""

import random
import socket
from argparse import ArgumentTypeError

from portal.local.errors import StackError

LOOPBACK = "127.0.0.1"
# Below the range that the kernel lends to outgoing connections, so a port that is free now stays free.
QUIET_PORTS = range(15_000, 32_000)


def port_number(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 65_535):
        raise ArgumentTypeError(f"{text!r} is not a number from 1 to 65535")
    return int(text)


def try_listening(host: str, port: int) -> None:
    """Raises the OSError that a server would meet."""
    family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
    socket.create_server((host, port), family=family).close()


def free_port(*, preferred: int | None = None) -> int:
    candidates = random.SystemRandom().sample(QUIET_PORTS, 100)
    for port in [preferred, *candidates] if preferred else candidates:
        try:
            try_listening(LOOPBACK, port)
        except OSError:
            continue
        return port
    raise StackError(f"Found no free port on {LOOPBACK} between {QUIET_PORTS.start} and {QUIET_PORTS.stop}.")
