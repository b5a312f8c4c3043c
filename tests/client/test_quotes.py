import json
import re
from datetime import timedelta

from tests.support.stack import wait_until

JOB = "simulate: 1h\ntime_limit: 2h\nresources: {gpus: 1}\n"


def test_a_job_file_is_quoted_and_an_option_ordered_and_then_forecast_by_the_worker(gpuyard, client, work):
    (work / "job.yaml").write_text(JOB)
    done = gpuyard("quote", "job.yaml")
    assert re.match(r"Simulated\. Starts now, about [0-9.]+ USD, at most [0-9.]+ USD\.\n", done.stdout)
    assert re.search(r"^a100 +now .* in 1h .*USD +cheapest", done.stdout, re.MULTILINE)
    quote_id = re.search(r"--quote (\S+)", done.stderr)[1]
    job_id = int(gpuyard("submit", "job.yaml", "--quote", quote_id, "--option", "a100").stdout)
    try:
        forecast = wait_until(lambda: (job := client.job(job_id)).state == "running" and job.forecast, "a forecast")
        job = client.job(job_id)
        assert job.raw["resources"]["gpu_models"] == ["A100"]
        assert job.started_at < forecast.finish.likely < job.started_at + timedelta(hours=2, minutes=5)
        assert re.search(r"^Finishes +about ", gpuyard("show", job_id).stdout, re.MULTILINE)
    finally:
        client.cancel(job_id)


def test_options_and_the_sdk_give_the_same_quote_as_a_file(gpuyard, client):
    flags = json.loads(gpuyard("quote", "--gpus", 1, "--simulate", "1h", "-t", "2h", "--json", "--", "ls", "-l").stdout)
    quote = client.quote(JOB.encode())
    assert [it["cost"] for it in flags["options"]] == [it.cost.raw for it in quote.options]
    assert 0 < quote.as_written.cost.expected < quote.as_written.cost.ceiling


def test_wrong_requests_say_what_would_do(gpuyard):
    assert "nearest that can run has 8 GPUs" in gpuyard("quote", "--gpus", 9, "--simulate", "1m", code=1).stderr
    assert "Cannot read the job file gone.yaml" in gpuyard("quote", "gone.yaml", code=1).stderr
    assert "not both" in gpuyard("quote", "job.yaml", "--gpus", 1, code=2).stderr
