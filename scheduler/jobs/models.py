"""Job → Task → Attempt → Member → Claim. Whoever changes any of them first locks the job's row."""

import uuid
from decimal import Decimal

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from projects.models import Project, Storage, Team, User, slug_rule
from scheduler.core.types import WHOLE
from scheduler.inventory.models import Device, Node
from scheduler.jobs.sealed_lines import LinesField
from scheduler.jobs.states import ENDED, Reason, State
from scheduler.jobs.units import MAX_DURATION_S

_UNDER_WAY = Q(state__in=["queued", "starting", "running", "stopping"], started_at__isnull=False)
_DURATION = [MinValueValidator(1), MaxValueValidator(MAX_DURATION_S)]


class Queue(models.Model):
    name = models.CharField(max_length=40, unique=True, validators=[slug_rule])
    priority = models.IntegerField(default=0, help_text="Jobs of a higher priority go first.")
    service_priority = models.SmallIntegerField(
        default=100, db_default=100, help_text="Added to the priority for inference services."
    )
    default_time_limit_s = models.PositiveIntegerField(
        "default time limit (seconds)", default=4 * 3600, validators=_DURATION
    )
    max_time_limit_s = models.PositiveIntegerField(
        "longest time limit (seconds)", null=True, blank=True, validators=_DURATION
    )
    is_default = models.BooleanField("default", default=False, help_text="Jobs that name no queue go here.")
    preemptible = models.BooleanField(default=False, db_default=False, help_text="All its jobs are preemptible.")
    teams = models.ManyToManyField(
        Team, blank=True, related_name="queues", help_text="With no team and no project, everyone may use it."
    )
    projects = models.ManyToManyField(Project, blank=True, related_name="queues")

    class Meta:
        ordering = ["-priority", "name"]
        constraints = [
            models.UniqueConstraint(
                fields=["is_default"],
                condition=Q(is_default=True),
                name="one_default_queue",
                violation_error_message="Another queue is the default. Change that one first.",
            ),
            models.CheckConstraint(
                condition=Q(max_time_limit_s__gte=models.F("default_time_limit_s")) | Q(max_time_limit_s=None),
                name="default_limit_is_allowed",
                violation_error_message="The default time limit is above the longest.",
            ),
        ]

    def __str__(self) -> str:
        return self.name


