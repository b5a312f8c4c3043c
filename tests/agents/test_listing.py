"""An agent tells what its engine holds, whatever it believes itself."""

import pytest

from agents.protocol import Action, Phase
from agents.runtimes.docker.engine import MEMBER_LABEL, OWNER_LABEL

pytestmark = pytest.mark.docker


def test_a_container_that_the_agent_has_forgotten_is_reported_and_another_agents_is_not(start, engine, small_server):
    agent, job = start(), small_server.submit("true", action=Action.PREPARE)
    agent.until(lambda: job.phase is Phase.READY)
    planted = [
        engine.api.create_container(small_server.image, "true", labels={OWNER_LABEL: owner, MEMBER_LABEL: member})
        for owner, member in ((agent.driver.agent_id, "900001"), ("another", "900002"))
    ]
    try:
        agent.monitor.look()
        assert agent.monitor.findings().telemetry.containers == [job.id, 900_001]
    finally:
        for container in planted:
            engine.api.remove_container(container)
