"""No container is left over, by the word of the hosts: each Docker agent reports what its engine lists."""

import time
from datetime import timedelta
from typing import Any

from django.utils import timezone

from portal.verifying.rules import Finding, Kind, rows

LEFT_OVER = Kind(
    "container_left_over",
    "It may be using a GPU that counts as free. Restart the node's agent, which removes such containers. If one "
    "stays, cordon the node and look at its Docker engine.",
)

_LOOK_EVERY_S = 1
_IN_TOUCH = "NOT retired AND last_seen_at > %(lately)s"
# A lost node that syncs again stays lost for as long as it lists a member that it should not have.
_SUSPECTS = f"""
SELECT name, listed FROM scheduler_node n, jsonb_array_elements_text(telemetry -> 'containers') AS listed
WHERE {_IN_TOUCH} AND NOT EXISTS (
    SELECT FROM scheduler_member WHERE id = listed::bigint AND node_id = n.id AND NOT released AND phase <> 'exited'
)
UNION SELECT name, '' FROM scheduler_node WHERE {_IN_TOUCH} AND lost AND NOT telemetry ? 'containers'
"""


class Census:
    """A host's word is some seconds old, so a container counts only if it is still listed after a wait."""

    def __init__(self) -> None:
        self._began, self._suspects = time.monotonic(), set(_ask(_SUSPECTS))

    def findings(self, patience_s: float) -> list[Finding]:
        while self._suspects:
            self._suspects &= set(_ask(_SUSPECTS))
            if not self._suspects or time.monotonic() >= self._began + patience_s:
                break
            time.sleep(_LOOK_EVERY_S)
        return [Finding(LEFT_OVER, f"node:{name}", _describe(member_id)) for name, member_id in sorted(self._suspects)]


def who_has_spoken() -> tuple[int, list[str]]:
    """The number of real nodes that list their containers, and the names of those that do not."""
    query = f"""
        SELECT name, {_IN_TOUCH} AND telemetry ? 'containers' FROM scheduler_node
        WHERE NOT retired AND runtime <> 'simulated' ORDER BY name
    """
    nodes = _ask(query)
    return sum(spoke for _, spoke in nodes), [name for name, spoke in nodes if not spoke]


def _ask(query: str) -> list[tuple[Any, ...]]:
    return rows(query, {"lately": timezone.now() - timedelta(seconds=30)})


def _describe(member_id: str) -> str:
    if not member_id:
        return "It was lost and is back, but still holds a job that it was told to remove."
    return f"It has a container for a member that is over: `docker ps -a --filter label=gpuyard.member={member_id}`."
