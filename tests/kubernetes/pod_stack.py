"""The real stack, with the agent of a real cluster joined under the rights of the shipped manifests."""

from contextlib import ExitStack, contextmanager

from tests.agents.end_to_end.pool import Pool
from tests.kubernetes.pod_agent import PodAgent
from tests.support.cluster import Cluster, Host
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.kubernetes.images import BUSYBOX
from tests.support.stack import wait_until
from tests.support.stand_in_gpus import stand_in_gpus

CLUSTER = "kube"
GRACE_S = 15


class PodStack(Cluster, Pool):
    agent: PodAgent

    def __init__(self, kubernetes, env):
        super().__init__(kubernetes.switch, env)
        self.kubernetes = kubernetes
        self.pod_nodes = [f"{CLUSTER}.{name}" for name in kubernetes.nodes]

    def pods_of(self, job_id):
        return self.kubernetes.pods(f"gpuyard.io/job={job_id}")

    def nodes_of(self, job_id):
        """For each attempt, its nodes' names by rank."""
        attempts = self.api("GET", f"jobs/{job_id}")["attempts"]
        return [[member["node"] for member in attempt["members"]] for attempt in attempts]

    def nodes_to_be_free(self, job):
        """Only its own, as other tests leave odd nodes in the pool."""
        return [self.api("GET", f"nodes/{name}") for names in self.nodes_of(job["id"]) for name in names]

    def enrolment_token(self, cluster):
        return self.api("POST", f"clusters/{cluster}/enrolment-tokens")["token"]

    def drain_all_but(self, *names):
        for node in self.all("nodes"):
            if node["draining"] == (node["name"] in names):
                self.api("PATCH", f"nodes/{node['name']}", {"draining": node["name"] not in names})

    @contextmanager
    def docker_host(self, number=1):
        """A host in the default cluster, with busybox, two stand-in H100s and the storage `shared`."""
        with DockerHost() as engine:
            busybox_image(engine)
            host = Host(self, number, engine)
            (gpus := self.folder / f"gpus-{number}").mkdir()
            host.agent.environment |= stand_in_gpus(gpus, 2)
            with host.agent:
                self.wait_for_node(host.name)
                yield host
                self._end_jobs()

    def logs(self):
        lines = self.agent.output().splitlines()[-40:] if hasattr(self, "agent") else []
        return "\n".join([super().logs(), "--- the cluster's agent", *lines])


@contextmanager
def open_pod_stack(kubernetes, kubeconfig):
    """The stack's own host has the process runtime and two stand-in H100s, and is drained."""
    (gpus := kubernetes.folder / "stand-in-gpus").mkdir(exist_ok=True)
    env = {"GPUYARD_DEFAULT_IMAGE": BUSYBOX, "GPUYARD_GRACE_S": str(GRACE_S)} | stand_in_gpus(gpus, 2)
    with ExitStack() as held:
        stack = held.enter_context(PodStack(kubernetes, env))
        stack.prepare(kubernetes.shared)
        stack.api("POST", "clusters", {"name": CLUSTER})
        joining = ["--server", stack.url, "--token", stack.enrolment_token(CLUSTER)]
        stack.agent = held.enter_context(PodAgent(kubernetes, stack.folder / CLUSTER, kubeconfig, *joining))
        held.callback(stack._end_jobs)

        def joined():
            assert stack.agent.process.poll() is None, stack.agent.output()
            return set(stack.pod_nodes) <= {node["name"] for node in stack.all("nodes") if node["state"] == "ready"}

        wait_until(joined, "the cluster's nodes")
        yield stack
