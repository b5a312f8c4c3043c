"""A member's pod: what it is given, and what it is denied.

`gate` lays out /gpuyard, `job` runs the command, and `keeper` outlives it, so that its outputs can be fetched.
Kubernetes does not tell an image's own command, so that cannot be wrapped: `gate` then holds it back, `setup` has a
container of its own, and the keeper signals it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from agents.errors import CannotStart
from agents.protocol import LAUNCHER, Launch
from agents.runtimes.driver import command_line, job_environment, job_secrets
from agents.runtimes.inside import (
    CHECKPOINT,
    CONTROL,
    HOME,
    OUTPUTS,
    SECRETS,
    SHELL,
    USER,
    WORK,
    require_allowed,
    unavailable,
)
from agents.runtimes.kubernetes.api import Json
from agents.runtimes.kubernetes.cluster import MEMBER_LABEL, OWNER_LABEL
from agents.runtimes.kubernetes.gangs import join_gang
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.secrets import SCRIPT_KEYS, VARIABLES, secret_key
from agents.runtimes.kubernetes.slots import gpu_requests
from agents.runtimes.kubernetes.storage import PodStorage

GATE, SETUP, JOB, KEEPER = "gate", "setup", "job", "keeper"
SCRIPTS = "/gpuyard/scripts"
LENT_SHELL = f"{CONTROL}/bin/sh"
# The helpers' requests come out of the job's, so that the pod asks for exactly what the scheduler claimed.
HELPER_CPU_MILLI, HELPER_MEMORY_MIB = 20, 8
_HELPER_LIMITS = {"cpu": "1", "memory": "256Mi"}
_SCRATCH = "scratch"
# The image's shell comes first, since busybox's may take a tool of its own for a command of the image.
_ANY_SHELL = f'[ -x {SHELL} ] && exec {SHELL} "$@"; PATH=$PATH:{CONTROL}/bin exec {LENT_SHELL} "$@"'
_IMAGE_ID = re.compile(r"(sha256:)?[0-9a-f]{12,64}")


@dataclass(frozen=True)
class Site:
    """Where a pod goes."""

    namespace: str
    node: str
    owner: str
    scratch_bytes: int | None = None


def pod_name(member_id: int, launch: Launch) -> str:
    return f"job-{launch.job_id}-member-{member_id}"


def is_wrapped(launch: Launch) -> bool:
    return bool(launch.command) or isinstance(launch.command, str)


def programs(launch: Launch) -> list[str]:
    """The containers of the job's image, in their order."""
    return [SETUP, JOB] if launch.setup and not is_wrapped(launch) else [JOB]


def check_launch(launch: Launch) -> None:
    if launch.simulate_s is not None:
        raise CannotStart("This node is real, and cannot run a simulated job.")
    if not launch.image or launch.image != launch.image.strip() or _IMAGE_ID.fullmatch(launch.image):
        raise unavailable(launch.image, "that is not an image's name")
    require_allowed(launch, [launch.image])
    if launch.gang and LAUNCHER in launch.gang.files and not is_wrapped(launch):
        raise CannotStart("In a pod, this framework cannot start an image's own command. Give a command.")


