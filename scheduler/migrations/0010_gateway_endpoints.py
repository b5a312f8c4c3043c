import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0009_budgets"),
    ]

    operations = [
        migrations.AddField(
            model_name="node",
            name="door",
            field=models.CharField(blank=True, db_default="", editable=False, max_length=21),
        ),
        migrations.CreateModel(
            name="BrowserPort",
            fields=[
                ("port", models.PositiveIntegerField(primary_key=True, serialize=False)),
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="browser_port", to="scheduler.job"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Endpoint",
            fields=[
                (
                    "member",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="endpoint",
                        serialize=False,
                        to="scheduler.member",
                    ),
                ),
                (
                    "ready",
                    models.BooleanField(default=True, help_text="A service's replica is ready once it is healthy."),
                ),
                ("draining", models.BooleanField(default=False)),
                ("offered_at", models.DateTimeField(blank=True, null=True)),
                ("routed", models.BooleanField(default=False)),
                ("dropped_at", models.DateTimeField(blank=True, null=True)),
                ("reported_at", models.DateTimeField(blank=True, null=True)),
                ("listening", models.BooleanField(default=False)),
                ("open_requests", models.PositiveIntegerField(default=0)),
                ("load", models.FloatField(blank=True, help_text="The mean number of requests in flight.", null=True)),
                ("last_request_at", models.DateTimeField(blank=True, null=True)),
                ("active_at", models.DateTimeField(blank=True, null=True)),
                ("warned_at", models.DateTimeField(blank=True, null=True)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="endpoints", to="scheduler.job"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("offered_at__isnull", False)), fields=["member"], name="offered")
                ],
            },
        ),
    ]
