"""A cluster's agent, with the rights of the shipped manifests and no others."""

import yaml

from tests.agents.rig import Agent
from tests.support.cluster import SERVER_ADDRESS
from tests.support.kubernetes.cluster import STORAGE_CLASS
from tests.support.kubernetes.images import BUSYBOX
from tests.support.stack import ROOT, wait_until

ACCOUNT = ("gpuyard", "gpuyard-agent")
RIGHTS = ROOT / "deploy/kubernetes/rights.yaml"


def grant_rights(kubernetes):
    """Returns a kubeconfig of the agent's account."""
    kubernetes.kubectl("apply", "--server-side", "-f", RIGHTS)
    token = kubernetes.token_of(*ACCOUNT)

    def policies_hold():
        namespace = {"metadata": {"name": "not-the-agents"}}
        reply = kubernetes.request("POST", "/api/v1/namespaces?dryRun=All", namespace, token=token)
        return "ValidatingAdmissionPolicy" in reply.text

    wait_until(policies_hold, "the admission policies")
    return kubernetes.kubeconfig_of(*ACCOUNT)


def make_home(kubernetes, namespace):
    """For a further agent, which keeps its Secret and Lease in a namespace of its own."""
    roles = [each for each in yaml.safe_load_all(RIGHTS.read_text()) if each["kind"] in ("Role", "RoleBinding")]
    for role in roles:
        role["metadata"]["namespace"] = namespace
    kubernetes.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}, *roles)


class PodAgent(Agent):
    code_when_discarded = None  # Its pod is deleted.

    def __init__(
        self, kubernetes, state, kubeconfig, *arguments, namespace="gpuyard", credentials=None, environment=None
    ):
        options = ["--kubeconfig", kubeconfig, "--helper-image", BUSYBOX, "--address", SERVER_ADDRESS]
        options += ["--storage", f"{kubernetes.shared}={STORAGE_CLASS}", "--namespace", namespace]
        super().__init__(state, credentials, "kubernetes", *options, *arguments, environment=environment)
        self._kubernetes, self._namespace = kubernetes, namespace

    def touch(self, job, name):
        (self.work_folder(job) / name).touch()

    def has(self, job, name):
        return (self.work_folder(job) / name).exists()

    def wait_for_end(self, job):
        def has_ended():
            return any("terminated" in each["state"] for each in self._pod(job)["status"]["containerStatuses"])

        wait_until(has_ended, "the kubelet to report the end")

    def has_seen_success(self, job):
        return any('"exit_code":0' in text for text in self._pod(job)["metadata"]["annotations"].values())

    def leavings(self, job):
        query = {"labelSelector": self._selector(job)}
        objects = [self._kubernetes.api("GET", f"/api/v1/{kind}", params=query) for kind in ("pods", "secrets")]
        return super().leavings(job) + [item for listed in objects for item in listed["items"]]

    def _selector(self, job):
        return f"gpuyard.io/owner={self._namespace},gpuyard.io/member={job.id}"

    def _pod(self, job):
        (pod,) = self._kubernetes.pods(self._selector(job))
        return pod

    def work_folder(self, job):
        pod = self._pod(job)
        node = self._kubernetes.nodes[pod["spec"]["nodeName"]]
        return node.folder / "kubelet/pods" / pod["metadata"]["uid"] / "volumes/kubernetes.io~empty-dir/scratch/work"
