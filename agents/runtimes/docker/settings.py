"""What a job's container is given, and what it is denied."""

import posixpath
from typing import Any

import docker
from docker.types import LogConfig, Mount, Ulimit

from agents.errors import CannotStart
from agents.files.memory import secrets_folder
from agents.files.storage import Storage
from agents.files.workspace import Workspace
from agents.protocol import Launch
from agents.runtimes.docker.borrowed_shell import lend_shell
from agents.runtimes.docker.gang import write_gang_files
from agents.runtimes.driver import command_line, job_environment
from agents.runtimes.inside import (
    CHECKPOINT,
    CONTROL,
    DEFAULT_PATH,
    HOME,
    INIT_SCRIPT,
    OUTPUTS,
    SECRETS,
    SHELL,
    USER,
    WORK,
    account_files,
    no_shell,
    secret_exports,
)

TRAFFIC = "traffic"  # the control file in which init.sh leaves the last counts of the network
CPU_PERIOD_US = 100_000
# The `local` driver keeps bytes as they are, where `json-file` replaces those that are not UTF-8.
ENGINE_LOG = {"max-size": "128m", "max-file": "3", "compress": "false"}


def write_control_files(launch: Launch, workspace: Workspace) -> None:
    """Only the job and the agent can reach these, as the member's folder above them is closed."""
    exports = secret_exports(launch)
    variables = secrets_folder(workspace) / "variables"
    variables.write_text(exports, "utf-8")
    variables.chmod(0o644)
    files = {"init": INIT_SCRIPT, "secrets": f". {SECRETS}/variables\n", **account_files(launch)}
    workspace.control.chmod(0o755)
    for name, text in files.items():
        (workspace.control / name).write_text(text, encoding="utf-8")
        (workspace.control / name).chmod(0o644)
    (workspace.control / TRAFFIC).touch()
    (workspace.control / TRAFFIC).chmod(0o666)
    if launch.gang:
        write_gang_files(launch, launch.gang, workspace.control)


def container_settings(
    api: docker.APIClient,
    launch: Launch,
    workspace: Workspace,
    storage: Storage,
    image: dict[str, Any],
    *,
    network: str,
    has_shell: bool,
) -> dict[str, Any]:
    """Arguments for `create_container`."""
    defaults = image.get("Config") or {}
    command = command_line(launch, default=(defaults.get("Entrypoint") or []) + (defaults.get("Cmd") or []))
    if not command:
        raise CannotStart(f"The job has no command, and neither has the image {launch.image}.")
    if not has_shell and command[0] == SHELL:
        raise CannotStart(no_shell(launch))
    image_environment = dict(item.partition("=")[::2] for item in defaults.get("Env") or [])
    environment = job_environment(
        launch,
        user=USER,
        home=HOME,
        path=image_environment.get("PATH", DEFAULT_PATH),
        outputs=OUTPUTS,
        checkpoint=CHECKPOINT,
        volumes={mount.name: mount.target for mount, _ in storage.volumes},
    )
    if has_shell:
        entrypoint = [SHELL, f"{CONTROL}/init", *command]
    else:
        shell = lend_shell(workspace.control / "shell", f"{CONTROL}/shell")
        entrypoint = [*shell, "-c", f'. {CONTROL}/secrets; exec "$@"', "sh", *command]
    as_the_image_is = launch.command is None and not launch.has_upload
    mounts, gang = _mounts(workspace, storage), launch.gang
    if gang:
        mounts.append(Mount("/etc/hosts", str(workspace.control / "hosts"), type="bind", read_only=True))
        network = network if gang.tunnel else "host"
    return {
        "hostname": gang.peers[launch.rank].name if gang else None,
        "image": image["Id"],
        "entrypoint": entrypoint,  # With an entrypoint given, the engine adds nothing from the image.
        "environment": environment,
        "working_dir": _working_folder(defaults) if as_the_image_is else WORK,
        "user": f"{launch.uid}:{launch.gid}",
        "stop_signal": "SIGTERM",
        "healthcheck": {"test": ["NONE"]},
        "use_config_proxy": False,
        "host_config": _host_config(api, launch, mounts, network, has_shell),
    }


def _working_folder(defaults: dict[str, Any]) -> str:
    # Some versions of runc leave a folder of the host open at /proc/self/fd/N (CVE-2024-21626).
    folder = defaults.get("WorkingDir") or WORK
    return WORK if posixpath.normpath(f"/{folder}").lstrip("/").partition("/")[0] in ("proc", "dev") else folder


def _mounts(workspace: Workspace, storage: Storage) -> list[Mount]:
    binds = [
        (WORK, workspace.work, False),
        (OUTPUTS, workspace.outputs, False),
        (HOME, workspace.home, False),
        (CHECKPOINT, storage.checkpoint, False),
        (CONTROL, workspace.control, True),
        (SECRETS, secrets_folder(workspace), True),
        (f"/gpuyard/{TRAFFIC}", workspace.control / TRAFFIC, False),
        ("/etc/passwd", workspace.control / "passwd", True),
        ("/etc/group", workspace.control / "group", True),
        *((mount.target, folder, mount.read_only) for mount, folder in storage.volumes),
    ]
    return [Mount(target, str(source), type="bind", read_only=read_only) for target, source, read_only in binds]


def _host_config(api: docker.APIClient, launch: Launch, mounts: list[Mount], network: str, has_shell: bool) -> Any:
    memory_bytes = launch.memory_mib * 2**20
    return api.create_host_config(
        mounts=mounts,
        network_mode=network,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        init=not has_shell,
        ipc_mode="private",
        cpu_period=CPU_PERIOD_US,
        cpu_quota=max(1_000, launch.cpu_milli * CPU_PERIOD_US // 1_000),
        mem_limit=memory_bytes,
        memswap_limit=memory_bytes,
        shm_size=memory_bytes,  # What is stored there counts towards the memory limit.
        pids_limit=launch.max_processes,
        ulimits=[Ulimit(name="core", soft=0, hard=0)],
        log_config=LogConfig(type="local", config=ENGINE_LOG),
    )
