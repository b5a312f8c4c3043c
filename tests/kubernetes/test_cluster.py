"""The test cluster itself, where other tests rest on it without showing it."""

from tests.support.cluster import SERVER_ADDRESS
from tests.support.kubernetes.images import BUSYBOX
from tests.support.kubernetes.node import GPUS
from tests.support.stack import wait_until

PODS = "/api/v1/namespaces/default/pods"


def ended(kubernetes, name, command, gpus):
    container = {"name": "job", "image": BUSYBOX, "command": command, "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    spec = {"nodeName": "node-2", "restartPolicy": "Never", "containers": [container]}
    kubernetes.api("POST", PODS, {"metadata": {"name": name}, "spec": spec})
    wait_until(lambda: kubernetes.api("GET", f"{PODS}/{name}")["status"]["phase"] in ("Succeeded", "Failed"), name)
    return kubernetes.api("DELETE", f"{PODS}/{name}")["status"]


def test_a_kubelet_gives_out_its_gpus_and_no_more_and_a_pod_reaches_the_switch(kubernetes):
    command = ["nc", SERVER_ADDRESS, "6443", "-e", "true"]
    assert ended(kubernetes, "too-many", command, GPUS + 1)["reason"] == "OutOfnvidia.com/gpu"
    assert ended(kubernetes, "all", command, GPUS)["phase"] == "Succeeded"
