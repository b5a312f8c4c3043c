"""How a container gets its GPUs and RDMA devices."""

from typing import Any

from docker.types import DeviceRequest, Ulimit

from agents.options import Options
from agents.probes import rdma
from agents.protocol import Launch
from agents.runtimes.inside import NCCL_DEFAULTS

CDI_KIND = "nvidia.com/gpu"
# NVIDIA's runtime adds the host's devices on the word of a container's variables, which an image sets as well as a job.
_OTHERS_GPUS = ("NVIDIA_MIG_", "NVIDIA_IMEX_", "DOCKER_RESOURCE_")
_FABRIC = ("NVIDIA_MOFED", "NVIDIA_GDS", "NVIDIA_GDRCOPY", "NVIDIA_NVSWITCH")


def attach_devices(settings: dict[str, Any], launch: Launch, image: dict[str, Any], options: Options) -> None:
    """Adds to the arguments for `create_container`."""
    host, environment = settings["host_config"], settings["environment"]
    of_image = {item.partition("=")[0] for item in (image.get("Config") or {}).get("Env") or []}
    for name in of_image | environment.keys():
        if name.startswith(_OTHERS_GPUS) or (name in _FABRIC and not options.rdma):
            environment[name] = None  # A name with no value makes the engine leave out the image's.
    if launch.gpus:
        if options.cdi:
            request = DeviceRequest(driver="cdi", device_ids=[f"{CDI_KIND}={uuid}" for uuid in launch.gpus])
        else:
            request = DeviceRequest(driver="nvidia", device_ids=launch.gpus, capabilities=[["gpu"]])
        host["DeviceRequests"] = [request]
        for name in NCCL_DEFAULTS.keys() - of_image:
            environment.setdefault(name, NCCL_DEFAULTS[name])
    if options.rdma and (files := rdma.device_files()):
        devices = [{"PathOnHost": file, "PathInContainer": file, "CgroupPermissions": "rw"} for file in files]
        host["Devices"] = [*host.get("Devices", ()), *devices]
        # A buffer counts once for each registration, so no figure would do. The memory limit still holds.
        host["Ulimits"] = [*host["Ulimits"], Ulimit(name="memlock", soft=-1, hard=-1)]
