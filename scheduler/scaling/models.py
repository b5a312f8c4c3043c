import uuid
from decimal import Decimal

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from projects.models import Storage, slug_rule
from scheduler.inventory.models import Cluster, EnrolmentToken, Node

MOST_NODES = 1000
_DAY_S = 86_400
program_rule = RegexValidator(
    r"^[A-Za-z0-9][A-Za-z0-9._-]*\Z", "Give the name of a file in the folder of providers, with no path or arguments."
)


def _between(least: float | Decimal, most: float) -> list[MinValueValidator | MaxValueValidator]:
    return [MinValueValidator(least), MaxValueValidator(most)]


class Mode(models.TextChoices):
    OFF = "off", "Off"
    RECOMMEND = "recommend", "Recommend only"
    AUTOMATIC = "automatic", "Automatic"


class Joining(models.TextChoices):
    ENROL = "enrol", "New hosts, which enrol with a token"
    POWER = "power", "Known hosts, which are powered on"
    LABEL = "label", "Kubernetes nodes, known by a label"


class NodePool(models.Model):
    """Nodes that are alike, and that a provider adds and removes."""

    name = models.CharField(max_length=40, unique=True, validators=[slug_rule])
    cluster = models.ForeignKey(Cluster, on_delete=models.PROTECT, related_name="node_pools")
    mode = models.CharField(max_length=16, choices=Mode, default=Mode.RECOMMEND)

    gpus = models.PositiveIntegerField("GPUs", default=0, validators=_between(0, 64))
    gpu_model = models.CharField("GPU model", max_length=200, blank=True)
    gpu_memory_gib = models.PositiveIntegerField(
        "GPU memory (GiB)", null=True, blank=True, validators=_between(1, 4096)
    )
    cuda_version = models.CharField(
        "CUDA version",
        max_length=16,
        blank=True,
        validators=[RegexValidator(r"^[0-9]{1,3}\.[0-9]{1,3}\Z", "Give a version such as 12.4.")],
    )
    cpus = models.PositiveIntegerField("CPUs", validators=_between(1, 4096))
    memory_gib = models.PositiveIntegerField("memory (GiB)", validators=_between(1, 65_536))
    fabric = models.CharField(max_length=200, blank=True)
    storages = models.ManyToManyField(Storage, blank=True, related_name="+")
    simulated = models.BooleanField(default=False)
    hourly_cost = models.DecimalField(max_digits=12, decimal_places=4, validators=_between(Decimal(0), 10**6))

    min_nodes = models.PositiveIntegerField(default=0, validators=_between(0, MOST_NODES))
    max_nodes = models.PositiveIntegerField(validators=_between(0, MOST_NODES))
    monthly_cap = models.DecimalField(
        max_digits=14, decimal_places=2, null=True, blank=True, validators=_between(Decimal(0), 10**11)
    )
    cooldown_s = models.PositiveIntegerField(default=120, validators=_between(0, _DAY_S))
    idle_s = models.PositiveIntegerField(default=600, validators=_between(0, 30 * _DAY_S))
    arrive_within_s = models.PositiveIntegerField(default=900, validators=_between(30, _DAY_S))

    waiting_jobs = models.PositiveIntegerField(default=1, null=True, blank=True, validators=_between(1, 10**6))
    forecast_wait_s = models.PositiveIntegerField(null=True, blank=True, validators=_between(0, 30 * _DAY_S))
    utilisation_percent = models.PositiveIntegerField(null=True, blank=True, validators=_between(1, 100))
    waiting_cost = models.DecimalField(
        max_digits=14, decimal_places=2, null=True, blank=True, validators=_between(Decimal(0), 10**11)
    )

    joining = models.CharField(max_length=16, choices=Joining, default=Joining.ENROL)
    hosts = models.ManyToManyField(Node, blank=True, related_name="+")
    program = models.CharField(max_length=100, blank=True, validators=[program_rule])
    url = models.CharField("webhook", max_length=2000, blank=True)
    ciphertext = models.TextField(blank=True, editable=False)

    # The autoscaler keeps the rest.
    sample = models.JSONField(null=True, blank=True, editable=False)  # the last node that arrived, as the core sees it
    status = models.TextField(blank=True, editable=False)
    verdict = models.CharField(max_length=200, blank=True, editable=False)  # the last, so that it is recorded once
    obstacle = models.CharField(max_length=32, blank=True, editable=False)  # what keeps it from adding nodes
    awaited_by = models.JSONField(default=list, blank=True, editable=False)  # tasks, by id
    scaled_at = models.DateTimeField(null=True, blank=True, editable=False)
    failures = models.PositiveIntegerField(default=0, editable=False)  # since a node last arrived
    resting_until = models.DateTimeField(null=True, blank=True, editable=False)
    fault = models.TextField(blank=True, editable=False)
    fix = models.TextField(blank=True, editable=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Stage(models.TextChoices):
    ASKING = "asking"  # the provider has yet to take the request
    COMING = "coming"
    UP = "up"
    DRAINING = "draining"
    RELEASING = "releasing"  # the provider has yet to take it back
    LEAVING = "leaving"  # it has, and the node still reports
    RELEASED = "released"


ON_THE_WAY = (Stage.ASKING, Stage.COMING)
PRESENT = (Stage.UP, Stage.DRAINING)
GOING = (Stage.RELEASING, Stage.LEAVING)


class Machine(models.Model):
    """One node of a pool, from the request for it to its release. The row is written before the provider is asked."""

    pool = models.ForeignKey(NodePool, on_delete=models.CASCADE, related_name="machines")
    key = models.UUIDField(default=uuid.uuid4, editable=False)  # in the ids of its requests
    name = models.CharField(max_length=128, blank=True)
    stage = models.CharField(max_length=16, choices=Stage, default=Stage.ASKING)
    node = models.ForeignKey(Node, null=True, blank=True, on_delete=models.PROTECT, related_name="machines")
    token = models.ForeignKey(EnrolmentToken, null=True, blank=True, on_delete=models.SET_NULL, related_name="+")
    ciphertext = models.TextField(blank=True, editable=False)  # of the token, so that a repeated request is the same
    hourly_cost = models.DecimalField(max_digits=12, decimal_places=4)

    asked_at = models.DateTimeField(default=timezone.now)
    sent_at = models.DateTimeField(null=True, blank=True)  # from then on, the provider may have acted
    paid_from = models.DateTimeField(null=True, blank=True)
    arrived_at = models.DateTimeField(null=True, blank=True)
    idle_since = models.DateTimeField(null=True, blank=True)
    moved_at = models.DateTimeField(default=timezone.now)  # to its stage
    ended_at = models.DateTimeField(null=True, blank=True)

    due_at = models.DateTimeField(default=timezone.now)
    tries = models.PositiveIntegerField(default=0)
    fault = models.TextField(blank=True)  # of its release
    fix = models.TextField(blank=True)

    class Meta:
        indexes = [models.Index(fields=["pool", "ended_at"], name="machines_by_end")]
        constraints = [
            models.UniqueConstraint(fields=["node"], condition=Q(ended_at=None), name="node_is_in_one_pool"),
        ]

    def __str__(self) -> str:
        return self.name


class Step(models.TextChoices):
    ADD = "add", "Add"
    HOLD = "hold", "Hold"
    ARRIVE = "arrive", "Arrived"
    DRAIN = "drain", "Drain"
    TAKE_BACK = "take_back", "Take back"
    RELEASE = "release", "Release"
    GIVE_UP = "give_up", "Give up"
    FAIL = "fail", "Failed"


class Decision(models.Model):
    pool = models.ForeignKey(NodePool, on_delete=models.CASCADE, related_name="decisions", db_index=False)
    at = models.DateTimeField(default=timezone.now)
    step = models.CharField(max_length=16, choices=Step)
    count = models.PositiveIntegerField(default=0)
    nodes = models.JSONField(default=list, blank=True)
    reason = models.TextField()
    recommended = models.BooleanField(default=False, help_text="It was only recommended, and nothing was done.")

    class Meta:
        verbose_name = "scaling decision"
        indexes = [models.Index(fields=["pool", "-id"], name="decisions_of_a_pool")]

    def __str__(self) -> str:
        return f"decision {self.pk}"
