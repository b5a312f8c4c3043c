"""What a job finds inside its container. It is the same under Docker and in a pod."""

import re
import shlex
from pathlib import Path

from agents.errors import CannotStart
from agents.protocol import Ending, Launch, comes_from
from agents.runtimes.driver import job_secrets

USER = "gpuyard"
WORK, OUTPUTS, HOME = "/gpuyard/work", "/gpuyard/outputs", "/gpuyard/home"
CHECKPOINT, CONTROL, SECRETS = "/gpuyard/checkpoint", "/gpuyard/control", "/gpuyard/secrets"
SHELL = "/bin/sh"
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Some versions of NCCL share host memory by calls that the usual seccomp profile refuses.
NCCL_DEFAULTS = {"NCCL_CUMEM_HOST_ENABLE": "0"}

INIT_SCRIPT = Path(__file__).with_name("init.sh").read_text()


def secret_exports(launch: Launch) -> str:
    """For a shell to read."""
    secrets = job_secrets(launch)
    for name in secrets:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise CannotStart(f"The secret {name!r} does not have the name of an environment variable.")
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in secrets.items())


def account_files(launch: Launch) -> dict[str, str]:
    """Those of /etc that give the job's user id a name."""
    return {
        "passwd": f"root:x:0:0:root:/root:{SHELL}\n{USER}:x:{launch.uid}:{launch.gid}::{HOME}:{SHELL}\n"
        "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
        "group": f"root:x:0:\n{USER}:x:{launch.gid}:\nnogroup:x:65534:\n",
    }


def no_shell(launch: Launch) -> str:
    return f"The image {launch.image} has no {SHELL}. Give the command as a list, and no setup."


def require_allowed(launch: Launch, names: list[str]) -> None:
    """Of the names that its image has."""
    if launch.registries and not any(comes_from(name, launch.registries) for name in names):
        raise CannotStart(
            f"The image {launch.image} is not from one of the pool's registries.", Ending.IMAGE_UNAVAILABLE
        )


def unavailable(image: str, reason: str) -> CannotStart:
    return CannotStart(f"The image {image} could not be pulled: {reason}.", Ending.IMAGE_UNAVAILABLE)