class Upload(models.Model):
    """A working folder, as a gzipped tar archive."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, on_delete=models.PROTECT, related_name="uploads")
    file = models.FileField(max_length=255)
    size = models.PositiveBigIntegerField()
    files = models.PositiveIntegerField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return str(self.id)


class Job(models.Model):
    name = models.CharField(max_length=100)
    project = models.ForeignKey(Project, on_delete=models.PROTECT, related_name="jobs")
    owner = models.ForeignKey(User, on_delete=models.PROTECT, related_name="jobs")
    queue = models.ForeignKey(Queue, on_delete=models.PROTECT, related_name="jobs")
    upload = models.ForeignKey(Upload, null=True, blank=True, on_delete=models.PROTECT, related_name="jobs")
    spec = models.JSONField(help_text="The job file in its standard spelling; it can be submitted again.")
    after = models.ManyToManyField("self", symmetrical=False, blank=True, related_name="dependants")
    # The array whose failed tasks it runs again.
    retry_of = models.ForeignKey("self", null=True, blank=True, on_delete=models.SET_NULL, related_name="+")

    # Settled at submission, and kept apart from the file so that the tick reads no JSON.
    needs = models.TextField(editable=False)
    image = models.CharField(max_length=255)
    simulated = models.BooleanField(default=False)
    preemptible = models.BooleanField(default=False)
    time_limit_s = models.PositiveIntegerField()
    retries = models.PositiveIntegerField(default=0)
    max_cost = models.DecimalField(max_digits=26, decimal_places=10, null=True, blank=True)
    # The most that it is billed. Without one, as for a service, a hard budget pays for it an hour at a time.
    ceiling = models.DecimalField(max_digits=32, decimal_places=10, null=True, blank=True)
    funded_to = models.DecimalField(max_digits=32, decimal_places=10, null=True, blank=True)
    task_count = models.PositiveIntegerField(default=1)
    max_parallel = models.PositiveIntegerField(null=True, blank=True)
    is_service = models.BooleanField(default=False, db_default=False, help_text="Its tasks are replicas.")
    open_ended = models.BooleanField(default=False, db_default=False, help_text="A service with no time limit.")

    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    reason = models.CharField(max_length=40, default=Reason.SUBMITTED)
    message = models.TextField()
    held = models.BooleanField(default=False, help_text="It waits for the jobs that it comes after.")
    start_by = models.DateTimeField(null=True, blank=True, help_text="While it is next in line, by time limits.")
    exit_code = models.SmallIntegerField(null=True, blank=True)
    cost = models.DecimalField(max_digits=26, decimal_places=10, default=Decimal(0))
    submitted_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    # When retention deleted these. They stay null for a job that had none.
    log_expired_at = models.DateTimeField(null=True, blank=True, editable=False)
    outputs_expired_at = models.DateTimeField(null=True, blank=True, editable=False)
    upload_expired_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        indexes = [
            models.Index(fields=["state", "-id"]),
            models.Index(fields=["project", "-id"]),
            models.Index(fields=["owner", "-id"], name="jobs_of_owner"),
            models.Index(fields=["id"], condition=Q(held=True), name="held_jobs"),
            models.Index(fields=["id"], condition=Q(is_service=True, ended_at=None), name="live_services"),
            models.Index(fields=["project"], condition=_UNDER_WAY, name="jobs_under_way"),
            models.Index(fields=["started_at"], name="jobs_by_start"),
            models.Index(fields=["ended_at"], condition=Q(ended_at__isnull=False), name="jobs_by_end"),
        ]

    def __str__(self) -> str:
        return self.reference

    @property
    def reference(self) -> str:
        return f"job:{self.pk}"

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def may_rerun(self) -> bool:
        return self.spec.get("rerun", True)


class Task(models.Model):
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="tasks")
    index = models.PositiveIntegerField(null=True, blank=True, help_text="Its place in an array.")
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    reason = models.CharField(max_length=40, default=Reason.SUBMITTED)
    message = models.TextField(blank=True)
    exit_code = models.SmallIntegerField(null=True, blank=True)
    attempt_count = models.PositiveIntegerField(default=0)
    failures = models.PositiveIntegerField(default=0)
    losses = models.PositiveIntegerField(default=0)
    # After a cluster has turned it away, it is not placed again before this.
    not_before = models.DateTimeField(null=True, blank=True)
    # Once an attempt has left a checkpoint, the task runs only on nodes that reach it.
    checkpoint_storage = models.ForeignKey(
        Storage, null=True, blank=True, on_delete=models.SET_NULL, related_name="+", db_index=False
    )
    # Only a replica has these. It runs its revision instead of its job's file, and ends by `until`.
    revision = models.ForeignKey(
        "scheduler.Revision", null=True, blank=True, on_delete=models.CASCADE, related_name="tasks"
    )
    until = models.DateTimeField(null=True, blank=True)

    class Meta:
        indexes = [models.Index(fields=["id"], condition=Q(state=State.QUEUED), name="queued_tasks")]

    def __str__(self) -> str:
        return f"task:{self.pk}"


class Attempt(models.Model):
    """One try at a task. It holds its resources, and pays for them, from `started_at` to `ended_at`."""

    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="attempts")
    task = models.ForeignKey(Task, on_delete=models.CASCADE, related_name="attempts")
    number = models.PositiveIntegerField()
    cluster = models.CharField(max_length=40, blank=True, db_default="")  # by name; its rates apply to the end
    started_at = models.DateTimeField()
    running_at = models.DateTimeField(null=True, blank=True, help_text="When all its programs had begun.")
    deadline = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True)
    # The first cause of its end. While it is set and the attempt is live, its members are being stopped.
    reason = models.CharField(max_length=40, blank=True)
    message = models.TextField(blank=True)
    exit_code = models.SmallIntegerField(null=True, blank=True)
    # The member that failed first, as {rank, node, last_lines}.
    failure = LinesField(under="last_lines", null=True, blank=True)
    # For its checkpoints. With none that all its nodes reach, each uses its own.
    storage = models.ForeignKey(
        Storage, null=True, blank=True, on_delete=models.SET_NULL, related_name="+", db_index=False
    )
    # The first of its ports, if it is on its hosts' own network.
    host_port = models.PositiveIntegerField(null=True, blank=True)
    # What the job itself has reported.
    progress = models.JSONField(null=True, blank=True)
    checkpoint_at = models.DateTimeField(null=True, blank=True)
    earlier_checkpoints = models.JSONField(default=list, db_default=[], blank=True)  # the latest ones, as Unix times

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["id"], condition=Q(host_port__isnull=False), name="on_host_network")]
        constraints = [
            models.UniqueConstraint(fields=["task", "number"], name="attempt_number_is_unique"),
            models.UniqueConstraint(fields=["task"], condition=Q(ended_at=None), name="one_live_attempt_per_task"),
        ]

    def __str__(self) -> str:
        return f"attempt:{self.pk}"


class Member(models.Model):
    """An attempt's container on one node."""

    ASSIGNED = "assigned"  # The phase before the agent has reported it; the others are the protocol's.

    attempt = models.ForeignKey(Attempt, on_delete=models.CASCADE, related_name="members")
    rank = models.PositiveIntegerField()
    node = models.ForeignKey(Node, on_delete=models.PROTECT, related_name="members")
    cpu_milli = models.PositiveIntegerField()
    memory_mib = models.PositiveIntegerField()
    phase = models.CharField(max_length=16, default=ASSIGNED)
    pulling = models.TextField(blank=True)  # its agent's last word on its image
    ending = models.CharField(max_length=24, blank=True)
    exit_code = models.SmallIntegerField(null=True, blank=True)
    exited_at = models.DateTimeField(null=True, blank=True)
    metered_until = models.DateTimeField()
    # Its agent's running totals: the highest heard, and how much of each is in the ledger.
    counted = models.JSONField(default=dict, blank=True)
    counts_posted = models.JSONField(default=dict, blank=True)
    released = models.BooleanField(default=False)
    log_lines = models.PositiveIntegerField(default=0)
    log_mark = models.TextField(blank=True, default="", db_default="", editable=False)  # as in `LogBatch`
    last_log_seq = models.PositiveBigIntegerField(null=True, blank=True)
    unfinished_lines = LinesField(default=list, blank=True)

    class Meta:
        ordering = ["attempt_id", "rank"]
        constraints = [models.UniqueConstraint(fields=["attempt", "rank"], name="rank_is_unique")]
        indexes = [models.Index(fields=["node"], condition=Q(released=False), name="live_members")]

    def __str__(self) -> str:
        return f"member:{self.pk}"


