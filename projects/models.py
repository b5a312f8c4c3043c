from django.conf import settings
from django.contrib.auth.models import AbstractUser
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone
from guardian.models import UserObjectPermissionBase

# Django looks for the app's models here.
from projects.notices.models import Notice, NoticeChoices  # noqa: F401
from projects.review.models import AccessReview  # noqa: F401
from projects.trail.models import AuditRecord, RefusalTally  # noqa: F401
from projects.webhooks.models import Delivery, Destination, Webhook  # noqa: F401

# Slugs name networks, folders and, on Kubernetes, namespaces, so they keep to what all of those accept.
slug_rule = RegexValidator(
    r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?\Z", "Use lower-case letters, digits and hyphens, such as 'vision-2'."
)
variable_rule = RegexValidator(
    r"^[A-Za-z_][A-Za-z0-9_]*\Z", "Use letters, digits and underscores, not starting with a digit, such as HF_TOKEN."
)
image_rule = RegexValidator(
    r"^(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::[0-9]+)?/)?[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
    r"(?::[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})?(?:@sha256:[0-9a-f]{64})?\Z",
    "This is not an image name. Write it in lower case, like python:3.12 or registry.example.com/team/train:7.",
)
# Above the ids that hosts give to people, and to their subordinate ranges by default.
FIRST_PROJECT_UID = 1_500_000
BY_HAND = ""  # The group of a role that no sign-on group gave.


class Role(models.TextChoices):
    VIEWER = "viewer"
    MEMBER = "member"
    MANAGER = "manager"


class PlatformRole(models.TextChoices):
    OPERATOR = "operator"
    FINANCE = "finance"
    AUDITOR = "auditor"


class User(AbstractUser):
    """A person, or a project's service account. A superuser is an operator of the platform."""

    service_of = models.ForeignKey(
        "Project", null=True, blank=True, on_delete=models.PROTECT, related_name="service_accounts"
    )
    is_finance = models.BooleanField("finance", default=False, db_default=False)
    is_auditor = models.BooleanField("auditor", default=False, db_default=False)

    @property
    def platform_roles(self) -> list[PlatformRole]:
        flags = self.is_superuser, self.is_finance, self.is_auditor
        return [role for role, held in zip(PlatformRole, flags, strict=True) if held]

    @property
    def keeps_books(self) -> bool:
        return self.is_active and (self.is_superuser or self.is_finance)

    @property
    def audits(self) -> bool:
        return self.is_active and (self.is_superuser or self.is_auditor)


class PlatformGrant(models.Model):
    """Why a user has a platform role. It lasts while any grant of it does."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="platform_grants")
    role = models.CharField(max_length=16, choices=PlatformRole)
    group = models.CharField(max_length=500, blank=True, default=BY_HAND)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "role", "group"], name="platform_grant_is_unique")]

    def __str__(self) -> str:
        return f"{self.user} is {self.role}"


class Team(models.Model):
    slug = models.CharField(max_length=40, unique=True, validators=[slug_rule])
    name = models.CharField(max_length=100, blank=True)

    class Meta:
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.slug


class Project(models.Model):
    """The unit of access, isolation and cost. Permissions on jobs, logs and charges are permissions on this."""

    slug = models.CharField(max_length=40, unique=True, validators=[slug_rule])
    name = models.CharField(max_length=100, blank=True)
    team = models.ForeignKey(Team, null=True, blank=True, on_delete=models.PROTECT, related_name="projects")
    default_image = models.CharField(max_length=255, blank=True, validators=[image_rule])
    mapped_uid = models.PositiveIntegerField(
        "existing user id",
        null=True,
        blank=True,
        unique=True,
        validators=[MinValueValidator(1), MaxValueValidator(2**31 - 1)],
        help_text="Run this project's jobs as this user and group id. Leave it empty for an id of the project's own.",
    )
    host_network = models.BooleanField(
        default=False,
        db_default=False,
        help_text="Its jobs on several nodes use their hosts' own network, as RDMA needs, and so are not isolated.",
    )
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["slug"]
        permissions = [("submit_jobs", "Can submit jobs"), ("manage_project", "Can manage the project")]

    def __str__(self) -> str:
        return self.slug

    @property
    def uid(self) -> int:
        return self.mapped_uid or FIRST_PROJECT_UID + self.pk

    @property
    def image(self) -> str:
        return self.default_image or settings.GPUYARD_DEFAULT_IMAGE


class Membership(models.Model):
    """A role on one project, or on a team and so on all of its projects."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="memberships")
    project = models.ForeignKey(Project, null=True, blank=True, on_delete=models.CASCADE, related_name="memberships")
    team = models.ForeignKey(Team, null=True, blank=True, on_delete=models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role)
    group = models.CharField(
        max_length=500,
        blank=True,
        default=BY_HAND,
        db_default=BY_HAND,
        help_text="The sign-on group that gives it. Of several roles in one place, the strongest counts.",
    )

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(project__isnull=True) ^ Q(team__isnull=True),
                name="membership_has_one_scope",
                violation_error_message="Choose either a project or a team.",
            ),
            models.UniqueConstraint(fields=["user", "project", "group"], name="one_role_per_project"),
            models.UniqueConstraint(fields=["user", "team", "group"], name="one_role_per_team"),
        ]

    def __str__(self) -> str:
        return f"{self.user} is {self.role} of {self.project or self.team}"


