"""The connection to the Docker engine."""

import os
import struct
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env

from agents.errors import AgentError

OWNER_LABEL = "gpuyard.agent"
MEMBER_LABEL = "gpuyard.member"
FRAME = struct.Struct(">BxxxI")  # the stream and length of each piece of a container's output
ENGINE_ERRORS = (DockerException, requests.RequestException)


def connect(timeout_s: int = 120) -> docker.APIClient:
    try:
        settings: dict[str, Any] = dict(kwargs_from_env())
        with docker.APIClient(version="auto", timeout=10, **settings) as first:
            api = docker.APIClient(version=first.api_version, timeout=timeout_s, **settings)
        # A socket has no proxy, and looking for one takes about as long as the engine takes to answer.
        api.trust_env = not api.base_url.startswith("http+docker://")
        return api
    except ENGINE_ERRORS as error:
        address = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        denied = "PermissionError" in str(error)
        advice = "Give this user access to it" if denied else "Start one, or set DOCKER_HOST"
        raise AgentError(f"No Docker engine answers at {address}. {advice}, or use --runtime process.") from None


def explain(error: Exception) -> str:
    """The engine's own words, without the HTTP around them."""
    words = error.explanation if isinstance(error, APIError) and error.explanation else error
    return str(words).strip().rstrip(".")
