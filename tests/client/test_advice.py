import json

SCRIPT = "echo one; echo 'a warning' >&2; echo 'Error: survived'; echo Two; echo \"No module named 'timm'\"; exit 1"


def test_a_failure_is_explained_and_its_log_is_filtered(gpuyard, client):
    assert "A package is missing." in gpuyard("run", "--", "sh", "-c", f"exec 2>&1; {SCRIPT}", code=1).stderr
    job_id = client.jobs()[0].id
    for command in ("why", "show"):
        assert "Evidence (line 5): No module named 'timm'" in gpuyard(command, job_id).stdout
    assert client.failure(job_id).cause == json.loads(gpuyard("why", "--json", job_id).stdout)["cause"]

    assert gpuyard("logs", "--search", "tWO", job_id).stdout == "Two\n"
    assert gpuyard("logs", "--from-error", job_id).stdout.startswith("Error: survived\nTwo\n")
    assert gpuyard("logs", "--errors", "-f", job_id).stdout == "Error: survived\nNo module named 'timm'\n"
    assert [line.seq for line in client.logs(job_id) if line.error] == [3, 5]
    assert "200 characters" in gpuyard("logs", "--search", "x" * 201, job_id, code=1).stderr

    assert "It failed" in gpuyard("efficiency", job_id).stdout
    assert [use.resource for use in client.efficiency(job_id).uses] == ["cpu", "memory", "time"]
