"""Stopping, killing and starting again."""

import signal
from datetime import datetime
from decimal import Decimal

import psutil
import psycopg
import pytest
import redis
import requests

from portal.local.ports import free_port
from portal.local.supervisor import is_alive
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.stack import SMALL_FLEET, Stack, wait_until


def start_waiting_job(stack):
    """The job prints 1 to 50, waits for the returned file to appear, and prints 51 to 100."""
    gate = stack.folder / "go-on"
    job_id = stack.submit(command=f"seq 50; until [ -e {gate} ]; do sleep 0.1; done; seq 51 100", time_limit="10m")
    wait_until(lambda: len(stack.job_log(job_id)) == 50, "the first lines")
    stack.wait_for_job(job_id, "running")  # The lines may arrive before the report.
    return job_id, gate


def finish_waiting_job(stack, job_id, gate):
    assert stack.api("GET", f"jobs/{job_id}")["state"] == "running"
    gate.touch()
    job = stack.wait_for_job(job_id, "succeeded")
    gate.unlink()
    assert stack.job_log(job_id) == [str(number) for number in range(1, 101)]
    assert len(job["attempts"]) == 1
    return job


def assert_charged_once(stack, job):
    """Each held meter's periods cover the job's one attempt, with no gap or overlap. All add up to its cost."""
    with psycopg.connect(stack.setting("DATABASE_URL")) as database:
        meters = database.execute(
            "SELECT sum(ended_at - started_at), min(started_at), max(ended_at), meter, sum(amount)"
            " FROM billing_charge WHERE reference = %s GROUP BY meter",
            [f"job:{job['id']}"],
        ).fetchall()
    (attempt,) = job["attempts"]
    start, end = (datetime.fromisoformat(attempt[key]) for key in ("started_at", "ended_at"))
    assert {meter[:3] for meter in meters if meter[3] not in ("egress", "energy")} == {(end - start, start, end)}
    assert sum(amount for *_, amount in meters) == Decimal(job["cost"]) > 0


def test_a_restart_keeps_data_keys_and_running_jobs(new_stack):
    stack = new_stack(fleet=SMALL_FLEET).start()
    stack.api("PUT", "projects/default/secrets/WORD", {"value": "swordfish"})
    waiting = start_waiting_job(stack)
    before = stack.password, stack.token, (stack.data / "stack.env").read_text(), stack.all("rates")
    children = stack.children().values()

    assert stack.stop(signal.SIGINT) == 0
    assert not any(map(is_alive, children))
    stack.fleet = SMALL_FLEET.replace("sim-3", "sim-4")
    stack.start()

    assert (stack.password, stack.token, (stack.data / "stack.env").read_text(), stack.all("rates")) == before
    assert {node["name"] for node in stack.all("nodes") if node["simulated"]} == {"sim-1", "sim-2", "sim-4"}
    finish_waiting_job(stack, *waiting)
    stack.wait_for_job(stack.submit(command='test "$WORD" = swordfish', secrets=["WORD"]), "succeeded")


@pytest.mark.drill
def test_a_signal_during_start_up_stops_everything_and_the_next_start_works(new_stack):
    stack = new_stack()
    # Settings read the default data folder's stack.env, which must have no say in a stack on other data.
    (stack.folder / ".gpuyard").mkdir()
    (stack.folder / ".gpuyard/stack.env").write_text(f"DATABASE_URL=postgresql://127.0.0.1:{free_port()}/other\n")
    stack.launch()
    children = wait_until(stack.children, "the database to start").values()
    assert stack.stop() == 0
    assert not any(map(is_alive, children))
    assert "Traceback" not in stack.output
    assert stack.start().api("GET", "me")["username"] == "admin"


