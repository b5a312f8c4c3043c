"""What tests of the ledger do again and again."""

from decimal import Decimal

from billing.models import Charge
from scheduler.control.accounting import keep_accounts
from scheduler.control.metering import meter_running_jobs
from tests.support.callers import Caller

GIB, KWH = 2**30, 3_600_000


def chores():
    meter_running_jobs()
    keep_accounts()


def read(host, job_id, **counts):
    """A sync with the job's running totals."""
    host.sync(telemetry={"members": [{"id": host.member_of(job_id), **counts}]})


def finish(host, job_id, ended_ago_s=0, **counts):
    host.finish(job_id, ended_ago_s=ended_ago_s, totals={"id": host.member_of(job_id), **counts})


def checkpoint(host, job_id):
    assert (
        Caller(host.launch_of(job_id)["secrets"]["GPUYARD_TOKEN"]).post(f"/jobs/{job_id}/checkpoint").status_code < 300
    )


def fail_gpu(host, job_id):
    fault = {"code": "xid_79", "detail": "It fell off the bus.", "gpus": host.launch_of(job_id)["gpus"][:1]}
    host.sync(faults=[fault | {"fatal": True}])
    host.finish(job_id, 143, "stopped")


def survey(host, root, *folders):
    """Answers the order for that root, if there is one. Each folder is a project, a volume and its GiB."""
    orders = [order for order in host.http.post("/surveys", {}).json()["orders"] if order["root"] == root]
    sizes = [{"project": project, "volume": name, "size": gib and gib * GIB} for project, name, gib in folders]
    for order in orders:
        assert host.http.post("/sizes", {"ticket": order["ticket"], "folders": sizes}).status_code == 204
    return orders


def total(column="amount", **only):
    return sum(Charge.objects.filter(**only).values_list(column, flat=True), Decimal(0))


def refusal(response):
    assert response.status_code in (400, 409), response.content
    return response.json()["detail"]
