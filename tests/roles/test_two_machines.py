import re
import signal
import tomllib

import pytest

from gpuyard import Client
from portal.local.readiness import own_session
from tests.roles.machines import LED, ROLES, two_machines
from tests.support.stack import PATIENCE_S, clean_environment, wait_until

pytestmark = pytest.mark.drill

JOB = {"command": 'cp word "$GPUYARD_OUTPUT_DIR"', "resources": {"cpus": 0.1, "memory": "64MB"}}


@pytest.fixture
def plane(s3, tmp_path):
    with two_machines(tmp_path, s3.new_bucket()) as both:
        yield both


def test_two_machines_serve_one_pool_and_each_takes_over_from_the_other(plane, tmp_path):
    first, second = plane.first, plane.second

    # A process may start before the setup, and both machines may set up at once.
    first.serve("web")
    wait_until(lambda: "run `gpuyard-server setup`" in first.said("web"), "the web process to wait")
    setups = [machine.manage("setup", "--client-config", machine.folder / "client.toml") for machine in (first, second)]
    said = [setup.communicate(timeout=PATIENCE_S)[0] for setup in setups]
    assert [setup.returncode for setup in setups] == [0, 0], said
    assert len(re.findall(r"Password: \w{20}\n", "".join(said))) == 1
    assert plane.rows("SELECT username FROM projects_user") == [("admin",)]
    wait_until(lambda: first.is_ready("web"), "the web process")
    assert not any(map(first.is_ready, ("chores", *LED)))

    first.serve("chores", *LED)
    for role in LED:
        plane.wait_for(role, leader=first)
    second.serve(*ROLES)
    for role in LED:
        plane.wait_for(role, leader=first, standby=second)
    wait_until(lambda: all(map(second.is_ready, ROLES)), "every role")
    assert (second.folder / "scheduler.alive").exists()

    # The host talks to the first machine. People use either, and find the same files.
    people = {it: Client(config=it.folder / "client.toml") for it in (first, second)}
    bearer = {"Authorization": f"Bearer {tomllib.loads((first.folder / 'client.toml').read_text())['token']}"}
    with own_session("") as session:
        token = session.post(f"{second.url}/api/v1/enrolment-tokens", json={}, headers=bearer).json()["token"]
    join = ["-m", "agents", "join", "--server", first.url, "--token", token, "--runtime", "process"]
    first.start("agent", [*join, "--state", str(first.folder / "agent")], clean_environment())
    wait_until(lambda: plane.rows("SELECT FROM scheduler_node"), "the host")
    (work := tmp_path / "work").mkdir()

    def a_job_runs(word, *, through):
        (work / "word").write_text(word)
        job = people[through].submit(JOB, folder=work)
        assert people[through].wait(job.id, timeout_s=PATIENCE_S).state == "succeeded"
        people[through].download(job.id, to=tmp_path / word)
        assert (tmp_path / word / "word").read_text() == word

    a_job_runs("shared", through=second)
    assert not list(tmp_path.glob("*/data/files"))

    with plane.in_a_tick():
        first.signal(signal.SIGSTOP, "scheduler")
    a_job_runs("frozen", through=second)
    first.signal(signal.SIGCONT, "scheduler")
    wait_until(lambda: "stands by" in first.said("scheduler"), "the woken scheduler to step down")
    plane.wait_for("scheduler", leader=second, standby=first)

    with plane.in_a_tick():
        second.network.cut()
    a_job_runs("cut-off", through=first)
    second.network.mend()
    heard = "SELECT FROM portal_process WHERE seen_at > now() - interval '5 s'"
    wait_until(lambda: len(plane.rows(heard)) == 2 * len(ROLES), "every process to report again")
    for role in LED:
        plane.wait_for(role, leader=first, standby=second)

    first.signal(signal.SIGKILL, "chores", *LED)
    a_job_runs("killed", through=second)
    for role in LED:
        plane.wait_for(role, leader=second)
    since = plane.rows("SELECT now()")[0][0]
    wait_until(lambda: plane.rows("SELECT at FROM scheduler_heartbeat WHERE name = 'metering'")[0][0] > since, "chores")

    assert plane.rows("SELECT count(*), count(DISTINCT job_id) FROM scheduler_attempt") == [(4, 4)]
    check = second.manage("verify_pool")
    findings = check.communicate(timeout=PATIENCE_S)[0]
    assert check.returncode == 0, findings
    second.signal(signal.SIGTERM, *ROLES)
    assert [second.children[role].process.wait(PATIENCE_S) for role in ROLES] == [0] * len(ROLES)
