"""A member's ports, as its agent reaches them: on the loopback of the member's own network."""

import socket
from collections.abc import Callable, Collection
from contextlib import suppress

from agents.protocol import Launch

_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


def connect_to_loopback(new_socket: Callable[[int], socket.socket], port: int, timeout_s: float) -> socket.socket:
    """A server that listens on `localhost` may have taken either address."""
    errors: list[OSError] = []
    for family, address in _LOOPBACKS.items():
        connection = None
        try:
            connection = new_socket(family)
            connection.settimeout(timeout_s)
            connection.connect((address, port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            if connection:
                connection.close()
            if not errors and not isinstance(error, ConnectionRefusedError):
                raise
            errors.append(error)
        else:
            return connection
    raise errors[0]


def with_port(launch: Launch, *, on_host_network: bool, taken: Collection[int | None]) -> Launch:
    """On the host's own network, the port that the job asked for may be another's, and it then gets a free one."""
    if launch.port is None:
        return launch
    port = launch.port
    if on_host_network:
        while port in taken or not _is_free(port):
            with socket.create_server((_LOOPBACKS[socket.AF_INET], 0)) as spare:
                port = spare.getsockname()[1]
    names = ["GPUYARD_SERVICE_PORT", *([] if launch.gang else ["GPUYARD_PORT"])]  # A gang meets at the second.
    return launch.model_copy(update={"port": port, "env": launch.env | dict.fromkeys(names, str(port))})


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.socket() as trial:
        # An earlier job's closed connections linger for a minute, and do not keep a server out.
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind(("", port))  # It never listens.
        return True
    return False
