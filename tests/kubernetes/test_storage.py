"""Volumes, data sets and checkpoints in pods, on a storage that Docker's hosts share."""

import stat

import pytest
import yaml

from agents.errors import CannotStart
from agents.runtimes.kubernetes.api import Api
from agents.runtimes.kubernetes.problems import Problems
from agents.runtimes.kubernetes.storage import ClusterStorage
from agents.runtimes.kubernetes.streams import PodLine
from tests.kubernetes.test_streams import launch_of
from tests.support.kubernetes.images import BUSYBOX
from tests.support.stack import ROOT, wait_until

SMALL = {"cpus": 0.2, "memory": "64MB"}


def ask_only_the_cluster(stack):
    """The stack's own host reaches `shared` too, and would serve its files."""
    script = (
        "from projects.models import Storage; from scheduler.inventory.models import Cluster\n"
        f"storage = Storage.objects.create(name='pods', path='{stack.kubernetes.shared}/', everywhere=False)\n"
        "Cluster.objects.get(name='kube').storages.add(storage)"
    )
    assert stack.manage("shell", "-c", script).returncode == 0


def test_a_pod_has_its_own_folders_and_no_others_and_its_agent_serves_and_measures_them(pod_stack, tmp_path):
    stack, shared = pod_stack, pod_stack.kubernetes.shared
    ask_only_the_cluster(stack)
    (tmp_path / "labels").write_text("cat\n")
    for words in (
        ("volumes", "create", "results", "--storage", "pods", "--quota", "2MB"),
        ("volumes", "put", tmp_path / "labels", "results"),
        ("datasets", "publish", "scans", "--storage", "pods", "--everyone"),
        ("datasets", "put", tmp_path / "labels", "scans"),
    ):
        done = stack.client(*words, env={"GPUYARD_PROJECT": "default"})
        assert done.returncode == 0, done.stderr
    (shared / "scans-neighbour").write_text("not for jobs")
    (shared / "datasets/scans").chmod(0o777)

    script = """
        cat $GPUYARD_VOLUME_RESULTS/labels /data/labels; touch /data/new 2>&1; id -u >/results/uid
        find / -name scans-neighbour -o -name uid -path '/results/*' 2>/dev/null
        echo ready; until [ -e /results/go ]; do sleep 0.2; done; head -c 4000000 /dev/urandom >/results/big; sleep 600
    """
    job = stack.submit(command=script, volumes={"results": "/results", "scans": "/data"}, resources=SMALL)
    stack.wait_for_line(job, "ready")
    assert sorted(stack.job_log(job)) == [
        "/results/uid",
        "cat",
        "cat",
        "ready",
        "touch: /data/new: Read-only file system",
    ]
    folder = (shared / "volumes/default/results").stat()
    uid = int(stack.request("GET", "projects/default/volumes/results/download?path=uid").text)
    assert (folder.st_uid, stat.S_IMODE(folder.st_mode)) == (uid, 0o700)

    stack.api("PUT", "projects/default/volumes/results/folders", {"path": "go"})
    assert stack.wait_for_job(job, "failed")["reason"] == "volume_full"
    stack.api("DELETE", "projects/default/volumes/results")
    wait_until(lambda: not (shared / "volumes/default/results").exists(), "the volume to be erased")


def test_a_checkpoint_goes_from_a_pod_to_a_docker_host_and_back_as_a_copy(pod_stack, docker_host):
    stack = pod_stack
    script = """
        cd $GPUYARD_CHECKPOINT_DIR; echo $GPUYARD_ATTEMPT >>steps; echo steps $(cat steps)
        [ $GPUYARD_ATTEMPT = 3 ] && exit; until [ -e $HOME/go ]; do sleep 0.2; done; exit 1
    """
    job = stack.submit(command=script, retries=2, resources=SMALL)
    for line, following in (("steps 1", [docker_host.name]), ("steps 1 2", stack.pod_nodes)):
        stack.wait_for_line(job, line)
        stack.drain_all_but(*following)
        stack.client("exec", job, "--", "touch", "/gpuyard/home/go")
    stack.wait_for_job(job, "succeeded")
    assert stack.job_log(job)[-1] == "steps 1 2 3"
    assert [node in stack.pod_nodes for (node,) in stack.nodes_of(job)] == [True, False, True]
    attempts = sorted(stack.kubernetes.shared.glob(f"checkpoints/default/{job}-0/*/steps"))
    assert [file.read_text().split() for file in attempts] == [["1"], ["1", "2"], ["1", "2", "3"]]


def test_a_claim_on_another_folder_than_the_agents_fails_the_start_and_is_a_problem(kubernetes, tmp_path):
    (own := tmp_path / "own").mkdir()
    api, problems = Api(str(kubernetes.kubeconfig)), Problems()
    storage = ClusterStorage(api, problems, tmp_path, [f"{own}=shared"])
    launch = launch_of(checkpoint={"root": str(own), "path": "checkpoints/vision/1-0"})
    given = storage.prepare("default", launch, lambda _: None)
    helper = {"name": "helper", "image": BUSYBOX, "command": ["sleep", "600"], "volumeMounts": given.helper_mounts}
    spec = {"nodeName": "node-1", "containers": [helper], "volumes": given.volumes, "terminationGracePeriodSeconds": 0}
    path = "/api/v1/namespaces/default/pods"
    kubernetes.api("POST", path, {"metadata": {"name": "elsewhere"}, "spec": spec})
    try:
        wait_until(lambda: kubernetes.api("GET", f"{path}/elsewhere")["status"]["phase"] == "Running", "the pod")
        with pytest.raises(CannotStart, match=f"is not the storage at {own}"):
            storage.verify(PodLine(api, "default", "elsewhere"), "helper", launch)
    finally:
        kubernetes.api("DELETE", f"{path}/elsewhere")
    assert [problem.code for problem in problems.listed()] == ["storage_differs"]


@pytest.mark.usefixtures("agents_kubeconfig")
def test_the_shipped_storage_is_valid_and_only_gpuyards_namespaces_may_claim_it(kubernetes):
    folder = ROOT / "deploy/kubernetes/storage"
    built = kubernetes.kubectl("kustomize", "--load-restrictor", "LoadRestrictionsNone", folder)
    kubernetes.kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-", stdin=built)
    kubernetes.kubectl("apply", "--server-side", "-f", folder / "policy.yaml")
    claim = yaml.safe_load((folder / "claim.yaml").read_text())

    def claiming(namespace, annotations=None, **spec):
        body = {"metadata": {"name": "claim", "annotations": annotations}, "spec": claim["spec"] | spec}
        return kubernetes.request("POST", f"/api/v1/namespaces/{namespace}/persistentvolumeclaims?dryRun=All", body)

    wait_until(lambda: "only for GPUyard's namespaces" in claiming("default").text, "the policy")
    by_annotation = {"volume.beta.kubernetes.io/storage-class": "gpuyard-storage"}
    assert claiming("default", by_annotation, storageClassName=None).status_code == 403
    assert claiming("default", storageClassName="other").ok
    assert claiming("gpuyard").ok
