"""Plays the agents and the proxy for in-process tests of services."""

from django.utils import timezone

from scheduler.control.tick import tick
from scheduler.gateway.endpoints import confirm_routes, offer_endpoints


class Serving:
    """One service. A replica comes up healthy, unless its command is `crash` or `hang`, and stops when told."""

    def __init__(self, caller, hosts, clock=None, gpus=1, **keys):
        self.caller, self.hosts, self.clock = caller, hosts, clock
        self.document = {"scenario": "inference", "command": "serve", "resources": {"gpus": gpus}} | keys
        self.id = caller.create("/jobs", **self.document)["id"]
        self.path = f"/jobs/{self.id}/service"
        self.load = 0
        self.busy, self.sick = set(), set()  # replicas, by number
        self.routed = set()
        self.fewest_routed = None

    def update(self, **keys):
        return self.caller.post(f"{self.path}/revisions", self.document | keys)

    def shown(self):
        return self.caller.read(self.path)

    def replicas(self):
        return [(it["number"], it["revision"], it["state"]) for it in self.shown()["replicas"]]

    def events(self):
        return [event["message"] for event in self.caller.read(f"/jobs/{self.id}/events?limit=1000")["results"]]

    def run(self, rounds=1, step_s=0):
        for _ in range(rounds):
            if step_s:
                self.clock.advance(step_s)
            for host in self.hosts:
                self._report(host)
            offered = offer_endpoints().values_list("pk", "member__attempt__task__index")
            confirm_routes(dict(offered), as_of=timezone.now())
            self.routed = {number for _, number in offered}
            tick()
            if self.fewest_routed is not None:
                self.fewest_routed = min(self.fewest_routed, len(self.routed))
        return self

    def run_until(self, condition, step_s=6):
        for _ in range(40):
            if condition(self.run(step_s=step_s).shown()):
                return self.shown()
        raise AssertionError(self.shown())

    def settle(self, step_s=6):
        shown = self.run_until(
            lambda it: not it["rollout"] and it["ready"] == it["wanted"] == len(it["replicas"]), step_s
        )
        self.fewest_routed = self.fewest_routed if self.fewest_routed is not None else len(self.routed)
        return shown

    def kill(self, number, exit_code=137, rank=0):
        for host in self.hosts:
            for member_id in self._members(host):
                if (_number(host, member_id), host.launches[member_id]["rank"]) == (number, rank):
                    host.members[member_id] = _exited(member_id, "exit", exit_code)

    def _members(self, host):
        return [it for it in host.members if host.launches[it]["job_id"] == self.id]

    def _report(self, host):
        host.sync()
        for member_id in self._members(host):
            number, command = _number(host, member_id), host.launches[member_id]["command"]
            if host.members[member_id]["phase"] == "exited":
                continue
            if host.actions.get(member_id) == "stop":
                host.members[member_id] = _exited(member_id, "stopped", 143)
            elif command == "crash":
                host.members[member_id] = _exited(member_id, "exit", 3)
            elif host.actions.get(member_id) == "prepare":
                host.members[member_id] = {"id": member_id, "phase": "ready"}
            elif not host.launches[member_id]["port"]:
                host.members[member_id] = {"id": member_id, "phase": "running"}
            else:
                fault = "GET /health answered 503." if command == "hang" or number in self.sick else ""
                load = self.load / len(self.routed) if number in self.routed else 0
                host.members[member_id] = {
                    "id": member_id,
                    "phase": "running",
                    "health": {"passing": not fault, "detail": fault},
                    "traffic": {"listening": True, "open_requests": int(number in self.busy), "load": load},
                }
        host.sync()


def _number(host, member_id):
    return int(host.launches[member_id]["env"]["GPUYARD_REPLICA"])


def _exited(member_id, ending, exit_code):
    return {"id": member_id, "phase": "exited", "ending": ending, "exit_code": exit_code}
