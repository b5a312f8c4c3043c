import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("marketplace", "0001_catalogue"),
        ("projects", "0004_webhooks_and_notices"),
        ("scheduler", "0007_train_across_hosts"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ForwardPlans",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("made_at", models.DateTimeField()),
                ("took_s", models.FloatField()),
                ("mark", models.CharField(max_length=200)),
                ("plans", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="JobForecast",
            fields=[
                ("made_at", models.DateTimeField()),
                (
                    "learned",
                    models.BooleanField(help_text="Run times came from history, and not only from time limits."),
                ),
                ("start_early", models.DateTimeField(blank=True, null=True)),
                ("start_likely", models.DateTimeField(blank=True, null=True)),
                ("start_late", models.DateTimeField(blank=True, null=True)),
                ("finish_early", models.DateTimeField(blank=True, null=True)),
                ("finish_likely", models.DateTimeField(blank=True, null=True)),
                ("finish_late", models.DateTimeField(blank=True, null=True)),
                (
                    "job",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="forecast",
                        serialize=False,
                        to="scheduler.job",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="KeptQuote",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("made_at", models.DateTimeField(db_index=True)),
                (
                    "request",
                    models.CharField(help_text="A digest of what decides the job's price and start.", max_length=64),
                ),
                (
                    "offers",
                    models.JSONField(
                        blank=True, help_text="By option. Null once an unordered quote is old.", null=True
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="projects.project"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Outcome",
            fields=[
                ("made_at", models.DateTimeField()),
                (
                    "learned",
                    models.BooleanField(help_text="Run times came from history, and not only from time limits."),
                ),
                ("start_early", models.DateTimeField(blank=True, null=True)),
                ("start_likely", models.DateTimeField(blank=True, null=True)),
                ("start_late", models.DateTimeField(blank=True, null=True)),
                ("finish_early", models.DateTimeField(blank=True, null=True)),
                ("finish_likely", models.DateTimeField(blank=True, null=True)),
                ("finish_late", models.DateTimeField(blank=True, null=True)),
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="outcome",
                        serialize=False,
                        to="scheduler.job",
                    ),
                ),
                ("option", models.CharField(blank=True, max_length=200)),
                ("starts_now", models.BooleanField()),
                ("expected", models.DecimalField(blank=True, decimal_places=10, max_digits=26, null=True)),
                ("ceiling", models.DecimalField(blank=True, decimal_places=10, max_digits=26, null=True)),
                (
                    "guess",
                    models.JSONField(
                        blank=True, help_text="The forecast before calibration, until it has taught.", null=True
                    ),
                ),
                (
                    "quote",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="outcomes",
                        to="marketplace.keptquote",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["made_at"], name="outcomes_by_time"),
                    models.Index(
                        condition=models.Q(("guess__isnull", False)), fields=["job"], name="outcomes_to_learn"
                    ),
                ],
            },
        ),
        migrations.RunSQL("ALTER TABLE marketplace_forwardplans SET UNLOGGED", migrations.RunSQL.noop),
        migrations.RunSQL("ALTER TABLE marketplace_jobforecast SET UNLOGGED", migrations.RunSQL.noop),
    ]
