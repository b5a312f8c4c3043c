"""The agent of a Kubernetes cluster, played by hand."""

from agents.protocol import URL_PREFIX
from tests.support.callers import Caller, Host


def enrol(token, name="kubernetes", kubernetes=True):
    return Caller(prefix=URL_PREFIX).post("/enrol", {"token": token, "name": name, "kubernetes": kubernetes})


class PlayedCluster:
    def __init__(self, api, name="east"):
        api.operator.create("/clusters", name=name)
        self.name, self.holder, self.nodes = name, "first", []
        self.token = api.operator.create(f"/clusters/{name}/enrolment-tokens")["token"]
        self.http = Caller(enrol(self.token).json()["token"], URL_PREFIX)

    def report(self, **changes):
        report = {"holder": self.holder, "leads": True, "nodes": [node.name for node in self.nodes]} | changes
        response = self.http.post("/cluster", report)
        assert response.status_code == 200, response.content

    def add(self, name, **facts):
        self.nodes.append(node := PlayedNode(self, f"{self.name}.{name}", **facts))
        self.report()
        node.sync(inventory=node.inventory)
        return node


class PlayedNode(Host):
    def __init__(self, cluster, name, gpus=4, cpus=32, memory_gib=256):
        self.cluster, self.name, self.http, self.status = cluster, name, cluster.http, {}
        slots = [{"uuid": f"{name}:gpu:{n}", "index": n, "model": "NVIDIA H100 80GB HBM3"} for n in range(gpus)]
        self.inventory = {"runtime": "kubernetes", "cpu_milli": cpus * 1000, "memory_mib": memory_gib * 1024}
        self.inventory["gpus"] = slots
        self.door, self.sequence = {"address": "127.0.0.1", "port": 1}, 0
        self.members, self.launches, self.actions = {}, {}, {}

    def sync(self, **extra):
        return super().sync(status={"holder": self.cluster.holder} | self.status, **extra)

    def tell(self, **status):
        self.status = status
        self.sync()
