"""What the agent makes of nodes, pods and an exporter's metrics. None of it needs a cluster."""

import pytest
from click.testing import CliRunner

from agents.cli import main
from agents.protocol import Inventory, Others, node_name
from agents.runtimes.kubernetes.devices import model_name
from agents.runtimes.kubernetes.gauges import devices_in, read_gauges
from agents.runtimes.kubernetes.inventory import belongs, describe
from agents.runtimes.kubernetes.load import loads_of, requests_of, trimmed
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.selectors import Selector, Toleration
from agents.runtimes.kubernetes.slots import gpu_requests
from agents.runtimes.kubernetes.telemetry import use_of

A100 = "NVIDIA-A100-SXM4-40GB"
GKE = "cloud.google.com/gke-"


def a_node(resources=None, labels=None, spec=None, allocatable=None, **conditions):
    capacity = {"cpu": "64", "memory": "512Gi", "pods": "110"} | vendor(resources or {})
    listed = [{"type": kind, "status": status} for kind, status in ({"Ready": "True"} | conditions).items()]
    status = {"capacity": capacity, "allocatable": capacity | (allocatable or {}), "conditions": listed}
    return {"metadata": {"name": "n1", "labels": vendor(labels or {})}, "spec": spec or {}, "status": status}


def vendor(values):
    return {name if "/" in name else f"nvidia.com/{name}": value for name, value in values.items()}


def described(node, **options):
    found = describe("east.n1", node, Others(), ClusterOptions(**options))
    Inventory.model_validate_json(found.inventory.model_dump_json())  # The server would take it.
    return found


def container(name="c", sidecar=False, **requests):
    return {"name": name, "resources": {"requests": requests}} | ({"restartPolicy": "Always"} if sidecar else {})


@pytest.mark.parametrize(
    "name",
    [
        *("NVIDIA A100-SXM4-80GB", "NVIDIA A100-PCIE-40GB", "NVIDIA A100 80GB PCIe", "NVIDIA H100 80GB HBM3"),
        *("Tesla T4", "Tesla V100-SXM2-16GB", "NVIDIA GeForce RTX 4090", "NVIDIA L40S"),
    ],
)
def test_a_model_has_the_name_that_nvml_gives_it(name):
    assert model_name(name.replace(" ", "-")) == name


@pytest.mark.parametrize(
    ("resources", "labels", "devices"),
    [
        ({"gpu": "2"}, {"gpu.product": "Tesla-T4", "gpu.memory": "15360"}, [("Tesla T4", 15360, "")] * 2),
        ({"gpu": "1"}, {"cloud.google.com/gke-accelerator": "nvidia-l4"}, [("NVIDIA L4", None, "")]),
        (
            {"gpu": "7"},
            {f"{GKE}accelerator": "nvidia-tesla-a100", f"{GKE}gpu-partition-size": "1g.5gb"},
            [("NVIDIA Tesla A100", None, "1g.5gb")] * 7,
        ),
        (
            {"gpu": "2"},
            {f"{GKE}accelerator": "nvidia-l4", f"{GKE}max-shared-clients-per-gpu": "2"},
            [("NVIDIA L4 SHARED", None, "")] * 2,
        ),
        (
            {"gpu": "7"},
            {"gpu.product": f"{A100}-MIG-1g.5gb", "gpu.memory": "4864", "mig.strategy": "single"},
            [("NVIDIA A100-SXM4-40GB", 4864, "1g.5gb")] * 7,
        ),
        (
            {"gpu": "1", "mig-1g.5gb.me": "1", "mig-3g.20gb": "0"},
            {"gpu.product": A100, "gpu.memory": "40960", "mig-1g.5gb.me.memory": "4864"},
            [("NVIDIA A100-SXM4-40GB", 40960, ""), ("NVIDIA A100-SXM4-40GB", 4864, "1g.5gb+me")],
        ),
        *(
            (
                {resource: "4"},
                {"gpu.product": product, "gpu.memory": "15360", "gpu.replicas": "4"},
                [("Tesla T4 SHARED", 3840, "")] * 4,
            )
            for resource, product in (("gpu", "Tesla-T4-SHARED"), ("gpu.shared", "Tesla-T4"))
        ),
    ],
)
def test_resources_and_labels_become_slots_that_lead_back_to_their_resources(resources, labels, devices):
    found = described(a_node(resources, labels))
    assert [(gpu.model, gpu.memory_mib, gpu.mig_profile) for gpu in found.inventory.gpus] == devices
    asked = gpu_requests(gpu.uuid for gpu in found.inventory.gpus)
    assert asked == {name: int(count) for name, count in vendor(resources).items() if count != "0"}
    assert (found.fault, found.closed, found.oddities) == (None, "", [])


@pytest.mark.parametrize(("text", "mib"), [("1288490188800m", 1228), ("1G", 953), ("1Gi", 1024), ("129e6", 123)])
def test_quantities_come_in_many_forms(text, mib):
    assert described(a_node(allocatable={"memory": text, "cpu": "3920m"})).inventory.memory_mib == mib


