import json
from decimal import Decimal

from gpuyard import Client
from tests.support.stack import wait_until


def test_a_budget_refuses_a_job_until_more_is_granted(stack, gpuyard, client, project):
    assert "hard, monthly" in gpuyard("budgets", "set", "50", "--hard", "--warn-at", "50%,90").stdout
    stack.api("PUT", f"projects/{project}/budget", {"amount": "0"})
    assert "ask for more" in gpuyard("budgets", "set", "50", code=1).stderr
    assert "has 0.00 USD left" in gpuyard("run", "--no-upload", "--", "true", code=1).stderr

    asked = json.loads(gpuyard("requests", "ask", "20", "--reason", "A deadline", "--json").stdout)
    assert "20 USD, this period" in gpuyard("requests").stdout
    with Client(stack.url, stack.token) as operator:
        assert operator.approve_request(asked["id"], more=Decimal(15)).granted == 15
    [budget] = client.budgets()
    assert (budget.available, budget.hard, budget.warn_at) == (15, True, [50, 90])
    gpuyard("run", "--no-upload", "--", "true")


def test_a_job_that_is_given_more_time_outlives_its_first_limit(gpuyard, client):
    job = client.submit({"command": "sleep 11", "time_limit": "10s"})
    wait_until(lambda: client.job(job.id).state == "running", "the job to run")
    assert client.extend(job.id, "1m").ceiling > job.ceiling
    assert "time limit of 2m" in gpuyard("extend", str(job.id), "50s").stderr
    assert client.wait(job.id).state == "succeeded"
