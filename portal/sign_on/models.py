from datetime import timedelta

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from projects.models import PlatformRole, Project, Role, Team, User


class Identity(models.Model):
    """Somebody whom the provider knows. Without a user, it waits for an operator to link it."""

    issuer = models.CharField(max_length=500)
    subject = models.CharField(max_length=255, help_text="The provider's own id of the person: the claim `sub`.")
    user = models.OneToOneField(User, null=True, blank=True, on_delete=models.CASCADE, related_name="identity")
    name = models.CharField("name at the provider", max_length=150, blank=True)
    email = models.CharField("e-mail", max_length=254, blank=True)
    email_verified = models.BooleanField("e-mail verified", null=True, blank=True)
    groups = models.JSONField(default=list, blank=True)
    groups_confirmed_at = models.DateTimeField(null=True, blank=True)
    confirmed_at = models.DateTimeField(
        null=True, blank=True, help_text="When the provider last vouched for them, or else when they were linked."
    )
    lapsed = models.BooleanField(default=False, help_text="Their tokens rest until they sign in again.")
    refresh_ciphertext = models.TextField(blank=True, editable=False)
    asked_at = models.DateTimeField(null=True, blank=True, editable=False)
    problem = models.CharField(max_length=300, blank=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        verbose_name = "sign-on identity"
        verbose_name_plural = "sign-on identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_identity_per_subject")]

    def __str__(self) -> str:
        return f"{self.name or self.email or 'subject'} ({self.subject})"

    @property
    def is_vouched_for(self) -> bool:
        lasts = timedelta(seconds=settings.GPUYARD_OIDC_LAPSE_AFTER_S)
        return not self.lapsed and (self.confirmed_at is None or timezone.now() < self.confirmed_at + lasts)


class GroupRule(models.Model):
    """Everyone in the provider's group has the role: on a project, on a team, or across the platform."""

    group = models.CharField(
        max_length=200, help_text="Exactly as the provider sends it, such as /research/vision or an object id."
    )
    role = models.CharField(max_length=16, choices=[*Role.choices, *PlatformRole.choices])
    project = models.ForeignKey(Project, null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    team = models.ForeignKey(Team, null=True, blank=True, on_delete=models.CASCADE, related_name="+")

    class Meta:
        verbose_name = "sign-on group rule"
        constraints = [
            models.CheckConstraint(
                condition=Q(role__in=PlatformRole.values, project=None, team=None)
                | (Q(role__in=Role.values) & (Q(project__isnull=True) ^ Q(team__isnull=True))),
                name="group_rule_has_its_scope",
                violation_error_message=(
                    "A viewer, member or manager needs either a project or a team. The other roles take neither."
                ),
            ),
            models.UniqueConstraint(
                fields=["group", "role", "project", "team"],
                nulls_distinct=False,
                name="group_rule_is_unique",
                violation_error_message="The group has this role already.",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.group} is {self.role} of {self.project or self.team or 'the platform'}"
