"""The real agent and the real server in one process. The test says when the agent looks and when it syncs."""

import os
import signal
from contextlib import suppress

from agents.monitor import Monitor
from agents.node import Node
from agents.options import Options
from agents.protocol import URL_PREFIX, LogReceipt, SyncReply
from agents.runtimes.host import HostRuntime
from agents.runtimes.process import ProcessDriver
from agents.server import ServerError
from projects.actor import SYSTEM
from scheduler.control.tick import tick
from scheduler.inventory.services import register_agent
from tests.agents.rig import until
from tests.support.callers import Caller

NAME = "gpu-1"
SMALL = {"cpus": 0.05, "memory": "64MiB"}


class Line:
    """Carries syncs to the server. Logs come on other threads, which cannot see the test's transaction."""

    def __init__(self, token):
        self.http, self.down = Caller(token, URL_PREFIX), False

    def sync(self, request):
        if self.down:
            raise ServerError("The line is down.")
        response = self.http.post("/sync", request.model_dump_json().encode())
        assert response.status_code == 200, response.content
        return SyncReply.model_validate_json(response.content)

    def send_log(self, member_id, batch):
        return LogReceipt(stored=batch.offset + len(batch.lines))


class Yard:
    def __init__(self, api, state):
        self.api, self.state = api, state
        self.line = Line(register_agent(actor=SYSTEM, name=NAME, server_url="http://testserver").token)
        self.runtime = None
        state.mkdir()

    def start(self, **options):
        """Starts the agent, or another in its place."""
        driver = ProcessDriver(self.state)
        self.runtime = HostRuntime(self.state, self.line, driver)
        self.monitor = Monitor(self.state, driver, self.runtime.holdings, Options(**{"min_free_disk": 0} | options))
        self.runtime.count_gpus = self.monitor.count_gpus
        self.agent = Node(NAME, self.line, self.runtime, self.monitor, lambda _: None)
        self.monitor.look()
        self.agent.sync()
        return self

    def close(self):
        for holding in self.runtime.holdings().values() if self.runtime else ():
            for pid in holding.usage.pids if holding.usage else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def step(self, listen_s=0.0):
        """Gives the node as the API shows it."""
        self.monitor.step(listen_s, lambda: None)
        self.agent.sync()
        tick()
        return self.node()

    def node(self):
        return self.api.viewer.read(f"/nodes/{NAME}")

    def reasons(self, listen_s=0.0):
        return {gpu["index"]: gpu["out_of_service"] for gpu in self.step(listen_s)["gpus"] if gpu["out_of_service"]}

    def submit(self, gpus=0, command="exec sleep 600", **resources):
        job_id = self.api.owner.submit(gpus=gpus, command=command, resources=SMALL | resources)
        tick()
        return job_id

    def job_when(self, job_id, condition):
        def look():
            self.agent.sync()
            job = self.api.owner.job(job_id)
            return job if condition(job) else None

        return until(look)

    def run(self, *arguments, **resources):
        """Gives the id and the GPUs of a job that now runs."""
        job = self.job_when(self.submit(*arguments, **resources), lambda job: job["state"] != "starting")
        assert job["state"] == "running", job["message"]
        return job["id"], job["attempts"][-1]["members"][0]["gpus"]

    def newest_pid(self):
        holdings = self.runtime.holdings()
        return max(holdings[max(holdings)].usage.pids)

    def operate(self, action, **body):
        return self.api.operator.change(f"/nodes/{NAME}/{action}", "POST", **body)
