"""Whether a shape suits a node, leaving aside what runs there."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from scheduler.core.types import DEFAULT_CPU_MILLI, DEFAULT_MEMORY_MIB, WHOLE, Gpu, Node, Shape, Span


def gpu_count(shape: Shape) -> int:
    return -(-shape.gpu_milli // WHOLE)


def shares_a_gpu(shape: Shape) -> bool:
    return 0 < shape.gpu_milli < WHOLE


def gpu_suits(shape: Shape, gpu: Gpu) -> bool:
    return (
        gpu.mig_profile == shape.mig_profile
        and (shape.gpu_models is None or gpu.model in shape.gpu_models)
        and (gpu.memory_mib or 0) >= shape.gpu_memory_mib
    )


def suitable_gpus(shape: Shape, node: Node) -> list[Gpu]:
    return [gpu for gpu in node.gpus if gpu_suits(shape, gpu)]


def domain(node: Node, span: Span) -> tuple[str, bool, str] | None:
    """Nodes with the same domain share that span. None if the node's rack or fabric is unknown."""
    if span == "cluster":
        return node.cluster, node.pods, ""
    name = node.rack if span == "rack" else node.fabric
    return (node.cluster, node.pods, name) if name else None


def host_needs(shape: Shape, node: Node) -> tuple[int, int]:
    """The CPUs and memory that the shape takes on this node."""
    cpu_milli, memory_mib = DEFAULT_CPU_MILLI, DEFAULT_MEMORY_MIB
    if shape.gpu_milli and node.gpus:
        capacity = WHOLE * len(node.gpus)
        cpu_milli = node.cpu_milli * shape.gpu_milli // capacity
        memory_mib = node.memory_mib * shape.gpu_milli // capacity
    return (
        cpu_milli if shape.cpu_milli is None else shape.cpu_milli,
        memory_mib if shape.memory_mib is None else shape.memory_mib,
    )


def _too_few_gpus(shape: Shape, nodes: Sequence[Node]) -> str:
    gpus = [gpu for node in nodes for gpu in node.gpus]
    if not gpus:
        return "the pool has no GPU"
    if not (gpus := [gpu for gpu in gpus if gpu.mig_profile == shape.mig_profile]):
        return f"the pool has no {shape.mig_profile} MIG slice" if shape.mig_profile else "every GPU is split by MIG"
    if shape.gpu_models is not None and not any(gpu.model in shape.gpu_models for gpu in gpus):
        return f"no GPU is of the model that it asks for; the pool has {', '.join(sorted({it.model for it in gpus}))}"
    if not any(gpu_suits(shape, gpu) for gpu in gpus):
        return "no suitable GPU has that much memory"
    most = max(len(suitable_gpus(shape, node)) for node in nodes)
    return f"it needs {gpu_count(shape)} matching GPUs on one node, and the most is {most}"


_Test = tuple[Callable[[Shape, Node], bool], Callable[[Shape, Sequence[Node]], str]]


def _in_its_clusters(shape: Shape, node: Node) -> bool:
    return (shape.clusters is None or node.cluster in shape.clusters) and (
        shape.waits_in is None or node.cluster in shape.waits_in
    )


