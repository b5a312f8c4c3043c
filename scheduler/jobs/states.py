"""The state machine of a task, and the reasons for each state. A job's state follows from its tasks'."""

from django.db.models import TextChoices


class State(TextChoices):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


NEXT_STATES: dict[str, frozenset[State]] = {
    State.QUEUED: frozenset({State.STARTING, State.FAILED, State.CANCELLED}),
    State.STARTING: frozenset({State.RUNNING, State.STOPPING, State.QUEUED, State.FAILED}),
    State.RUNNING: frozenset({State.STOPPING, State.QUEUED, State.SUCCEEDED, State.FAILED}),
    State.STOPPING: frozenset({State.QUEUED, State.SUCCEEDED, State.FAILED, State.CANCELLED}),
    State.SUCCEEDED: frozenset(),
    State.FAILED: frozenset(),
    State.CANCELLED: frozenset(),
}
ENDED = (State.SUCCEEDED, State.FAILED, State.CANCELLED)
ON_NODES = (State.STARTING, State.RUNNING, State.STOPPING)
UNENDED = (State.QUEUED, *ON_NODES)


class Reason(TextChoices):
    """A queued job may also carry one of the scheduling core's codes."""

    SUBMITTED = "submitted"
    DEPENDENCY = "dependency"
    PLACED = "placed"
    PULLING = "pulling"
    STARTED = "started"
    COMPLETED = "completed"
    EXIT_CODE = "exit_code"
    OUT_OF_MEMORY = "out_of_memory"
    DISK_LIMIT = "disk_limit"
    VOLUME_FULL = "volume_full"
    IMAGE_UNAVAILABLE = "image_unavailable"
    START_FAILED = "start_failed"
    TIME_LIMIT = "time_limit"
    MAX_COST = "max_cost"
    BUDGET = "budget"
    NODE_LOST = "node_lost"
    TURNED_AWAY = "turned_away"
    GPU_FAILED = "gpu_failed"
    DRAINED = "drained"
    PREEMPTED = "preempted"
    MOVED = "moved"
    CANCELLED = "cancelled"
    DEPENDENCY_FAILED = "dependency_failed"
    IDLE = "idle"
    GPUS_IDLE = "gpus_idle"
    UNHEALTHY = "unhealthy"
    REPLACED = "replaced"
    SCALED = "scaled"
    UPDATING = "updating"
    UPDATE_HALTED = "update_halted"


# Another try may cure these. It would not cure a time limit or a cost limit.
RETRIED = (Reason.EXIT_CODE, Reason.OUT_OF_MEMORY, Reason.IMAGE_UNAVAILABLE, Reason.START_FAILED)
# A lost node is not the job's fault, so it has a cap of its own and spends no retry.
MAX_LOSSES = 5


class IllegalMove(Exception):
    pass
