"""Small jobs, many of which fit on the test cluster at once."""

from tests.support.stack import wait_until

AWAIT = "await() { until [ -e /gpuyard/home/$1 ]; do sleep 0.2; done; }; "
SAVES = "trap 'echo saved; exit 0' TERM; echo ready; while :; do sleep 0.2; done"


def submit(stack, command=None, *, gpus=0, memory="64MB", nodes=1, **keys):
    resources = {"cpus": 0.25, "memory": memory, "gpus": gpus, "nodes": nodes}
    return stack.submit(resources=resources, **keys | ({"command": command} if command else {}))


def route_of(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def folder_of(stack, job_id):
    """Its /gpuyard, on its node's disk."""
    (pod,) = (pod for pod in stack.pods_of(job_id) if pod["status"]["phase"] == "Running")
    node = stack.kubernetes.nodes[pod["spec"]["nodeName"]]
    return node.folder / f"kubelet/pods/{pod['metadata']['uid']}/volumes/kubernetes.io~empty-dir/scratch"


def tell(stack, job_id, word):
    """Ends the job's `await WORD`, with or without an agent."""
    (folder_of(stack, job_id) / "home" / word).touch()


def lines(stack, job_id, stream):
    return [line["text"] for line in stack.all(f"jobs/{job_id}/logs") if line["stream"] == stream]


def reasons(stack, job_id):
    return [attempt["reason"] for attempt in stack.api("GET", f"jobs/{job_id}")["attempts"]]


def wait_for_end_of_command(stack, job_id):
    """As the cluster tells it. Returns the container's state."""

    def ended():
        statuses = stack.pods_of(job_id)[0]["status"]["containerStatuses"]
        return next(status for status in statuses if status["name"] == "job")["state"].get("terminated")

    return wait_until(ended, f"the command of job {job_id} to end")
