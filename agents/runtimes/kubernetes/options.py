from dataclasses import dataclass
from typing import Any

from agents.runtimes.kubernetes.selectors import Toleration

GPU_TAINT = Toleration("nvidia.com/gpu")


@dataclass(frozen=True)
class ClusterOptions:
    """What an operator says about a cluster, on the agent's command line."""

    kubeconfig: str = ""
    context: str = ""
    namespace: str = "gpuyard"  # the agent's own, and the first part of each project's
    node_selector: str = ""
    tolerate: tuple[Toleration, ...] = ()
    rack_label: str = "topology.kubernetes.io/rack"
    fabric_label: str = "topology.kubernetes.io/zone"
    exporter_namespace: tuple[str, ...] = ("gpu-operator", "nvidia-gpu-operator", "kube-system", "monitoring")
    exporter_selector: str = ""
    exporter_port: int = 9400
    address: str = ""
    door_port: int = 0
    advertise: str = ""  # ADDRESS:PORT
    enforces_policies: bool = False
    storage: tuple[str, ...] = ()
    helper_image: str = "busybox:1.37-musl"
    runtime_class: str = ""
    max_scratch: float = 0  # GiB; 0 is half of the node's disk
    always_pull: bool = False
    rdma_resource: str = ""

    def tolerated(self) -> tuple[Toleration, ...]:
        return (GPU_TAINT, *self.tolerate)

    def tolerations(self) -> list[dict[str, Any]]:
        """For a pod's manifest."""
        return [toleration.manifest() for toleration in self.tolerated()]
