"""In-process callers of the API and of the agent protocol."""

import json
from urllib.parse import urlencode

from django.test import Client

from agents.protocol import URL_PREFIX
from projects.actor import SYSTEM
from projects.services.accounts import create_token
from scheduler.control.tick import tick
from scheduler.inventory.models import Agent, Cluster
from scheduler.inventory.services import register_agent


class Caller:
    def __init__(self, token=None, prefix="/api/v1"):
        self.token, self.prefix = token, prefix

    def request(self, method, path, body=None, content_type="application/json", headers=None):
        data = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        url = path if path.startswith("http") else self.prefix + path
        return Client().generic(method, url, data, content_type, headers=headers)

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def put(self, path, body=None, **options):
        return self.request("PUT", path, body, **options)

    def read(self, path):
        response = self.get(path)
        assert response.status_code == 200, response.content
        return response.json()

    def create(self, path, **body):
        response = self.post(path, body)
        assert response.status_code == 201, response.content
        return response.json()

    def change(self, path, method="PATCH", **body):
        response = self.request(method, path, body)
        assert response.status_code == 200, response.content
        return response.json()

    def submit(self, gpus=0, nodes=1, **keys):
        """Gives the job's id."""
        resources = {"gpus": gpus, "nodes": nodes} | keys.pop("resources", {})
        response = self.post("/jobs", {"command": "true", "resources": resources} | keys)
        assert response.status_code == 201, response.content
        return response.json()["id"]

    def job(self, job_id):
        return self.read(f"/jobs/{job_id}")


class Callers:
    def __init__(self, cast):
        self._cast = cast
        self.nobody = Caller()

    def __getattr__(self, name):
        setattr(self, name, Caller(create_token(actor=SYSTEM, user=getattr(self._cast, name), name="test")[1]))
        return getattr(self, name)


class Host:
    """An agent that does only what the test says. `members` maps a member's id to its report."""

    def __init__(self, name, gpus=0, model="NVIDIA H100 80GB HBM3", cpus=64, memory_gib=512, runtime="docker", **facts):
        self.name = name
        self.credentials = register_agent(
            actor=SYSTEM, name=name, server_url="http://testserver", simulated=runtime == "simulated"
        )
        if cluster := facts.pop("cluster", None):
            Agent.objects.filter(name=name).update(cluster=Cluster.objects.get_or_create(name=cluster)[0])
        self.http = Caller(self.credentials.token, URL_PREFIX)
        self.inventory = {
            "runtime": runtime,
            "cpu_milli": cpus * 1000,
            "memory_mib": memory_gib * 1024,
            "cuda_version": "12.4" if gpus else "",
            "gpus": [
                {"uuid": f"GPU-{name}-{n}", "index": n, "model": model, "memory_mib": 81_559} for n in range(gpus)
            ],
        } | facts
        self.door = None if runtime == "simulated" else {"address": "127.0.0.1", "port": 1}  # None: an old agent
        self.sequence = 0
        self.members, self.launches, self.actions = {}, {}, {}
        self.sync(inventory=self.inventory)

    def sync(self, **extra):
        self.sequence += 1
        request = {"node": self.name, "sequence": self.sequence, "members": list(self.members.values())}
        response = self.http.post("/sync", request | {"door": self.door} | extra)
        assert response.status_code == 200, response.content
        orders = response.json()["orders"]
        self.actions = {order["id"]: order["action"] for order in orders}
        for order in orders:
            if order["launch"]:
                self.launches[order["id"]] = order["launch"]
                self.members[order["id"]] = {"id": order["id"], "phase": "preparing"}
        self.members = {
            id: report for id, report in self.members.items() if id in self.actions or report["phase"] != "exited"
        }
        return orders

    def member_of(self, job_id):
        return next(id for id in self.members if self.launches[id]["job_id"] == job_id)

    def launch_of(self, job_id):
        return self.launches[self.member_of(job_id)]

    def action_for(self, job_id):
        self.sync()
        return self.actions.get(self.member_of(job_id))

    def report(self, job_id, phase, **details):
        member_id = self.member_of(job_id)
        self.members[member_id] = {"id": member_id, "phase": phase, **details}
        self.sync()

    def start(self, job_id):
        tick()
        self.sync()
        self.report(job_id, "running")

    def finish(self, job_id, exit_code=0, ending="exit", **details):
        self.report(job_id, "exited", ending=ending, exit_code=exit_code, **details)

    def print(self, job_id, *texts, offset=0, stream="stdout", unfinished=()):
        batch = {
            "offset": offset,
            "lines": [{"stream": stream, "text": text} for text in texts],
            "unfinished": [{"stream": stream, "text": text} for text in unfinished],
        }
        return self.http.post(f"/members/{self.member_of(job_id)}/logs", batch)

    def put_output(self, job_id, path, content):
        return self.http.put(f"/members/{self.member_of(job_id)}/outputs?{urlencode({'path': path})}", content)
