"""Sockets inside the network namespaces that a test has made."""

import ctypes
import secrets
import selectors
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager


@contextmanager
def namespace():
    name = f"gpuyard-test-{secrets.token_hex(4)}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        ip(name, "link set lo up")
        yield name
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


def ip(name, *commands):
    subprocess.run(["ip", "-n", name, "-batch", "-"], input="\n".join(commands), text=True, check=True)


def inside(name, function, *arguments, **options):
    """Only a new thread enters the namespace. A socket that it makes stays there."""

    def call():
        with open(f"/run/netns/{name}") as handle:
            assert ctypes.CDLL(None).setns(handle.fileno(), 0) == 0
        return function(*arguments, **options)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


def reached(name, targets):
    """The names of the `targets` that take a TCP connection. The kernel answers by itself, so load delays none."""

    def attempt():
        found = set()
        with ExitStack() as held, selectors.DefaultSelector() as waiting:
            for target, address in targets.items():
                family, _, _, _, place = socket.getaddrinfo(*address, flags=socket.AI_NUMERICHOST)[0]
                connection = held.enter_context(socket.socket(family))
                connection.setblocking(False)
                connection.connect_ex(place)
                waiting.register(connection, selectors.EVENT_WRITE, target)
            deadline = time.monotonic() + 0.3
            while waiting.get_map() and (ready := waiting.select(max(0, deadline - time.monotonic()))):
                for key, _ in ready:
                    waiting.unregister(key.fileobj)
                    if not key.fileobj.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        found.add(key.data)
        return found

    return inside(name, attempt)
