import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0009_name_volume_keys"),
        ("scheduler", "0015_timelines_and_log_errors"),
    ]

    operations = [
        migrations.CreateModel(
            name="EgressPolicy",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="egress_policy",
                        serialize=False,
                        to="projects.project",
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[("open", "Open"), ("allow-list", "Allow-list"), ("none", "None")],
                        default="open",
                        max_length=16,
                    ),
                ),
                ("allow", models.JSONField(blank=True, default=list)),
            ],
            options={
                "verbose_name_plural": "egress policies",
            },
        ),
        migrations.AddField(
            model_name="node",
            name="filters_traffic",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.CreateModel(
            name="Isolation",
            fields=[
                ("id", models.PositiveSmallIntegerField(default=1, editable=False, primary_key=True, serialize=False)),
                (
                    "floor_mode",
                    models.CharField(
                        choices=[("open", "Open"), ("allow-list", "Allow-list"), ("none", "None")],
                        default="open",
                        max_length=16,
                    ),
                ),
                ("floor_allow", models.JSONField(blank=True, default=list)),
                ("opened", models.JSONField(blank=True, default=list)),
                ("closed", models.JSONField(blank=True, default=list)),
                ("registries", models.JSONField(blank=True, default=list)),
            ],
            options={
                "verbose_name": "isolation",
                "verbose_name_plural": "isolation",
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_isolation")],
            },
        ),
    ]