class ProjectPermission(UserObjectPermissionBase):
    """guardian's rows, derived from memberships. The direct key makes a check one join."""

    content_object = models.ForeignKey(Project, on_delete=models.CASCADE, related_name="grants")


class ApiToken(models.Model):
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    hint = models.CharField(max_length=12, editable=False, help_text="The first characters, to tell tokens apart.")
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    expires_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True, editable=False)
    last_used_from = models.GenericIPAddressField(null=True, blank=True, editable=False)
    revoked_at = models.DateTimeField(null=True, blank=True, editable=False)
    scopes = models.JSONField(null=True, blank=True, editable=False, help_text="Empty for all that its account may do.")

    class Meta:
        verbose_name = "API token"

    def __str__(self) -> str:
        return f"{self.name} ({self.hint}...)"


class Secret(models.Model):
    project = models.ForeignKey(Project, on_delete=models.CASCADE, related_name="secrets")
    name = models.CharField(max_length=100, validators=[variable_rule])
    ciphertext = models.TextField(editable=False)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="secret_name_is_unique")]

    def __str__(self) -> str:
        return self.name


class Storage(models.Model):
    """A folder, usually a shared mount, that holds volumes and checkpoints. It has one path on all of its hosts."""

    name = models.CharField(max_length=40, unique=True, validators=[slug_rule])
    path = models.CharField(
        max_length=1000, validators=[RegexValidator(r"^/[^\0]+\Z", "Give an absolute path, such as /mnt/gpuyard.")]
    )
    everywhere = models.BooleanField(
        default=True, help_text="Every host reaches it. Otherwise only the agents that list it do."
    )
    volume_quota_mib = models.PositiveIntegerField(
        "quota of a new volume (MiB)",
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="Only an operator can give a volume more. Leave it empty for none.",
    )
    volumes_per_project = models.PositiveIntegerField(
        null=True, blank=True, help_text="The most that one project may create here. Leave it empty for any number."
    )

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "storage"

    def __str__(self) -> str:
        return self.name


class Volume(models.Model):
    project = models.ForeignKey(Project, on_delete=models.PROTECT, related_name="volumes")
    name = models.CharField(max_length=40, validators=[slug_rule])
    storage = models.ForeignKey(Storage, on_delete=models.PROTECT, related_name="volumes")
    folder_made = models.BooleanField(
        default=False, help_text="Once a job has used the volume, a missing folder is an error and is not made anew."
    )
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    quota_mib = models.PositiveIntegerField("quota (MiB)", null=True, blank=True, validators=[MinValueValidator(1)])
    granted_mib = models.PositiveIntegerField(
        null=True, blank=True, editable=False, help_text="An operator's quota, above which no manager can go."
    )
    encrypted = models.BooleanField(default=False, db_default=False)
    key_ciphertext = models.TextField(blank=True, db_default="", editable=False)
    used_bytes = models.PositiveBigIntegerField(null=True, blank=True, editable=False)
    measured_at = models.DateTimeField(null=True, blank=True, editable=False)
    over_since = models.DateTimeField(null=True, blank=True, editable=False)
    # When an agent should next measure it, or erase it if it is deleted. None while nothing writes to it.
    visit_at = models.DateTimeField(null=True, blank=True, editable=False)
    trouble = models.TextField(blank=True, db_default="", editable=False)  # of the last visit
    deleted_at = models.DateTimeField(null=True, blank=True, editable=False)  # the row stays until its files are gone

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="volume_name_is_unique")]

    def __str__(self) -> str:
        return self.name

    @property
    def path(self) -> str:
        return f"volumes/{self.project.slug}/{self.name}"

    @property
    def quota_bytes(self) -> int | None:
        return None if self.quota_mib is None else self.quota_mib * 2**20

    @property
    def over_quota(self) -> bool:
        return self.quota_bytes is not None and (self.used_bytes or 0) > self.quota_bytes


class DataSet(models.Model):
    """A folder that operators publish, and that jobs can only read."""

    name = models.CharField(max_length=40, unique=True, validators=[slug_rule])
    description = models.CharField(max_length=500, blank=True)
    storage = models.ForeignKey(Storage, on_delete=models.PROTECT, related_name="data_sets")
    path = models.CharField(
        max_length=1000,
        blank=True,
        help_text="A folder below the storage's own. Leave it empty for a new one, which operators fill by uploading.",
    )
    everyone = models.BooleanField(default=False, help_text="Otherwise only the chosen teams and projects have it.")
    teams = models.ManyToManyField(Team, blank=True, related_name="+")
    projects = models.ManyToManyField(Project, blank=True, related_name="+")
    folder_made = models.BooleanField(default=False, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
