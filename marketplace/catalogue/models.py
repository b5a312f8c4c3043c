"""What an order can start from: the operators' scenarios with their presets, and users' own templates."""

from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxLengthValidator, RegexValidator
from django.db import models
from django.utils import timezone

from projects.errors import Refusal
from projects.models import Project, User, slug_rule
from scheduler.jobs.jobfile import read_job_file
from scheduler.jobs.models import Upload
from scheduler.jobs.spec import parse_spec

MAX_STARTER_CHARACTERS = 200_000
_file_name_rule = RegexValidator(r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\Z", "Give a plain file name, such as train.py.")


class Kind(models.TextChoices):
    """Which short form a scenario has."""

    BATCH = "batch", "Batch job"
    TRAINING = "training", "Distributed training"
    INFERENCE = "inference", "Inference service"
    RENDER = "render", "Rendering"
    NOTEBOOK = "notebook", "Notebook"
    CONTAINER = "container", "Your own container"


def kind_of(document: dict[str, Any]) -> Kind:
    if document.get("scenario", Kind.BATCH) != Kind.BATCH:
        return Kind(document["scenario"])
    return Kind.CONTAINER if "image" in document and "command" not in document else Kind.BATCH


class Scenario(models.Model):
    slug = models.CharField(max_length=40, unique=True, validators=[slug_rule], help_text="Its part of the address.")
    title = models.CharField(max_length=60)
    summary = models.CharField(max_length=200, help_text="One sentence for its card.")
    kind = models.CharField(max_length=16, choices=Kind, help_text="This decides which fields its form puts first.")
    position = models.PositiveSmallIntegerField(default=100, help_text="The lowest comes first.")
    offered = models.BooleanField(default=True, help_text="Untick it to take the scenario out of the catalogue.")
    one_click = models.BooleanField(default=False, help_text="Its card has a button that orders its first preset.")

    class Meta:
        ordering = ["position", "id"]

    def __str__(self) -> str:
        return self.title

    @property
    def label(self) -> str:
        """The job file's `scenario` for its jobs."""
        return Kind.BATCH.value if self.kind == Kind.CONTAINER else self.kind


class Preset(models.Model):
    scenario = models.ForeignKey(Scenario, on_delete=models.CASCADE, related_name="presets")
    name = models.CharField(max_length=60)
    summary = models.CharField(max_length=200, blank=True, help_text="What it does, in a few words.")
    needs = models.CharField(max_length=300, blank=True, help_text="What it needs in order to run. The form shows it.")
    position = models.PositiveSmallIntegerField(default=100, help_text="A scenario's form opens with its lowest.")
    job_file = models.TextField(help_text="The form's starting values. The scenario sets the key scenario.")
    starter_name = models.CharField(
        "starter file's name", max_length=100, blank=True, validators=[_file_name_rule], help_text="Such as train.py."
    )
    starter_text = models.TextField(
        "starter file",
        blank=True,
        validators=[MaxLengthValidator(MAX_STARTER_CHARACTERS)],
        help_text="A job runs beside this file, unless its user brings files of their own.",
    )

    class Meta:
        ordering = ["scenario", "position", "id"]
        constraints = [models.UniqueConstraint(fields=["scenario", "name"], name="preset_name_is_unique")]

    def __str__(self) -> str:
        return f"{self.scenario}: {self.name}"

    def clean(self) -> None:
        if bool(self.starter_name) != bool(self.starter_text):
            missing = "starter_text" if self.starter_name else "starter_name"
            raise ValidationError({missing: "A starter file has both a name and a text."})
        if not (self.job_file and self.scenario_id):
            return
        try:
            document = self.document()
        except Refusal as refusal:
            raise ValidationError({"job_file": str(refusal).splitlines()}) from None
        if "project" in document:
            raise ValidationError({"job_file": "A preset serves every project. Leave the key project out."})

    def document(self) -> dict[str, Any]:
        """Its job in the standard spelling."""
        given = read_job_file(self.job_file.encode())
        if isinstance(given, dict):
            given["scenario"] = self.scenario.label
        return parse_spec(given).standard()


class JobTemplate(models.Model):
    name = models.CharField(max_length=100)
    project = models.ForeignKey(Project, on_delete=models.CASCADE, related_name="templates")
    owner = models.ForeignKey(User, on_delete=models.CASCADE, related_name="templates")
    shared = models.BooleanField(default=False, help_text="Everyone in its project sees it.")
    job = models.JSONField(help_text="A job file in its standard spelling.")
    upload = models.ForeignKey(Upload, null=True, blank=True, on_delete=models.PROTECT, related_name="templates")
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = "template"
        ordering = ["name", "id"]
        constraints = [models.UniqueConstraint(fields=["project", "owner", "name"], name="template_name_is_unique")]

    def __str__(self) -> str:
        return self.name

    @property
    def kind(self) -> Kind:
        return kind_of(self.job)
