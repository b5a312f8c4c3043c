import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0004_webhooks_and_notices"),
        ("scheduler", "0010_gateway_endpoints"),
    ]

    operations = [
        migrations.CreateModel(
            name="Survey",
            fields=[
                ("place", models.CharField(max_length=60, primary_key=True, serialize=False)),
                ("due_at", models.DateTimeField()),
                (
                    "ticket",
                    models.UUIDField(
                        help_text="The turn's. It is cleared by the first answer.", null=True, unique=True
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="member",
            name="counted",
            field=models.JSONField(blank=True, default=dict),
        ),
        migrations.AddField(
            model_name="member",
            name="counts_posted",
            field=models.JSONField(blank=True, default=dict),
        ),
        migrations.AddField(
            model_name="reservation",
            name="metered_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.CreateModel(
            name="StoredData",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("place", models.CharField(help_text="storage:ID, host:ID or server.", max_length=60)),
                ("what", models.CharField(help_text="Such as checkpoints, or volume datasets.", max_length=100)),
                ("size", models.PositiveBigIntegerField()),
                ("since", models.DateTimeField(help_text="When it was first seen at this size.")),
                ("measured_at", models.DateTimeField()),
                ("metered_until", models.DateTimeField()),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="projects.project"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("place", "project", "what"), name="folder_has_one_size")
                ],
            },
        ),
        # Booked time was free until now.
        migrations.RunSQL(
            "UPDATE scheduler_reservation SET metered_until = now() WHERE starts_at < now()", migrations.RunSQL.noop
        ),
    ]
