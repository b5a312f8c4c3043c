from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from projects.models import Storage, slug_rule
from scheduler.core.types import WHOLE


def _percentage(name: str, least: int, help_text: str) -> "models.PositiveSmallIntegerField[int | None, int | None]":
    limits = [MinValueValidator(least), MaxValueValidator(100)]
    return models.PositiveSmallIntegerField(
        f"{name} (%)", null=True, blank=True, validators=limits, help_text=help_text
    )


def _seconds(name: str, default: int, help_text: str) -> "models.PositiveIntegerField[int, int]":
    return models.PositiveIntegerField(f"{name} (seconds)", default=default, db_default=default, help_text=help_text)


class Cluster(models.Model):
    """Nodes that reach each other. A multi-node job stays inside one. Its thresholds move jobs out of it."""

    name = models.CharField(max_length=40, unique=True, validators=[slug_rule])
    description = models.CharField(max_length=200, blank=True, db_default="", help_text="Every user can read it.")
    storages = models.ManyToManyField(
        Storage, blank=True, related_name="clusters", help_text="All its nodes reach these, beside those that all do."
    )
    overflow = models.BooleanField(
        "overflow only",
        default=False,
        db_default=False,
        help_text="It takes only jobs that name it, fit nowhere else, or are moved to it.",
    )
    takes_moves = models.BooleanField(
        default=True, db_default=True, help_text="Other clusters' thresholds may move jobs to it."
    )
    move_waiting_at = _percentage(
        "move waiting jobs at a load of", 0, "Jobs that wait for it may then start in a less loaded cluster."
    )
    move_waiting_after_s = _seconds("after a wait of", 600, "A job that has waited less stays.")
    migrate_at = _percentage(
        "migrate jobs at a load of", 1, "Running jobs that report checkpoints then move to a less loaded cluster."
    )
    migrate_to_save = _percentage(
        "migrate jobs to save", 1, "Running jobs that report checkpoints move to where they cost this much less."
    )
    min_run_s = _seconds("minimum run", 1800, "No job migrates from it sooner after its start.")
    cool_down_s = _seconds("cool-down", 7200, "No job migrates from it sooner after its last move.")

    def __str__(self) -> str:
        return self.name


class Agent(models.Model):
    """A host's agent speaks for the one node of its own name, and a simulated one for a fleet.

    That of a Kubernetes cluster has the cluster's name, and speaks for the nodes whose names begin with it and a dot.
    """

    name = models.CharField(max_length=128, unique=True)
    cluster = models.ForeignKey(Cluster, on_delete=models.PROTECT, related_name="agents")
    simulated = models.BooleanField(default=False)
    storages = models.ManyToManyField(Storage, blank=True, help_text="Beyond the storage that every host reaches.")
    token_digest = models.CharField(max_length=64, unique=True, editable=False)
    broker_digest = models.CharField(max_length=64, editable=False)
    enrolled_at = models.DateTimeField(default=timezone.now)
    revoked_at = models.DateTimeField(null=True, blank=True)
    kubernetes = models.BooleanField(default=False, db_default=False, editable=False)
    # The rest is from a Kubernetes agent's latest report.
    storage_paths = models.JSONField(null=True, blank=True, editable=False)  # those that it has mounted
    kubernetes_version = models.CharField(max_length=200, blank=True, db_default="", editable=False)
    holder = models.CharField(max_length=200, blank=True, db_default="", editable=False)  # the process that may act
    reported_at = models.DateTimeField(null=True, editable=False)
    holder_seen_at = models.DateTimeField(null=True, editable=False)
    problems = models.JSONField(default=list, db_default=[], blank=True, editable=False)

    def __str__(self) -> str:
        return self.name


