"""What the door needs of a member, be it a container, a process or a pod."""

import socket
from typing import Protocol

from agents.door.traffic import TrafficMeter
from agents.protocol import Size
from agents.runtimes.driver import Visit


class Reachable(Protocol):
    traffic: TrafficMeter

    def runs(self) -> bool: ...

    def connect(self, port: int | None = None, *, timeout_s: float) -> socket.socket:
        """To the port that it serves, or another. It blocks, and raises OSError."""

    def enter(self, command: list[str], terminal: Size | None) -> Visit:
        """It blocks, and raises CannotEnter."""

    def awaits_port(self) -> bool:
        """Whether it serves a port that has not yet taken a connection."""

    def knock(self) -> None:
        """Tries that port."""
