import pytest

pytestmark = pytest.mark.drill


def test_a_stack_that_cannot_have_traefik_runs_jobs_and_lets_people_in(new_stack):
    stack = new_stack(env={"GPUYARD_TRAEFIK": "/no/such/program"}).start()
    assert "Going on without the gateway" in stack.output
    assert "has no gateway" in stack.request("POST", "jobs", json={"scenario": "notebook"}).json()["detail"]
    job = stack.wait_for_job(stack.submit(command="sleep 600"), "running")["id"]
    assert stack.client("exec", job, "--", "echo", "inside").stdout == "inside\n"
