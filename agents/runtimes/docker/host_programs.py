"""Runs the host's own programs as root, through the engine, for an agent that need not be root itself."""

import io
import os
import tarfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import docker
from docker.errors import ImageNotFound
from docker.types import Mount

from agents.errors import CannotStart
from agents.runtimes.docker.engine import OWNER_LABEL

EMPTY_IMAGE = "gpuyard.invalid/empty:1"
HOST_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
HOST_PROGRAMS = ("/bin", "/etc/alternatives", "/lib", "/lib64", "/sbin", "/usr")


class HostPrograms:
    """They run in an empty image, so that no code from a job's image runs as root."""

    def __init__(self, api: docker.APIClient, agent_id: str) -> None:
        self._api = api
        self._agent_id = agent_id
        self._image_lock = threading.Lock()

    def run(
        self,
        command: Sequence[str],
        *,
        folders: Mapping[str, Path],
        failure: str,
        network_mode: str,
        printed: bool = False,
        **rights: Any,
    ) -> str:
        """`rights` are settings of the engine, such as `cap_add`. `failure` begins the message of an error.

        With `printed`, it gives the last line that the program printed.
        """
        self._ensure_image()
        mounts = [Mount(path, path, type="bind", read_only=True) for path in HOST_PROGRAMS if os.path.isdir(path)]
        mounts += [Mount(target, str(folder), type="bind") for target, folder in folders.items()]
        settings = self._api.create_host_config(
            mounts=mounts, network_mode=network_mode, cap_drop=["ALL"], security_opt=["no-new-privileges"], **rights
        )
        container = self._api.create_container(
            EMPTY_IMAGE,
            list(command),
            user="0:0",
            environment={"PATH": HOST_PATH, "NVIDIA_VISIBLE_DEVICES": "void"},
            labels={OWNER_LABEL: self._agent_id},
            host_config=settings,
            network_disabled=network_mode == "none",
            use_config_proxy=False,
        )["Id"]
        try:
            self._api.start(container)
            if self._api.wait(container)["StatusCode"]:
                words = self._api.logs(container, tail=3).decode(errors="replace").strip()
                raise CannotStart(f"{failure}: {words}")
            return self._api.logs(container, tail=1).decode(errors="replace") if printed else ""
        finally:
            self._api.remove_container(container, force=True)

    def _ensure_image(self) -> None:
        with self._image_lock:
            try:
                self._api.inspect_image(EMPTY_IMAGE)
            except ImageNotFound:
                archive = io.BytesIO()
                with tarfile.open(fileobj=archive, mode="w") as tar:
                    tar.addfile(tarfile.TarInfo("empty"))
                repository, tag = EMPTY_IMAGE.split(":")
                self._api.import_image_from_data(archive.getvalue(), repository=repository, tag=tag)
