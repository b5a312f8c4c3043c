import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("projects", "0004_webhooks_and_notices"),
        ("scheduler", "0007_train_across_hosts"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Scenario",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "slug",
                    models.CharField(
                        help_text="Its part of the address.",
                        max_length=40,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[a-z0-9]([a-z0-9-]*[a-z0-9])?\\Z",
                                "Use lower-case letters, digits and hyphens, such as 'vision-2'.",
                            )
                        ],
                    ),
                ),
                ("title", models.CharField(max_length=60)),
                ("summary", models.CharField(help_text="One sentence for its card.", max_length=200)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("batch", "Batch job"),
                            ("training", "Distributed training"),
                            ("inference", "Inference service"),
                            ("render", "Rendering"),
                            ("notebook", "Notebook"),
                            ("container", "Your own container"),
                        ],
                        help_text="This decides which fields its form puts first.",
                        max_length=16,
                    ),
                ),
                ("position", models.PositiveSmallIntegerField(default=100, help_text="The lowest comes first.")),
                (
                    "offered",
                    models.BooleanField(default=True, help_text="Untick it to take the scenario out of the catalogue."),
                ),
                (
                    "one_click",
                    models.BooleanField(default=False, help_text="Its card has a button that orders its first preset."),
                ),
            ],
            options={
                "ordering": ["position", "id"],
            },
        ),
        migrations.CreateModel(
            name="JobTemplate",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("shared", models.BooleanField(default=False, help_text="Everyone in its project sees it.")),
                ("job", models.JSONField(help_text="A job file in its standard spelling.")),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="templates",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="templates", to="projects.project"
                    ),
                ),
                (
                    "upload",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="templates",
                        to="scheduler.upload",
                    ),
                ),
            ],
            options={
                "verbose_name": "template",
                "ordering": ["name", "id"],
                "constraints": [
                    models.UniqueConstraint(fields=("project", "owner", "name"), name="template_name_is_unique")
                ],
            },
        ),
        migrations.CreateModel(
            name="Preset",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=60)),
                ("summary", models.CharField(blank=True, help_text="What it does, in a few words.", max_length=200)),
                (
                    "needs",
                    models.CharField(
                        blank=True, help_text="What it needs in order to run. The form shows it.", max_length=300
                    ),
                ),
                (
                    "position",
                    models.PositiveSmallIntegerField(default=100, help_text="A scenario's form opens with its lowest."),
                ),
                (
                    "job_file",
                    models.TextField(help_text="The form's starting values. The scenario sets the key scenario."),
                ),
                (
                    "starter_name",
                    models.CharField(
                        blank=True,
                        help_text="Such as train.py.",
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9_][A-Za-z0-9_.-]*\\Z", "Give a plain file name, such as train.py."
                            )
                        ],
                        verbose_name="starter file's name",
                    ),
                ),
                (
                    "starter_text",
                    models.TextField(
                        blank=True,
                        help_text="A job runs beside this file, unless its user brings files of their own.",
                        validators=[django.core.validators.MaxLengthValidator(200000)],
                        verbose_name="starter file",
                    ),
                ),
                (
                    "scenario",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="presets", to="marketplace.scenario"
                    ),
                ),
            ],
            options={
                "ordering": ["scenario", "position", "id"],
                "constraints": [models.UniqueConstraint(fields=("scenario", "name"), name="preset_name_is_unique")],
            },
        ),
    ]