class EnrolmentToken(models.Model):
    digest = models.CharField(max_length=64, unique=True, editable=False)
    cluster = models.ForeignKey(Cluster, on_delete=models.CASCADE, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    used_by = models.ForeignKey(Agent, null=True, blank=True, on_delete=models.PROTECT, related_name="+")

    def __str__(self) -> str:
        return f"enrolment token {self.pk}"


class NodeState(models.TextChoices):
    READY = "ready"
    CORDONED = "cordoned"
    DRAINING = "draining"
    UNHEALTHY = "unhealthy"
    LOST = "lost"


def state_of(lost: bool, fault: str, draining: bool, cordoned: bool) -> NodeState:
    if lost:
        return NodeState.LOST
    if fault:
        return NodeState.UNHEALTHY
    if draining:
        return NodeState.DRAINING
    return NodeState.CORDONED if cordoned else NodeState.READY


def takes_jobs(node: str = "") -> Q:
    """The filter for nodes that are `ready`. `node` is the way to them, as in "node__"."""
    closed = dict.fromkeys(("lost", "draining", "cordoned", "retired"), False) | {"fault": "", "closed": ""}
    return Q(**{f"{node}{field}": value for field, value in closed.items()})


class Node(models.Model):
    name = models.CharField(max_length=128, unique=True)
    agent = models.ForeignKey(Agent, on_delete=models.PROTECT, related_name="nodes")
    runtime = models.CharField(max_length=16)
    cpu_milli = models.PositiveIntegerField()
    memory_mib = models.PositiveIntegerField()
    driver_version = models.CharField(max_length=200, blank=True)
    cuda_version = models.CharField("CUDA version", max_length=16, blank=True)
    agent_version = models.CharField(max_length=200, blank=True)
    filters_traffic = models.BooleanField(default=False, db_default=False, editable=False)
    extends_limits = models.BooleanField(default=False, db_default=False, editable=False)  # older agents cannot
    volume_features = models.JSONField(default=list, db_default=[], blank=True, editable=False)
    toolkit_version = models.CharField(max_length=200, blank=True)
    rdma = models.JSONField("RDMA ports", default=list, blank=True, editable=False)
    rack = models.CharField(max_length=200, blank=True)
    fabric = models.CharField(max_length=200, blank=True, help_text="Nodes on one fast network have the same.")
    mig_cards = models.JSONField(default=list, blank=True, editable=False)
    recutting = models.BooleanField(default=False, editable=False)  # spares every other sync a query
    links = models.JSONField(default=list, blank=True, editable=False)
    uplink = models.JSONField(null=True, blank=True, editable=False)
    door = models.CharField(max_length=21, blank=True, db_default="", editable=False)  # ADDRESS:PORT
    telemetry = models.JSONField(default=dict, blank=True, editable=False)
    degraded = models.BooleanField(default=False, help_text="It is used only when no other node has room.")
    last_seen_at = models.DateTimeField(default=timezone.now)
    sequence = models.BigIntegerField(default=0, editable=False)
    draining = models.BooleanField(default=False, help_text="It finishes its jobs and takes no new ones.")
    drain_by = models.DateTimeField(null=True, blank=True, help_text="Jobs that still run then are queued again.")
    cordoned = models.BooleanField(default=False, help_text="It keeps its jobs and takes no new ones.")
    note = models.CharField(max_length=200, blank=True, help_text="Why it is cordoned or draining.")
    fault = models.CharField(max_length=200, blank=True, editable=False)
    closed = models.CharField(max_length=200, blank=True, db_default="", editable=False)  # why Kubernetes bars jobs
    others = models.JSONField(default=dict, db_default={}, blank=True, editable=False)  # what others' pods hold
    node_pool = models.CharField(max_length=200, blank=True, db_default="", editable=False)
    # As its agent last sent them, so that a sync can tell without a query that nothing has changed.
    reported_faults = models.JSONField(default=list, blank=True, editable=False)
    lost = models.BooleanField(default=False, help_text="It fell silent, and has not reconciled since.")
    retired = models.BooleanField(default=False, help_text="It has left the pool, and is kept for its history.")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def simulated(self) -> bool:
        return self.runtime == "simulated"

    @property
    def cpu_milli_left(self) -> int:
        """By other people's pods."""
        return max(0, self.cpu_milli - int(self.others.get("cpu_milli", 0)))

    @property
    def memory_mib_left(self) -> int:
        return max(0, self.memory_mib - int(self.others.get("memory_mib", 0)))

    @property
    def state(self) -> NodeState:
        return state_of(self.lost, self.fault, self.draining, self.cordoned or bool(self.closed))

    @property
    def reason(self) -> str:
        return " ".join(filter(None, [self.fault, self.closed, self.note]))


class RecutState(models.TextChoices):
    DRAINING = "draining"
    CUTTING = "cutting"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


SOUND = Q(present=True, out_of_service="", fault="", recut="")
USABLE = SOUND & Q(taken=False)
# It has vanished or has a fault, lasting or not, and no operator has taken it out.
FAILED = Q(cordoned=False) & (Q(missing=True) | (Q(present=True) & ~Q(fault="", out_of_service="")))


class Device(models.Model):
    """A whole GPU, or one MIG slice."""

    node = models.ForeignKey(Node, on_delete=models.PROTECT, related_name="devices")
    uuid = models.CharField("UUID", max_length=200, unique=True)
    index = models.PositiveIntegerField()
    model = models.CharField(max_length=200)
    memory_mib = models.PositiveIntegerField(null=True, blank=True)
    mig_profile = models.CharField("MIG profile", max_length=200, blank=True)
    numa = models.PositiveIntegerField("NUMA node", null=True, blank=True)
    out_of_service = models.CharField(
        max_length=200, blank=True, help_text="While this gives a reason, it gets no job."
    )
    cordoned = models.BooleanField(default=False, db_default=False, editable=False)  # an operator took it out
    fault = models.CharField(max_length=200, blank=True, editable=False)  # while its agent reports it
    card = models.CharField(max_length=200, blank=True, editable=False)  # a slice's GPU, by UUID
    recut = models.CharField(max_length=16, blank=True, editable=False)  # the state of its card's live re-cut
    taken = models.BooleanField(default=False, db_default=False, editable=False)  # by a pod that is not ours
    missing = models.BooleanField(default=False, help_text="It vanished from its node, and is expected back.")
    present = models.BooleanField(default=True, help_text="The node's last inventory listed it.")
    # A trigger on claims keeps this sum, so no way of writing a claim gets past the constraint.
    claimed_milli = models.PositiveIntegerField(default=0, editable=False)

    class Meta:
        verbose_name = "GPU"
        ordering = ["node_id", "index", "uuid"]
        constraints = [
            models.CheckConstraint(condition=Q(claimed_milli__lte=WHOLE), name="device_is_never_overbooked"),
            models.CheckConstraint(
                condition=~Q(recut=RecutState.CUTTING) | Q(claimed_milli=0),
                name="device_is_not_claimed_while_it_is_cut",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.model} {self.uuid}"

    @property
    def reason(self) -> str:
        """Why it gets no job, or nothing."""
        vanished = "It has vanished from its node." if self.missing else ""
        return " ".join(filter(None, [vanished, self.out_of_service, self.fault, self.recut and "It is to be re-cut."]))


class Recut(models.Model):
    node = models.ForeignKey(Node, on_delete=models.PROTECT, related_name="recuts")
    card = models.CharField(max_length=200)
    index = models.PositiveIntegerField("GPU")
    layout = models.JSONField(default=list, blank=True)
    state = models.CharField(max_length=16, choices=RecutState, default=RecutState.DRAINING)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = "MIG re-cut"

    def __str__(self) -> str:
        return f"GPU {self.index} of {self.node}"


class RollingDrain(models.Model):
    """Its nodes pass, by name, from `waiting` through `out` to `done`."""

    reason = models.CharField(max_length=200, blank=True)
    at_once = models.PositiveIntegerField(default=1)
    within_s = models.PositiveIntegerField(null=True, blank=True)
    waiting = models.JSONField(default=list, editable=False)
    out = models.JSONField(default=list, editable=False)
    done = models.JSONField(default=list, editable=False)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"rolling drain {self.pk}"