class Claim(models.Model):
    """A member's hold on thousandths of a device."""

    member = models.ForeignKey(Member, on_delete=models.CASCADE, related_name="claims")
    device = models.ForeignKey(Device, on_delete=models.PROTECT, related_name="claims")
    milli = models.PositiveSmallIntegerField()
    claimed_at = models.DateTimeField()
    released_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["id"]
        constraints = [models.CheckConstraint(condition=Q(milli__range=(1, WHOLE)), name="claim_is_part_of_a_device")]
        indexes = [models.Index(fields=["member"], condition=Q(released_at=None), name="live_claims")]

    def __str__(self) -> str:
        return f"claim:{self.pk}"


class UnlearnedJob(models.Model):
    """A new job that the scheduler's history has yet to count. A row of its own spares the tick the job's lock."""

    job = models.OneToOneField(Job, primary_key=True, on_delete=models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return f"job:{self.pk}"


class UnlearnedAttempt(models.Model):
    """The same for an attempt that has ended."""

    attempt = models.OneToOneField(Attempt, primary_key=True, on_delete=models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return f"attempt:{self.pk}"


class JobEvent(models.Model):
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    state = models.CharField(max_length=16, choices=State)
    reason = models.CharField(max_length=40)
    message = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.state}: {self.message}"


class JobLog(models.Model):
    """The counters of a job's log. Writers lock this row, not the job's, so a chatty job delays nothing else."""

    job = models.OneToOneField(Job, primary_key=True, on_delete=models.CASCADE, related_name="log")
    last_seq = models.PositiveBigIntegerField(default=0)
    dropped = models.PositiveBigIntegerField(default=0, db_default=0, help_text="A service's oldest lines.")
    size = models.PositiveBigIntegerField(default=0)
    capped = models.BooleanField(default=False)
    archived = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["job"], condition=Q(archived=False), name="logs_to_archive")]

    def __str__(self) -> str:
        return f"log of job:{self.pk}"


class LogChunk(models.Model):
    """A run of lines, each `[rank, task, stream, text]`: sealed in the row at first, and in a file once archived."""

    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="+", db_index=False)
    first_seq = models.PositiveBigIntegerField()
    last_seq = models.PositiveBigIntegerField()
    # Whose lines these are. An archived chunk mixes members, and has neither.
    rank = models.PositiveIntegerField(null=True, blank=True)
    task = models.IntegerField(null=True, blank=True)
    sealed = models.BinaryField(null=True)
    lines = models.JSONField(default=list)  # Earlier releases kept them here, in plain.
    file = models.FileField(max_length=255, blank=True)
    # How many of its lines are errors, so that a reader of errors opens no other chunk. Null is not counted.
    errors = models.PositiveIntegerField(null=True, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["job", "last_seq"], condition=Q(errors__gt=0) | Q(errors=None), name="log_errors")
        ]
        constraints = [models.UniqueConstraint(fields=["job", "last_seq"], name="log_chunk_is_unique")]

    def __str__(self) -> str:
        return f"lines {self.first_seq} to {self.last_seq}"


class Output(models.Model):
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="outputs", db_index=False)
    path = models.CharField(max_length=1100)
    file = models.FileField(max_length=255)
    size = models.PositiveBigIntegerField()
    sha256 = models.CharField(max_length=64)

    class Meta:
        ordering = ["path"]
        constraints = [models.UniqueConstraint(fields=["job", "path"], name="output_path_is_unique")]

    def __str__(self) -> str:
        return self.path
