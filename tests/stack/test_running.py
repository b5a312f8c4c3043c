"""What a started stack offers."""

import json
import re
import stat
import tomllib

import psutil
import pytest

from tests.stack.pages import new_browser, sign_in


def test_the_banner_gives_the_address_and_a_password_that_signs_in(stack):
    assert f"Address:   {stack.url}\n" in stack.output
    with new_browser() as browser:
        assert not sign_in(browser, stack, stack.password + "x")
        assert sign_in(browser, stack, stack.password)


def test_the_banner_warns_that_plain_processes_are_not_isolated(stack):
    assert "jobs are not isolated" in stack.output


def test_the_client_works_as_the_banner_says(stack):
    config = re.search(r"export GPUYARD_CONFIG=(.+)", stack.output)[1]
    assert tomllib.loads((stack.data / "client.toml").read_text()) == {
        "url": stack.url,
        "token": stack.token,
        "project": "default",
    }
    done = stack.client("nodes", "--json", env={"GPUYARD_CONFIG": config, "GPUYARD_URL": "", "GPUYARD_TOKEN": ""})
    assert done.returncode == 0, done.stderr
    assert "sim-1" in json.dumps(json.loads(done.stdout))


@pytest.mark.parametrize(
    "name",
    ["client.toml", "stack.env", "keys.json", "admin-password", "agent/credentials.json", "fleet/credentials.json"],
)
def test_only_the_owner_reads_credentials(stack, name):
    assert stat.S_IMODE((stack.data / name).stat().st_mode) == 0o600


def test_everything_listens_on_loopback_only(stack):
    listening = {
        (name, connection.laddr.ip)
        for name, child in stack.children().items()
        for connection in child.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {(name, "127.0.0.1") for name in ("postgres", "redis", "web", "gateway", "agent")}


def test_agents_are_not_given_the_database_or_the_keys(stack):
    children = stack.children()
    for name in ("DATABASE_URL", "GPUYARD_SECRET_KEY", "GPUYARD_ENCRYPTION_KEYS"):
        assert name in children["web"].environ()
        assert name not in children["agent"].environ()


def test_a_job_runs_and_is_charged_at_the_example_rates(stack):
    job = stack.wait_for_job(stack.submit(command="echo hello"), "succeeded")
    assert stack.job_log(job["id"]) == ["hello"]
    assert float(job["cost"]) > 0


def test_a_job_keeps_files_in_a_volume_of_the_local_storage(stack):
    stack.api("POST", "projects/default/volumes", {"name": "kept", "storage": "local"})
    stack.wait_for_job(stack.submit(command="true", volumes={"kept": "/data"}), "succeeded")
    assert (stack.data / "storage/volumes/default/kept").is_dir()


def test_the_fleet_is_labelled_and_runs_a_simulated_gang(stack):
    simulated = {node["name"]: len(node["gpus"]) for node in stack.all("nodes") if node["simulated"]}
    assert simulated == {"sim-1": 8, "sim-2": 8, "sim-3": 4}
    job_id = stack.submit(command="train", simulate="1s", resources={"nodes": 2, "gpus": 8, "gpu_models": ["h100"]})
    (attempt,) = stack.wait_for_job(job_id, "succeeded")["attempts"]
    assert {member["node"] for member in attempt["members"]} == {"sim-1", "sim-2"}


def test_management_commands_find_the_running_stack(stack):
    done = stack.manage("migrate", "--check")
    assert done.returncode == 0, done.stderr