_SITE_TESTS: tuple[_Test, ...] = (
    (
        lambda shape, node: node.simulated == shape.simulated,
        lambda shape, _: "the pool has no simulated node" if shape.simulated else "the pool has no real node",
    ),
    (
        lambda shape, node: node.runs_containers or not shape.needs_container,
        lambda *_: "it has no command, and no node runs containers",
    ),
    (
        lambda shape, node: node.has_door or not shape.needs_door,
        lambda *_: "it serves a port, and no node's agent is new enough for the gateway to reach it",
    ),
    (
        lambda shape, node: node.filters_traffic or not shape.needs_filter,
        lambda *_: "its project has an egress policy, and no node can enforce one",
    ),
    (
        lambda shape, node: not (node.pods and shares_a_gpu(shape)),
        lambda *_: "it asks for part of a GPU, and Kubernetes gives a pod only whole ones or MIG slices",
    ),
    (lambda shape, node: shape.storages <= node.storages, lambda *_: "no node reaches all of its volumes"),
    (
        lambda shape, node: "encryption" not in shape.volume_features or "encryption" in node.volume_features,
        lambda *_: (
            "it mounts an encrypted volume, and no node that reaches it has gocryptfs and a current agent"
            " (a Kubernetes pod cannot mount one)"
        ),
    ),
    (
        lambda shape, node: shape.volume_features <= node.volume_features,
        lambda *_: "it mounts a data set, and no node that reaches it has Docker and a current agent",
    ),
)
_GPU_TEST: _Test = (lambda shape, node: len(suitable_gpus(shape, node)) >= gpu_count(shape), _too_few_gpus)
_DRIVER_TESTS: tuple[_Test, ...] = (
    (
        lambda shape, node: shape.cuda is None or (node.cuda or (0, 0)) >= shape.cuda,
        lambda *_: "no suitable node has a driver for that CUDA version",
    ),
    (
        lambda shape, node: shape.driver is None or (node.driver or ()) >= shape.driver,
        lambda shape, _: f"no suitable node has driver {'.'.join(map(str, shape.driver or ()))} or newer",
    ),
)
_HOST_TESTS: tuple[_Test, ...] = (
    (
        lambda shape, node: host_needs(shape, node)[0] <= node.cpu_milli,
        lambda _, nodes: f"the most CPUs on a suitable node is {max(node.cpu_milli for node in nodes) / WHOLE:g}",
    ),
    (
        lambda shape, node: host_needs(shape, node)[1] <= node.memory_mib,
        lambda _, nodes: f"the most memory on a suitable node is {max(n.memory_mib for n in nodes) / 1024:.1f} GiB",
    ),
)
_TESTS = (*_SITE_TESTS, _GPU_TEST, *_DRIVER_TESTS, *_HOST_TESTS)


def software_suits(shape: Shape, node: Node) -> bool:
    """All but the amounts of GPUs, CPUs and memory."""
    return _in_its_clusters(shape, node) and all(passes(shape, node) for passes, _ in (*_SITE_TESTS, *_DRIVER_TESTS))


def software_of(node: Node) -> Hashable:
    """Nodes that agree in this agree in `software_suits`."""
    can = node.runs_containers, node.has_door, node.filters_traffic, node.volume_features, node.pods
    return node.simulated, can, node.storages, node.cuda, node.driver, node.cluster


def software_for(shape: Shape) -> Hashable:
    """Shapes that agree in this agree in `software_suits`."""
    needs = shape.needs_container, shape.needs_door, shape.needs_filter, shape.volume_features, shares_a_gpu(shape)
    return shape.simulated, needs, shape.storages, shape.cuda, shape.driver, shape.clusters, shape.waits_in


def suits(shape: Shape, node: Node) -> bool:
    return _in_its_clusters(shape, node) and all(passes(shape, node) for passes, _ in _TESTS)


def why_never(shape: Shape, nodes: Sequence[Node]) -> str | None:
    """Why the shape would not fit even if the pool were empty and all of it open, or None if it would."""
    if shape.clusters is None:
        return _why_never(shape, nodes)
    names = " and ".join(sorted(shape.clusters))
    if not (inside := [node for node in nodes if node.cluster in shape.clusters]):
        return f"it may run only in {names}, with no node at present"
    reason = _why_never(shape, inside)
    return reason and f"counting only {names}, {reason}"


def _why_never(shape: Shape, nodes: Sequence[Node]) -> str | None:
    for passes, explain in _TESTS:
        left = [node for node in nodes if passes(shape, node)]
        if not left:
            return explain(shape, nodes)
        nodes = left
    span = shape.within if shape.nodes > 1 else "cluster"
    most = max(Counter(filter(None, (domain(node, span) for node in nodes))).values(), default=0)
    if most >= shape.nodes:
        return None
    if span == "cluster" and most < len(nodes):
        kind = ", all hosts or all Kubernetes" * (len({node.pods for node in nodes}) > 1)
        return f"it needs {shape.nodes} such nodes in one cluster{kind}, and the most is {most}"
    if span == "cluster":
        return f"it needs {shape.nodes} such nodes, and the pool has {most}"
    return f"it needs {shape.nodes} such nodes in one {span}, and the most is {most}"
