"""Jobs outlive their agent, and outages of the server."""

import time

from agents.protocol import Action, Ending, Phase
from tests.agents.rig import until


def gate(name):
    return f"touch at-{name}; until [ -e {name} ]; do sleep 0.05; done"


def test_the_log_is_whole_and_single_across_kills_of_the_agent(yard):
    # Enough to pass several segments of the spool, with a kill in the middle of a secret and of a character.
    pad = "." * 3_000  # In all, less than a kubelet rotates at.
    count = f"seq {{}} {{}} | sed 's/$/{pad}/'".format
    torn = f"printf 'key: hunt'; printf '\\343\\201' >&2; {gate('a')}; echo er2; printf '\\202\\n' >&2"
    job = yard.submit(
        f"{count(1, 1_500)}; {torn}; {count(1_501, 3_000)}; {gate('b')}; exit 5", secrets={"K": "hunter2"}
    )
    until(lambda: job.lines)
    yard.agent.kill()
    yard.agent.start()
    until(lambda: len(job.lines) == 1_500 and yard.agent.has(job, "at-a"))
    yard.agent.kill()
    yard.agent.touch(job, "a")
    yard.agent.start()
    until(lambda: len(job.lines) > 1_600)
    yard.agent.kill()
    yard.agent.touch(job, "b")
    yard.agent.start()
    assert (job.ended().ending, job.report.exit_code) == (Ending.EXIT, 5)
    numbers = [f"{number}{pad}" for number in range(1, 3_001)]
    assert job.texts("stdout") == [*numbers[:1_500], "key: ***", *numbers[1_500:]]
    assert job.texts("stderr") == ["あ"]


def test_a_new_agent_takes_over_members_in_every_phase(yard):
    waiting = yard.submit("echo ran", action=Action.PREPARE)
    until(lambda: waiting.phase is Phase.READY)
    saver = f"trap 'echo term' TERM; echo ready; ({gate('a')}); {gate('b')}"
    stopping = yard.submit(saver, grace_s=300).printed("ready")
    running = yard.submit("echo ready; sleep 300").printed("ready")
    stopping.action = Action.STOP
    stopping.printed("term")
    limited = yard.submit("sleep 300", time_left_s=3)
    until(lambda: limited.phase is not None)
    yard.agent.process.terminate()
    assert yard.agent.process.wait(30) == 0
    waiting.action = Action.RUN
    yard.agent.start()
    assert limited.ended().ending is Ending.TIME_LIMIT
    assert (waiting.ended().exit_code, waiting.texts()) == (0, ["ran"])
    assert running.phase is stopping.phase is Phase.RUNNING
    running.action = Action.STOP
    yard.agent.touch(stopping, "b")
    assert (running.ended().ending, running.report.exit_code) == (Ending.STOPPED, 143)
    assert (stopping.ended().ending, stopping.texts("stdout")) == (Ending.STOPPED, ["ready", "term"])


def test_a_job_that_ends_during_an_outage_is_reported_in_full_afterwards(yard):
    job = yard.submit(f"echo before; {gate('go')}; echo after; echo m >model").printed("before")
    yard.down = True
    yard.agent.touch(job, "go")
    until(lambda: yard.agent.has_seen_success(job) and yard.failed_requests > 8)
    yard.down = False
    assert (job.ended().exit_code, job.texts(), job.outputs["model"]) == (0, ["before", "after"], b"m\n")


def test_a_new_agent_never_reports_a_program_that_has_ended_as_going_on(yard):
    job = yard.submit(f"echo ready; {gate('go')}; touch $(seq 90) last").printed("ready")
    until(lambda: job.phase is Phase.RUNNING)
    yard.agent.kill()
    yard.agent.touch(job, "go")
    until(lambda: yard.agent.has(job, "last"))
    yard.agent.wait_for_end(job)
    time.sleep(2)  # The gap that nobody is to pay for.
    job.reports.clear()
    yard.agent.start()
    job.ended()
    assert {report.ending for report in job.reports} == {Ending.EXIT}


def test_lines_that_the_server_lost_are_sent_again(yard):
    job = yard.submit(f"seq 3; {gate('go')}; echo 4").printed("3")
    del job.lines[1:]
    yard.agent.touch(job, "go")
    job.ended()
    assert job.texts() == ["1", "2", "3", "4"]


def test_the_agent_follows_the_servers_sequence_and_repeats_its_inventory(yard):
    with yard.lock:
        yard.sequences[yard.node] = 2**60
        yard.inventories.clear()
    until(lambda: yard.node in yard.inventories)
    assert yard.sequences[yard.node] > 2**60 + 1_000