def pod_manifest(member_id: int, launch: Launch, site: Site, storage: PodStorage, options: ClusterOptions) -> Json:
    name, wrapped = pod_name(member_id, launch), is_wrapped(launch)
    labels = {
        OWNER_LABEL: site.owner,
        MEMBER_LABEL: str(member_id),
        "gpuyard.io/job": str(launch.job_id),
        "app.kubernetes.io/managed-by": "gpuyard",
    }
    annotations = {
        "kubectl.kubernetes.io/default-container": JOB,
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
    spec: Json = {
        "nodeName": site.node,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": max(1, round(launch.grace_s)),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "shareProcessNamespace": not wrapped,
        "tolerations": options.tolerations(),
        # With an fsGroup, the kubelet would give the whole of a shared storage to this project.
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": launch.uid,
            "runAsGroup": launch.gid,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [*_volumes(name, launch), *storage.volumes],
    }
    if options.runtime_class:
        spec["runtimeClassName"] = options.runtime_class
    if launch.registry_login:
        spec["imagePullSecrets"] = [{"name": name}]
    metadata = {"name": name, "namespace": site.namespace, "labels": labels, "annotations": annotations}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    job = _job(name, launch, site, storage, options)
    join_gang(pod, launch, container=job, volume=_SCRATCH, control="control")
    spec["initContainers"] = [_helper(GATE, "pass" if wrapped else "hold", launch, storage, options)]
    spec["containers"] = [_helper(KEEPER, "relay" if wrapped else "apart", launch, storage, options), job]
    if wrapped:
        job["command"] = _wrap("relayed", command_line(launch, default=[]))
    elif launch.setup:
        setup = _wrap("plain", [SHELL, "-c", 'set -e; eval "$1"', "sh", launch.setup])
        spec["initContainers"].append(job | {"name": SETUP, "command": setup})
    return pod


def literal(text: str) -> str:
    """The kubelet replaces $(NAME) in commands and variables, and turns $$ into $."""
    return text.replace("$", "$$")


def _wrap(mode: str, command: list[str]) -> list[str]:
    return [literal(word) for word in (LENT_SHELL, "-c", _ANY_SHELL, "sh", f"{SCRIPTS}/entry", mode, *command)]


def _job(name: str, launch: Launch, site: Site, storage: PodStorage, options: ClusterOptions) -> Json:
    cpu_milli, memory_mib = _helper_share(launch)
    gpus = {resource: str(count) for resource, count in gpu_requests(launch.gpus).items()}
    requests = {"cpu": f"{launch.cpu_milli - cpu_milli}m", "memory": f"{launch.memory_mib - memory_mib}Mi"}
    limits = {"cpu": f"{max(10, launch.cpu_milli)}m", "memory": f"{launch.memory_mib}Mi"}
    if site.scratch_bytes:  # Left out, the request would be as large as the limit.
        requests["ephemeral-storage"], limits["ephemeral-storage"] = "0", str(site.scratch_bytes)
    mounts = [
        *_common_mounts(),
        {"name": "secrets", "mountPath": SECRETS, "readOnly": True},
        {"name": "shm", "mountPath": "/dev/shm"},
        *(
            {"name": "scripts", "mountPath": f"/etc/{it}", "subPath": it, "readOnly": True}
            for it in ("passwd", "group")
        ),
        *storage.job_mounts,
    ]
    container = {
        "name": JOB,
        "image": launch.image,
        "imagePullPolicy": "Always" if options.always_pull else "IfNotPresent",
        "env": _environment(name, launch, storage.targets),
        "resources": {"requests": requests | gpus, "limits": limits | gpus},
        "securityContext": _unprivileged(),
        "volumeMounts": mounts,
    }
    as_the_image_is = not is_wrapped(launch) and not launch.has_upload
    return container if as_the_image_is else container | {"workingDir": WORK}


def _environment(name: str, launch: Launch, volumes: Mapping[str, str]) -> list[Json]:
    variables = job_environment(
        launch, user=USER, home=HOME, path="", outputs=OUTPUTS, checkpoint=CHECKPOINT, volumes=dict(volumes)
    )
    if "PATH" not in launch.env:  # The image's is known only inside, where it is added to.
        del variables["PATH"]
    if launch.gpus:  # The device plugin names them.
        del variables["NVIDIA_VISIBLE_DEVICES"]
    # A wrapped command reads its secrets from a file, which keeps them out of what the node stores of the container.
    hidden = [] if is_wrapped(launch) else job_secrets(launch)
    return [
        *({"name": key, "value": literal(value)} for key, value in variables.items() if key not in hidden),
        *({"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": secret_key(key)}}} for key in hidden),
    ]


def _helper(name: str, mode: str, launch: Launch, storage: PodStorage, options: ClusterOptions) -> Json:
    cpu_milli, memory_mib = _helper_share(launch)
    return {
        "name": name,
        "image": options.helper_image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", f"{SCRIPTS}/{name}", mode],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {"requests": {"cpu": f"{cpu_milli}m", "memory": f"{memory_mib}Mi"}, "limits": _HELPER_LIMITS},
        "securityContext": _unprivileged(),
        "terminationMessagePolicy": "FallbackToLogsOnError" if name == GATE else "File",
        "volumeMounts": [*_common_mounts(), *storage.helper_mounts],
    }


def _helper_share(launch: Launch) -> tuple[int, int]:
    return min(HELPER_CPU_MILLI, launch.cpu_milli // 2), min(HELPER_MEMORY_MIB, launch.memory_mib // 2)


def _unprivileged() -> Json:
    return {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def _common_mounts() -> list[Json]:
    return [{"name": _SCRATCH, "mountPath": "/gpuyard"}, {"name": "scripts", "mountPath": SCRIPTS, "readOnly": True}]


def _volumes(name: str, launch: Launch) -> list[Json]:
    def from_secret(*keys: str) -> Json:
        return {"secretName": name, "items": [{"key": key, "path": key} for key in keys]}

    return [
        {"name": _SCRATCH, "emptyDir": {}},
        {"name": "scripts", "secret": from_secret(*SCRIPT_KEYS)},
        {"name": "secrets", "secret": from_secret(VARIABLES)},
        # What is stored there counts towards the memory limit.
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{launch.memory_mib}Mi"}},
    ]
