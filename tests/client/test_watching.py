import json
from datetime import timedelta

import pytest

from gpuyard import ApiError, Client


def test_an_operator_sets_an_idle_policy_and_an_alert_s_rule(stack, gpuyard, client, project):
    stack.api("POST", "queues", {"name": project})
    assert "Only an operator" in gpuyard("idle", "set", project, code=1).stderr
    made = stack.client("idle", "set", project, "--stop-after", "2h", "--extensions", "1", "--json")
    assert json.loads(made.stdout)["stop_after_s"] == 7200
    assert [project, "15m", "30m", "2h"] in [
        line.split()[:4] for line in gpuyard("idle", "policies").stdout.splitlines()
    ]
    assert "No job is flagged" in gpuyard("idle").stderr
    assert client.idle_savings(since="2020-01-01").stops == 0

    job = client.submit({"simulate": "1s", "queue": project})
    with pytest.raises(ApiError, match="not running on a GPU"):
        client.keep_idle(job.id, timedelta(hours=1))
    with pytest.raises(ApiError, match="has not been stopped"):
        client.resume(job.id)
    client.wait(job.id)
    assert client.job_history(job.id, points=10)["simulated"]

    with Client(stack.url, stack.token) as operator:
        assert operator.change_alert_rule("gpu_hot", for_s=timedelta(minutes=3)).for_s == 180
        operator.delete_idle_policy(project)
    assert "85 °C" in gpuyard("alerts", "rules").stdout
    assert "Nothing is firing" in gpuyard("alerts").stderr