@pytest.mark.docker
def test_after_sigkill_of_everything_a_container_runs_on_with_a_whole_log_and_one_charge():
    count = "n=0; until [ -e /tmp/enough ]; do n=$((n + 1)); echo $n; sleep 0.05; done; echo counted $n"
    with DockerHost() as host, Stack(runtime="docker", env={"DOCKER_HOST": host.url}) as stack:
        job_id = stack.submit(image=busybox_image(host), command=count, time_limit="20m")
        wait_until(lambda: Decimal(stack.api("GET", f"jobs/{job_id}")["cost"]) and stack.job_log(job_id), "a charge")
        (container,) = (each["Id"] for each in host.api.containers())

        def printed():
            return len(host.api.logs(container).splitlines())

        stack.kill_everything()
        at_the_kill = printed()
        wait_until(lambda: printed() > at_the_kill + 20, "lines that no agent was there to read")
        stack.start()
        assert stack.api("GET", f"jobs/{job_id}")["state"] == "running"
        assert [each["Id"] for each in host.api.containers(all=True)] == [container]

        at_the_start = printed()
        wait_until(lambda: len(stack.job_log(job_id)) > at_the_start, "the log to catch up")
        host.api.exec_start(host.api.exec_create(container, ["touch", "/tmp/enough"]))
        job = stack.wait_for_job(job_id, "succeeded")
        *numbers, last = stack.job_log(job_id)
        assert numbers == [str(number) for number in range(1, int(last.removeprefix("counted ")) + 1)]
        assert_charged_once(stack, job)


@pytest.mark.drill
class TestDrills:
    @pytest.fixture(scope="class")
    @classmethod
    def stack(cls):
        with Stack() as own:
            yield own

    def test_after_sigkill_of_everything_a_job_runs_on_and_is_charged_once(self, stack):
        waiting = start_waiting_job(stack)
        stack.kill_everything()
        assert_charged_once(stack, finish_waiting_job(stack.start(), *waiting))

    def test_after_sigkill_of_the_supervisor_alone_no_orphan_stays(self, stack):
        waiting = start_waiting_job(stack)
        orphans = stack.children().values()
        stack.stop(signal.SIGKILL)
        stack.start()
        assert not any(map(is_alive, orphans))
        finish_waiting_job(stack, *waiting)

    @pytest.mark.parametrize("name", ["postgres", "redis", "web", "scheduler", "chores", "beat", "agent"])
    def test_a_killed_child_is_started_again(self, stack, name):
        waiting = start_waiting_job(stack)
        victim = stack.children()[name]
        victim.kill()
        wait_until(lambda: stack.children().get(name, victim) != victim and takes_jobs(stack), f"a new {name}")
        assert f"{name} stopped, and is being started again" in stack.output
        finish_waiting_job(stack, *waiting)
        stack.wait_for_job(stack.submit(command="true"), "succeeded")

    @pytest.mark.parametrize("mishap", ["flushed", "restarted"])
    def test_losing_redis_loses_nothing_and_its_users_come_back(self, stack, mishap):
        waiting = start_waiting_job(stack)
        next_job = stack.submit(command="echo next", resources={"cpus": psutil.cpu_count()})
        broker = redis.Redis.from_url(stack.setting("REDIS_URL"), decode_responses=True)
        users = set(broker.acl_users())
        assert len(users) == 2
        if mishap == "flushed":
            broker.flushall()
            broker.acl_deluser(*users - {"default"})
        else:
            old = stack.children()["redis"]
            old.terminate()
            wait_until(lambda: stack.children().get("redis", old) != old, "a new Redis")

        finish_waiting_job(stack, *waiting)
        stack.wait_for_job(next_job, "succeeded")
        wait_until(lambda: users <= {client["user"] for client in broker.client_list()}, "the agent to reconnect")

    def test_a_changed_password_is_not_shown_and_a_revoked_token_is_replaced(self, new_stack):
        stack = new_stack().start()
        password, token = stack.password, stack.token
        change = "u = User.objects.get(username='admin'); u.set_password('my own secret'); u.save()"
        assert stack.manage("shell", "-c", change).returncode == 0
        (own,) = stack.all("tokens")
        stack.api("DELETE", f"tokens/{own['id']}")

        stack.restart()
        assert password not in stack.output
        assert "changepassword admin" in stack.output
        assert stack.token != token
        assert stack.api("GET", "me")["username"] == "admin"


def takes_jobs(stack):
    try:
        return stack.request("GET", "/readyz").ok
    except requests.ConnectionError:
        return False
