import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0004_webhooks_and_notices"),
    ]

    operations = [
        migrations.AddField(
            model_name="storage",
            name="volume_quota_mib",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Only an operator can give a volume more. Leave it empty for none.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
                verbose_name="quota of a new volume (MiB)",
            ),
        ),
        migrations.AddField(
            model_name="storage",
            name="volumes_per_project",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="The most that one project may create here. Leave it empty for any number.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="volume",
            name="deleted_at",
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="volume",
            name="encrypted",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="volume",
            name="granted_mib",
            field=models.PositiveIntegerField(
                blank=True, editable=False, help_text="An operator's quota, above which no manager can go.", null=True
            ),
        ),
        migrations.AddField(
            model_name="volume",
            name="measured_at",
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="volume",
            name="quota_mib",
            field=models.PositiveIntegerField(
                blank=True,
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
                verbose_name="quota (MiB)",
            ),
        ),
        migrations.AddField(
            model_name="volume",
            name="sealed_key",
            field=models.TextField(blank=True, db_default="", editable=False),
        ),
        migrations.AddField(
            model_name="volume",
            name="trouble",
            field=models.TextField(blank=True, db_default="", editable=False),
        ),
        migrations.AddField(
            model_name="volume",
            name="used_bytes",
            field=models.PositiveBigIntegerField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="volume",
            name="visit_at",
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
        migrations.CreateModel(
            name="DataSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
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
                ("description", models.CharField(blank=True, max_length=500)),
                (
                    "path",
                    models.CharField(
                        blank=True,
                        help_text="A folder below the storage's own. Leave it empty for a new one, which operators fill by uploading.",
                        max_length=1000,
                    ),
                ),
                (
                    "everyone",
                    models.BooleanField(
                        default=False, help_text="Otherwise only the chosen teams and projects have it."
                    ),
                ),
                ("folder_made", models.BooleanField(default=False, editable=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("projects", models.ManyToManyField(blank=True, related_name="+", to="projects.project")),
                (
                    "storage",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="data_sets", to="projects.storage"
                    ),
                ),
                ("teams", models.ManyToManyField(blank=True, related_name="+", to="projects.team")),
            ],
            options={
                "ordering": ["name"],
            },
        ),
    ]
