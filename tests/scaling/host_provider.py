"""A provider whose machines are test hosts: each a Docker engine in a namespace of its own, with an agent.

    python -m tests.scaling.host_provider SWITCH add|remove

`add` leaves a process that keeps the host until `remove` ends it. Their notes are in the working directory.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from portal.local.supervisor import is_alive
from tests.support.cluster import plug_in
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.stack import BIN, wait_until

IMAGE = "gpuyard.test/busybox:1"


def add(switch, name):
    if not Path(f"{name}.pid").exists():
        with Path(f"{name}.log").open("w") as log:
            command = [sys.executable, "-m", __spec__.name, switch, "keep"]
            keeper = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        Path(f"{name}.pid").write_text(str(keeper.pid))


def keep(switch, name):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with DockerHost() as engine:
        Path(f"{name}.socket").write_text(str(engine.socket))
        busybox_image(engine, IMAGE)
        plug_in(engine, switch, int(name.rpartition("-")[2]))
        inside = ["nsenter", f"--net=/run/netns/{engine.namespace}", BIN / "gpuyard-agent", "join"]
        options = ["--server", os.environ["GPUYARD_SERVER"], "--name", name, "--state", engine.folder / "agent"]
        if fingerprint := os.environ["GPUYARD_CA_FINGERPRINT"]:
            options += ["--ca-fingerprint", fingerprint]
        with subprocess.Popen([*inside, *options], env=os.environ | {"DOCKER_HOST": engine.url}) as agent:
            try:
                agent.wait()
            finally:
                agent.kill()


def remove(note):
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        keeper = psutil.Process(int(note.read_text()))
        keeper.terminate()
        wait_until(lambda: not is_alive(keeper), "the host to go")
    note.unlink(missing_ok=True)


if __name__ == "__main__":
    switch, action, name = *sys.argv[1:], os.environ["GPUYARD_NODE"]
    if action == "remove":
        remove(Path(f"{name}.pid"))
    else:
        {"add": add, "keep": keep}[action](switch, name)
