"""A provider that writes down what it is asked, and hosts that a test starts for it."""

from types import SimpleNamespace

from agents.protocol import URL_PREFIX
from scheduler.control import health
from scheduler.control.tick import tick
from scheduler.scaling.asking import pools_with_requests, send_requests
from scheduler.scaling.controller import scale
from tests.support.callers import Caller, Host

H100 = "NVIDIA H100 80GB HBM3"
TERMS = {"gpus": 8, "gpu_model": "H100", "cpus": 64, "memory_gib": 512, "hourly_cost": "30", "max_nodes": 4}
_RECORDER = """#!/bin/sh
echo "$1,$GPUYARD_REQUEST_ID,$GPUYARD_POOL,$GPUYARD_NODE,$GPUYARD_POOL_SIZE,$GPUYARD_ENROLMENT_TOKEN" >>asked
[ ! -e "fail-$1" ] || { cat "fail-$1" >&2; exit 3; }
"""


class NewHost(Host):
    def __init__(self, name, token, gpus=8, model=H100, memory_gib=512):
        self.name, self.door = name, {"address": "127.0.0.1", "port": 1}
        enrolled = Caller(prefix=URL_PREFIX).post("/enrol", {"token": token, "name": name})
        assert enrolled.status_code == 200, enrolled.content
        self.http = Caller(enrolled.json()["token"], URL_PREFIX)
        cards = [{"uuid": f"GPU-{name}-{n}", "index": n, "model": model, "memory_mib": 81_559} for n in range(gpus)]
        self.inventory = {"runtime": "docker", "cpu_milli": 64_000, "memory_mib": memory_gib * 1024, "gpus": cards}
        self.sequence, self.members, self.launches, self.actions = 0, {}, {}, {}
        self.sync(inventory=self.inventory)


class Cloud:
    def __init__(self, api, clock, folder):
        self._api, self._clock, self.folder = api, clock, folder
        self.program("recorder", _RECORDER)

    def program(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def pool(self, name="burst", **terms):
        usual = {"mode": "automatic", "cooldown_s": 0} | ({} if "url" in terms else {"program": "recorder"})
        return self._api.operator.create("/node-pools", name=name, **TERMS | usual | terms)

    def fail(self, action, saying):
        (self.folder / f"fail-{action}").write_text(saying)

    def mend(self, action):
        (self.folder / f"fail-{action}").unlink()

    def asked(self, action):
        lines = (self.folder / "asked").read_text().splitlines() if (self.folder / "asked").exists() else []
        keys = "action", "id", "pool", "node", "size", "token"
        every = [SimpleNamespace(**dict(zip(keys, line.split(","), strict=True))) for line in lines]
        return [ask for ask in every if ask.action == action]

    def boot(self, number=-1, **hardware):
        ask = self.asked("add")[number]
        return NewHost(ask.node, ask.token, **hardware)

    def round(self, after_s=1, *hosts):
        """Time passes, these hosts report, and the scheduler, the autoscaler and the senders each have a turn."""
        self._clock.advance(after_s)
        health.note_working(health.WEB)
        for host in hosts:
            host.sync()
        for cluster in {host.cluster for host in hosts if hasattr(host, "cluster")}:
            cluster.report()
        tick()
        scale()
        for pool_id in pools_with_requests():
            send_requests(pool_id)
        tick()

    def state(self, name="burst"):
        return self._api.operator.read(f"/node-pools/{name}")

    def decisions(self, name="burst"):
        """The oldest first."""
        return self._api.operator.read(f"/node-pools/{name}/decisions")["results"][::-1]

    def steps(self, name="burst"):
        return [decision["step"] for decision in self.decisions(name)]
