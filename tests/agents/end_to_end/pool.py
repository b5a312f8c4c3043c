"""A stack with the looks into its database, its engine and its agent's folder that these tests need."""

from decimal import Decimal

import psycopg

from tests.support.stack import Stack, wait_until

GRACE_S = 10
MAX_PROCESSES = 64
SMALL = {"gpus": 1, "gpu_models": ["H100"], "cpus": 0.25, "memory": "64MB"}


def gate(name):
    """A command that waits for a file of that name in `Pool.work_folder`."""
    return f"until [ -e {name} ]; do sleep 0.1; done"


def containers(engine, job_id):
    listed = engine.api.containers(all=True, filters={"label": f"gpuyard.job={job_id}"})
    return [engine.api.inspect_container(container["Id"]) for container in listed]


class Pool(Stack):
    def run(self, command, resources=None, **job):
        return self.submit(command=command, resources=SMALL | (resources or {}), **job)

    def wait_for_line(self, job_id, text):
        wait_until(lambda: text in self.job_log(job_id) or self.api("GET", f"jobs/{job_id}")["ended_at"], repr(text))
        assert text in self.job_log(job_id), self.api("GET", f"jobs/{job_id}")

    def cancel(self, job_id):
        self.api("POST", f"jobs/{job_id}/cancel")
        return self.wait_for_job(job_id, "cancelled")

    def work_folder(self):
        """That of the one job that runs on the stack's own host."""
        wait_until(lambda: len(list(self.data.glob("agent/members/*"))) == 1, "earlier jobs' folders to go")
        return next(self.data.glob("agent/members/*/work"))

    def query(self, sql, *values):
        with psycopg.connect(self.setting("DATABASE_URL")) as database:
            return database.execute(sql, values).fetchall()

    def nodes_to_be_free(self, job):
        return self.all("nodes")

    def assert_settled_once(self, job, *engines):
        """The job holds nothing any more, and paid for each moment that it held something exactly once."""
        assert not any(containers(engine, job["id"]) for engine in engines)
        for node in self.nodes_to_be_free(job):
            assert (node["cpus_free"], node["memory_mib_free"]) == (node["cpus"], node["memory_mib"])
            assert {gpu["claimed"] for gpu in node["gpus"]} == {0}
        states = [event["state"] for event in self.all(f"jobs/{job['id']}/events")]
        assert states.count(job["state"]) == 1

        claims = self.query(
            "SELECT 'member:' || m.id, min(claimed_at), max(released_at) FROM scheduler_claim"
            " JOIN scheduler_member m ON m.id = member_id JOIN scheduler_attempt a ON a.id = attempt_id"
            " WHERE job_id = %s GROUP BY m.id",
            job["id"],
        )
        assert len(claims) == sum(len(attempt["members"]) for attempt in job["attempts"])
        charges = self.query(
            "SELECT source, meter, min(started_at), max(ended_at), sum(ended_at - started_at), sum(amount)"
            " FROM billing_charge WHERE reference = %s GROUP BY source, meter",
            f"job:{job['id']}",
        )
        held = [
            charge for charge in charges if charge[0].startswith("member:") and charge[1] not in ("egress", "energy")
        ]
        assert {charge[:-1] for charge in held} == {
            (source, meter, start, end, end - start) for source, start, end in claims for meter in ("cpu", "ram", "gpu")
        }
        assert sum(charge[-1] for charge in charges) == Decimal(job["cost"]) > 0
