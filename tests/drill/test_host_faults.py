"""One real agent and a small server, under a full disk and under a clock that is set wrong."""

import time
from contextlib import closing

import pytest

from agents.protocol import Action, Ending
from tests.agents.rig import Agent, SmallServer, until
from tests.drill.host_parts import DAY_S, Disk, SkewedClock
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image

pytestmark = [pytest.mark.docker, pytest.mark.drill]


def gate(name):
    return f"until [ -e {name} ]; do sleep 0.1; done"


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    with DockerHost() as engine, closing(SmallServer()) as yard, Disk(folder / "state", folder / "output") as yard.disk:
        yard.engine, yard.image, yard.clock = engine, busybox_image(engine), SkewedClock(folder / "clock")
        environment = {"DOCKER_HOST": engine.url} | yard.clock.environment
        with Agent(folder / "state", yard.credentials(), "run", "--runtime=docker", environment=environment) as agent:
            yard.agent = agent
            yield yard


def restart(yard):
    yard.agent.kill()
    yard.inventories.clear()
    yard.agent.start()
    until(lambda: yard.inventories or yard.agent.process.poll() is not None)
    assert yard.agent.process.poll() is None


def test_a_full_disk_costs_no_line_and_no_restart_of_the_agent_runs_a_job_again(yard):
    job = yard.submit(f"echo ready; {gate('a')}; seq 5000; {gate('b')}; seq 5001 9000").printed("ready")
    with yard.disk.full():
        yard.agent.touch(job, "a")
        job.printed("5000")
        yard.disk.top_up()
        restart(yard)
        yard.down = True
        yard.disk.top_up()
        yard.agent.touch(job, "b")
        until(lambda: not yard.engine.api.containers(all=True, filters={"label": f"gpuyard.job={job.id}"}))
        yard.agent.kill()  # Its end and its last lines are now in memory alone.
        yard.down = False
        yard.agent.start()
        assert (job.ended().ending, job.report.exit_code) == (Ending.EXIT, 0)
    assert job.texts() == ["ready", *map(str, range(1, 9001))]


def test_a_job_that_meets_a_full_disk_is_given_back_and_not_failed(yard):
    until(lambda: not any(yard.agent.state.glob("members/*")) and not any(yard.agent.state.glob("trash/*")))
    with yard.disk.full():
        report = yard.submit("true").ended()
    assert (report.ending, report.detail) == (Ending.VANISHED, "It could not start, because its node's disk was full.")


@pytest.mark.parametrize("shift_s", [DAY_S, -DAY_S])
def test_a_step_of_the_clock_moves_no_deadline_and_no_end(yard, shift_s):
    ends, stays = (
        yard.submit(f"echo ready; {gate('go')}", time_left_s=3600),
        yard.submit("echo ready; sleep 3600", time_left_s=3600),
    )
    limited = yard.submit("sleep 3600", time_left_s=5)
    for job in (ends, stays):
        job.printed("ready")
    yard.clock.shift(shift_s)
    try:
        yard.agent.kill()
        before = time.monotonic()
        yard.agent.touch(ends, "go")
        until(lambda: not yard.engine.api.containers(filters={"label": f"gpuyard.job={ends.id}"}))
        time.sleep(1)  # Nobody is to pay for this second.
        yard.agent.start()
        assert 1 <= ends.ended().ended_ago_s <= time.monotonic() - before
        assert limited.ended().ending is Ending.TIME_LIMIT
        assert stays.report.ending is None
        stays.action = Action.STOP
        assert stays.ended().ending is Ending.STOPPED
        assert yard.clock.wrong_readings()
    finally:
        yard.clock.shift(0)
