"""A pod's ports as ordinary sockets, through the API server's port forwarding."""

import select
import socket
import threading
import time
from contextlib import suppress
from ipaddress import ip_address

from agents import clock
from agents.runtimes.kubernetes.channels import BLOCK_BYTES, Channels
from agents.runtimes.kubernetes.streams import CommandFailed, PodLine, StreamError

DATA, TROUBLE = 0, 1
LOOK_EVERY_S = 1.0
LINGER_S = 1.0
_TABLES = ["sh", "-c", "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep ' 0A '; :"]


class PodPorts:
    """Port forwarding never says that it has connected, and only later that it could not.

    So a port is first looked up among those that listen, and is then believed in until a connection to it fails.
    """

    def __init__(self, line: PodLine, helper: str) -> None:
        self._line = line
        self._helper = helper
        self._listening: set[int] = set()
        self._looked_at = -LOOK_EVERY_S
        self._looking = threading.Lock()

    def connect(self, port: int, timeout_s: float) -> socket.socket:
        """Raises OSError. The job is not told when only the sending half is closed."""
        if port not in self._listening:
            # Whoever is in a hurry asks again soon, and must not hold one of the door's few threads meanwhile.
            if timeout_s <= LOOK_EVERY_S and (self._looking.locked() or clock.now() < self._looked_at + LOOK_EVERY_S):
                raise ConnectionRefusedError(f"Nothing listened on port {port} a moment ago")
            self._look_for(port)
        channels = self._line.forward(port)
        ours, theirs = socket.socketpair()
        theirs.settimeout(timeout_s)
        threading.Thread(target=self._carry, args=[channels, ours, port], name="port", daemon=True).start()
        return theirs

    def _look_for(self, port: int) -> None:
        with self._looking:
            if port not in self._listening:
                # Each look starts a process on the node, and a port that is still closed is asked for without pause.
                time.sleep(max(0, self._looked_at + LOOK_EVERY_S - clock.now()))
                try:
                    self._listening = listening_ports(self._line.run(self._helper, _TABLES, timeout_s=20))
                except CommandFailed as error:
                    raise StreamError(f"The pod's ports cannot be listed: {error}") from None
                finally:
                    self._looked_at = clock.now()
            if port not in self._listening:
                raise ConnectionRefusedError(f"Nothing listens on port {port}")

    def _carry(self, channels: Channels, ours: socket.socket, port: int) -> None:
        ended = threading.Event()
        sender = threading.Thread(target=_send, args=[ours, channels, ended], name="port", daemon=True)
        sender.start()
        heading = {DATA: 2, TROUBLE: 2}  # Each channel begins with the port's number.
        with suppress(OSError):
            while message := channels.receive():
                channel, data = message
                skipped = min(heading.get(channel, 0), len(data))
                heading[channel], data = heading.get(channel, 0) - skipped, data[skipped:]
                if data and channel == TROUBLE:
                    self._listening.discard(port)
                elif data:
                    ours.sendall(data)
        ended.set()
        channels.close()
        with suppress(OSError):
            ours.shutdown(socket.SHUT_WR)
        sender.join()
        ours.close()


def _send(ours: socket.socket, channels: Channels, ended: threading.Event) -> None:
    """Reads to the end even if the pod has left, as closing on unread bytes would cost the caller its reply."""
    with suppress(OSError):
        while data := ours.recv(BLOCK_BYTES):
            with suppress(StreamError):
                channels.send(DATA, data)
    hung_up = select.poll()
    hung_up.register(ours, select.POLLHUP)
    hung_up.poll()
    ended.wait(LINGER_S)  # for word that the port refused
    channels.close()


def listening_ports(tables: bytes) -> set[int]:
    """Of /proc/net/tcp and tcp6, those that the pod's own loopback reaches."""
    ports = set()
    for row in tables.decode(errors="replace").splitlines():
        with suppress(ValueError):
            _, local, _, state, *_ = row.split()
            digits, port = local.split(":")
            words = bytes.fromhex(digits)
            address = ip_address(b"".join(words[at : at + 4][::-1] for at in range(0, len(words), 4)))
            address = getattr(address, "ipv4_mapped", None) or address
            if state == "0A" and (address.is_unspecified or str(address) in ("127.0.0.1", "::1")):
                ports.add(int(port, 16))
    return ports
