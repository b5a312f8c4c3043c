"""The test cluster itself, where other tests rest on it without showing it."""

from pathlib import Path

import psutil
import pytest

from portal.local.supervisor import is_alive
from tests.support.cluster import SERVER_ADDRESS
from tests.support.kubernetes.cluster import Kubernetes, open_kubernetes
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


@pytest.mark.kubernetes
def test_a_start_that_fails_leaves_nothing_behind(monkeypatch):
    earlier, processes, paths = set(psutil.Process().children()), [], []

    def fail(cluster):
        nodes = cluster.nodes.values()
        wait_until(lambda: all((node.folder / "containerd.sock").exists() for node in nodes), "containerd")
        for daemon in set(psutil.Process().children()) - earlier:
            processes.extend([daemon, *daemon.children(recursive=True)])
        namespaces = [cluster.switch, *(node.namespace for node in nodes)]
        paths.extend(filter(Path.exists, [cluster.folder, *(Path("/run/netns", name) for name in namespaces)]))
        raise OSError("No API server today.")

    monkeypatch.setattr(Kubernetes, "_start_api_server", fail)
    with pytest.raises(OSError, match="today"), open_kubernetes():
        pass
    assert (len(paths), len(processes) >= 7) == (4, True)  # etcd, and three for each node
    assert [*filter(Path.exists, paths), *filter(is_alive, processes)] == []