@pytest.mark.parametrize(
    "odd", [{"memory": "9Ei"}, {"cpu": "NaN"}, {"cpu": "-1"}, {"cpu": ""}, {"cpu": "1e999"}, {"nvidia.com/gpu": "1k"}]
)
def test_an_odd_quantity_closes_its_node_and_is_named(odd):
    assert next(iter(odd)) in described(a_node(allocatable=odd)).fault.detail


@pytest.mark.parametrize(("profile", "said"), [("INVALID", "not all cut alike"), ("1g", "'1g' as the MIG profile")])
def test_slices_of_no_known_size_are_not_offered(profile, said):
    found = described(a_node({"gpu": "7"}, {"gpu.product": f"{A100}-MIG-{profile}"}))
    assert (said in found.fault.detail, found.inventory.gpus) == (True, [])


def test_an_odd_label_leaves_one_fact_unknown():
    labels = {"gpu.product": "Tesla-T4", "gpu.memory": "lots", "cuda.runtime-version.full": "twelve"}
    found = described(a_node({"gpu": "1"}, labels | {"cuda.driver-version.full": "550.54.15"}))
    assert (found.fault, found.inventory.gpus[0].memory_mib, found.inventory.cuda_version) == (None, None, "")
    assert found.inventory.driver_version == "550.54.15"
    assert ["twelve" in found.oddities[0], "gpu.memory" in found.oddities[1]] == [True, True]


@pytest.mark.parametrize(
    ("taint", "tolerated", "closed"),
    [
        ("nvidia.com/gpu=present:NoSchedule", [], False),
        ("spot=yes:PreferNoSchedule", [], False),
        ("team=ml:NoSchedule", [], True),
        ("team=ml:NoExecute", ["team"], False),
        ("team=ml:NoExecute", ["team=ml:NoSchedule"], True),
        ("team=ml:NoSchedule", ["team=web"], True),
    ],
)
def test_taints_close_a_node_unless_they_are_tolerated(taint, tolerated, closed):
    node = a_node(spec={"taints": [Toleration.parse(taint)._asdict()]})
    reason = described(node, tolerate=tuple(map(Toleration.parse, tolerated))).closed
    assert taint in reason if closed else reason == ""


@pytest.mark.parametrize(
    ("conditions", "code", "unreachable"),
    [({"Ready": "False"}, "not_ready", False), ({"Ready": "Unknown"}, "not_ready", True)]
    + [({name: "True"}, "pressure", False) for name in ("DiskPressure", "MemoryPressure", "PIDPressure")],
)
def test_only_a_silent_kubelet_puts_a_nodes_jobs_in_doubt(conditions, code, unreachable):
    found = described(a_node(**conditions))
    assert (found.fault.code, found.unreachable) == (code, unreachable)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        *((text, True) for text in ("", "pool=gpu", " pool == gpu , a.io/zone in (a, b),!spot", "x!=1", "x notin (1)")),
        *((text, False) for text in ("pool!=gpu", "spot", "!pool", "pool=gpu,a.io/zone notin (b)", "pool=")),
    ],
)
def test_selectors_read_as_kubectls(selector, matches):
    assert Selector(selector).matches({"pool": "gpu", "a.io/zone": "b"}) == matches


def test_the_control_plane_and_other_systems_stay_out():
    taint = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    nodes = a_node(), a_node(spec={"taints": [taint]}), a_node(labels={"kubernetes.io/os": "windows"})
    assert [belongs(node, Selector(""), ClusterOptions()) for node in nodes] == [True, False, False]
    assert belongs(nodes[1], Selector(""), ClusterOptions(tolerate=(Toleration(taint["key"]),)))


def test_long_names_stay_apart():
    names = {node_name("east", "n" * 200 + end) for end in "ab"}
    assert [len(name) for name in names] == [128, 128]


@pytest.mark.parametrize(
    ("spec", "milli"),
    [
        ({"initContainers": [container(cpu="5")]}, 5000),
        ({"initContainers": [container(cpu="1")], "overhead": {"cpu": "250m"}}, 3250),
        ({"initContainers": [container(sidecar=True, cpu="1"), container(cpu="5")]}, 6000),
        ({"initContainers": [container(cpu="5"), container(sidecar=True, cpu="1")]}, 5000),
        ({"initContainers": [container(sidecar=True, cpu="1")]}, 4000),
        ({"resources": {"requests": {"cpu": "8"}}}, 8000),
    ],
)
def test_a_pods_requests_add_up_as_for_the_kubelet(spec, milli):
    containers = [container(cpu="1"), container(cpu="2"), {"name": "modest"}]
    assert requests_of({"spec": spec | {"containers": containers}})["cpu"] == milli


