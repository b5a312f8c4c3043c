"""Makes sockets in a container's network, so that the agent reaches its loopback and no port need be published.

A socket stays in the network that it was made in. Root steps in there for a moment. Any other user starts a helper
there, through the engine, which hands sockets out.
"""

import ctypes
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from agents.errors import CannotStart
from agents.runtimes.docker.engine import ENGINE_ERRORS
from agents.runtimes.docker.host_programs import HOST_PROGRAMS, HostPrograms

CLONE_NEWNET = 0x40000000
HELPER_PATIENCE_S = 30
_HELPER = """
import socket
agent = socket.socket(socket.AF_UNIX)
agent.connect("/gpuyard/socket")
while family := agent.recv(1):
    try:
        with socket.socket(family[0]) as made:
            socket.send_fds(agent, [family], [made.fileno()])
    except OSError:
        agent.send(family)
"""


class ContainerSockets:
    def __init__(self, programs: HostPrograms, container: str, folder: Path) -> None:
        self._programs = programs
        self._container = container
        self._folder = folder
        self._helper: socket.socket | None = None
        self._lock = threading.Lock()

    def make(self, namespace: str, family: int) -> socket.socket:
        if self._helper is None:
            # The thread ends afterwards, so it need not find its way back.
            with suppress(PermissionError, FileNotFoundError), ThreadPoolExecutor(1) as visitor:
                return visitor.submit(_make_inside, namespace, family).result()
        with self._lock:
            self._helper = self._helper or self._start_helper()
            try:
                self._helper.send(bytes([family]))
                answer, descriptors, _, _ = socket.recv_fds(self._helper, 1, 1, socket.MSG_CMSG_CLOEXEC)
                if not answer:
                    raise ConnectionResetError("The helper in the container's network has ended")
            except OSError:
                self.close()
                raise
        if not descriptors:
            raise OSError("The container's network has no such addresses")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        helper, self._helper = self._helper, None
        if helper:
            helper.close()

    def _start_helper(self) -> socket.socket:
        self._folder.mkdir(exist_ok=True)
        self._folder.chmod(0o711)  # The member's folder above it is closed.
        (self._folder / "socket").unlink(missing_ok=True)
        folder = os.open(self._folder, os.O_PATH)
        try:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"/proc/self/fd/{folder}/socket")  # Its real path may be too long for a socket.
                (self._folder / "socket").chmod(0o666)
                listener.listen()
                listener.settimeout(HELPER_PATIENCE_S)
                threading.Thread(target=self._run_helper, args=[listener], name="sockets", daemon=True).start()
                helper = listener.accept()[0]
        finally:
            os.close(folder)
        helper.settimeout(HELPER_PATIENCE_S)
        return helper

    def _run_helper(self, listener: socket.socket) -> None:
        python, home = Path(sys.executable).resolve(), Path(sys.base_prefix).resolve()
        folders = {} if any(map(home.is_relative_to, HOST_PROGRAMS)) else {str(home): home}
        try:
            self._programs.run(
                [str(python), "-I", "-S", "-B", "-c", _HELPER],
                folders=folders | {"/gpuyard": self._folder},
                failure="The helper failed",
                network_mode=f"container:{self._container}",
            )
        except (CannotStart, *ENGINE_ERRORS):
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _make_inside(namespace: str, family: int) -> socket.socket:
    with open(namespace) as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET):
            raise PermissionError(os.strerror(ctypes.get_errno()))
    return socket.socket(family)
