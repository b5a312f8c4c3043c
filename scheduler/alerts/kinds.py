"""What can be alerted on, with each kind's defaults and the advice that goes with it."""

from dataclasses import dataclass

from django.db.models import TextChoices


class Severity(TextChoices):
    # They sort worst first.
    CRITICAL = "critical"
    WARNING = "warning"


class Kind(TextChoices):
    IDLE_RISING = "idle_rising", "Idle time rising"
    QUEUE_OVERFLOW = "queue_overflow", "Queue overflowing"
    WAITS_GROWING = "waits_growing", "Waits growing"
    NODE_LOST = "node_lost", "Node lost"
    GPU_UNHEALTHY = "gpu_unhealthy", "GPU unhealthy"
    GPU_HOT = "gpu_hot", "GPU hot"
    BUDGET_BURN = "budget_burn", "Budget burning too fast"
    SCHEDULER_STALLED = "scheduler_stalled", "Scheduler stalled"
    ACCOUNTING_STALLED = "accounting_stalled", "Accounting stalled"
    PROVIDER_FAILING = "provider_failing", "Provider failing"
    CLUSTER_TROUBLED = "cluster_troubled", "Kubernetes cluster in trouble"
    CERTIFICATE_ENDING = "certificate_ending", "Certificate ending"


@dataclass(frozen=True, slots=True)
class Nature:
    """It fires once its condition has held for `for_s`, and resolves once that has been gone for `clear_s`."""

    severity: Severity
    condition: str
    advice: str
    for_s: int
    clear_s: int
    threshold: float | None = None
    unit: str = ""
    bounds: tuple[float, float] = (0, 0)


NATURES: dict[str, Nature] = {
    Kind.IDLE_RISING: Nature(
        Severity.WARNING,
        "The idle share of held GPU time, in the last hour, is above the threshold and above the week before's.",
        "Find the jobs among the idle ones or in the cost report. Stop them, or have them ask for fewer GPUs.",
        for_s=900,
        clear_s=900,
        threshold=30,
        unit="%",
        bounds=(1, 99),
    ),
    Kind.QUEUE_OVERFLOW: Nature(
        Severity.WARNING,
        "More jobs than the threshold wait in one queue.",
        "See on the queue page what they wait for. Return drained nodes, free idle GPUs or raise a quota.",
        for_s=300,
        clear_s=300,
        threshold=500,
        unit="jobs",
        bounds=(1, 10**7),
    ),
    Kind.WAITS_GROWING: Nature(
        Severity.WARNING,
        "Half of the jobs that wait for room in one queue have waited longer than the threshold.",
        "See on the queue page which GPUs they want. Free idle ones, or move reservations and quotas.",
        for_s=300,
        clear_s=600,
        threshold=120,
        unit="min",
        bounds=(1, 10**5),
    ),
    Kind.NODE_LOST: Nature(
        Severity.CRITICAL,
        "A node has stopped reporting.",
        "Check its power, its network and its agent. It returns by itself. Retire it if it is gone for good.",
        for_s=0,
        clear_s=120,
    ),
    Kind.GPU_UNHEALTHY: Nature(
        Severity.CRITICAL,
        "A node reports a fault, of its own or of a GPU, or a GPU has vanished.",
        "Run gpuyard-agent doctor on the host, or kubectl describe node in Kubernetes. "
        "Reset or replace a GPU that has failed, and then return it to service.",
        for_s=0,
        clear_s=120,
    ),
    Kind.GPU_HOT: Nature(
        Severity.WARNING,
        "A GPU is hotter than the threshold.",
        "Check the node's fans and airflow, and drain it if it stays hot.",
        for_s=120,
        clear_s=300,
        threshold=85,
        unit="°C",
        bounds=(30, 150),
    ),
    Kind.BUDGET_BURN: Nature(
        Severity.WARNING,
        "At the recent pace, a period's spending would pass this share of its budget.",
        "See in the cost report which jobs spend it. Stop what is not needed, or ask for a larger budget.",
        for_s=0,
        clear_s=3600,
        threshold=100,
        unit="%",
        bounds=(100, 1000),
    ),
    Kind.SCHEDULER_STALLED: Nature(
        Severity.CRITICAL,
        "The scheduler has finished no pass for longer than the threshold.",
        "Running jobs go on, but none starts. Check the scheduler worker, beat and Redis, and read their logs.",
        for_s=0,
        clear_s=60,
        threshold=60,
        unit="s",
        bounds=(10, 86_400),
    ),
    Kind.ACCOUNTING_STALLED: Nature(
        Severity.CRITICAL,
        "Metering or accounting has finished no round for longer than the threshold.",
        "Costs and budgets lag, and catch up afterwards. Check the chores worker, beat and Redis, and read their logs.",
        for_s=0,
        clear_s=60,
        threshold=300,
        unit="s",
        bounds=(45, 86_400),
    ),
    Kind.CLUSTER_TROUBLED: Nature(
        Severity.CRITICAL,
        "A Kubernetes cluster's agent is silent, cannot use its API server, or lacks a right.",
        "The cluster's page gives the cause and the fix. Running pods go on, and new jobs may not start there.",
        for_s=60,
        clear_s=60,
    ),
    Kind.PROVIDER_FAILING: Nature(
        Severity.WARNING,
        "A node pool's provider fails to add or release a node, or a node that it took on has not arrived.",
        "The pool's page gives the cause and the fix. A node that is not released may still cost money.",
        for_s=0,
        clear_s=120,
    ),
    Kind.CERTIFICATE_ENDING: Nature(
        Severity.WARNING,
        "The certificate of the portal, Redis or PostgreSQL ends sooner than the threshold.",
        "Once it has ended, nothing connects. Replace it if it is your company's. "
        "In an install, run gpuyard-server configure, and then restart everything.",
        for_s=0,
        clear_s=1800,  # Each machine has its own file, and any of them may make a check.
        threshold=21,  # Below the 30 days at which ./run renews by itself.
        unit="days",
        bounds=(1, 365),
    ),
}