def test_only_live_foreign_pods_are_load_and_daemons_shrink_the_node():
    def pod(namespace="web", phase="Running", owner="ReplicaSet", labels=None, **more):
        metadata = {"namespace": namespace, "labels": labels or {}, "ownerReferences": [{"kind": owner}]}
        spec = {"containers": [container(cpu="1", memory="1G", **vendor(more))]}
        return trimmed({"metadata": metadata, "spec": spec, "status": {"phase": phase}}, "gpuyard")

    ours = {"gpuyard.io/owner": "gpuyard"}
    foreign = [pod(gpu="2", hostdev="1"), pod(phase="Pending"), pod(labels=ours)]
    residents, others = loads_of([*foreign, pod("gpuyard-a", labels=ours), pod(phase="Failed"), pod(owner="DaemonSet")])
    assert others == Others(pods=3, cpu_milli=3000, memory_mib=2862, gpus={"gpu": 2})
    assert describe("east.n1", a_node(), residents, ClusterOptions()).inventory.cpu_milli == 63_000


def row(metric, card, value, pod="", more=""):
    owner = f',namespace="gpuyard-a",pod="{pod}"' if pod else ""
    return f'DCGM_FI_{metric}{{gpu="{card}",UUID="GPU-{card}"{more}{owner}}} {value}\n'


def gauges(text, held, node=None):
    node = node or a_node({"gpu": "2"}, {"gpu.product": A100})
    held = {member: [f"east.n1:{slot}" for slot in slots] for member, slots in held.items()}
    return read_gauges(devices_in(text), described(node), held, {("gpuyard-a", "m7"): 7})


def loads(found):
    return {reading.uuid.removeprefix("east.n1:"): reading.utilisation for reading in found.slots}


def test_a_members_slot_shows_the_card_that_its_pod_was_given():
    found = gauges(row("DEV_GPU_UTIL", 0, 0) + row("DEV_GPU_UTIL", 1, 90, "m7"), {7: ["gpu:0"]})
    assert (loads(found), found.held) == ({"gpu:0": 0.9, "gpu:1": 0}, {7: ["GPU-1"]})


def test_without_pod_labels_a_members_use_is_unknown_unless_it_has_every_card():
    text = row("DEV_GPU_UTIL", 0, 0) + row("DEV_GPU_UTIL", 1, 90)
    assert (loads(found := gauges(text, {7: ["gpu:0"]})), found.held) == ({}, {})
    assert gauges(text, {7: ["gpu:0", "gpu:1"]}).held == {7: ["GPU-0", "GPU-1"]}


def test_a_placeholder_is_no_reading():
    text = row("DEV_GPU_UTIL", 0, 9223372036854775794, "m7") + row("DEV_GPU_UTIL", 1, "NaN")
    assert loads(gauges(text, {7: ["gpu:0"]})) == {"gpu:0": None, "gpu:1": None}


def test_slices_have_their_own_load_and_a_part_of_their_cards_power():
    text = row("DEV_POWER_USAGE", 0, 300)
    for instance, value, pod in ((13, 0.5, ""), (14, 0.75, "m7")):
        text += row("PROF_GR_ENGINE_ACTIVE", 0, value, pod, f',GPU_I_PROFILE="1g.5gb",GPU_I_ID="{instance}"')
    found = gauges(text, {7: ["mig-1g.5gb:0"]}, a_node({"mig-1g.5gb": "2"}, {"gpu.product": A100}))
    assert loads(found) == {"mig-1g.5gb:0": 0.75, "mig-1g.5gb:1": 0.5}
    assert [reading.power_w for reading in found.slots] == [150, 150]


def test_a_hardware_xid_ends_its_job_and_closes_the_node_until_the_card_is_held_back():
    def faults(xid, **node):
        text = row("DEV_XID_ERRORS", 0, 0) + row("DEV_XID_ERRORS", 1, xid, "m7")
        found = gauges(text, {7: ["gpu:0"]}, a_node({"gpu": "2"}, {"gpu.product": A100}, **node))
        return [(fault.gpus, fault.fatal) for fault in found.faults]

    assert faults(13) == []
    assert faults(79) == [(["east.n1:gpu:0"], True), ([], False)]
    assert faults(79, allocatable={"nvidia.com/gpu": "1"}) == [(["east.n1:gpu:0"], True)]


def test_a_members_use_is_that_of_its_containers_or_unknown():
    uses = [{"usage": {"cpu": "1500000000n", "memory": "1048576Ki"}}, {"usage": {"cpu": "0", "memory": "1Mi"}}]
    assert use_of({"containers": uses}) == {"cpus": 1.5, "memory_used_mib": 1025}
    assert use_of({"containers": []}) == use_of({"containers": [{"usage": {}}]}) == {}


@pytest.mark.parametrize(
    ("option", "value"),
    [("--node-selector", "a in b"), ("--tolerate", "a:Never"), ("--namespace", "default"), ("--advertise", "host:1")],
)
def test_a_wrong_option_is_named_before_anything_is_done(option, value, tmp_path):
    result = CliRunner().invoke(main, ["kubernetes", option, value, "--state", str(tmp_path / "state")])
    assert (result.exit_code, option in result.output, (tmp_path / "state").exists()) == (2, True, False)
