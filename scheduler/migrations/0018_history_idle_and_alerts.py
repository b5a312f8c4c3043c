import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import scheduler.telemetry.models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0009_name_volume_keys"),
        ("scheduler", "0017_jobs_by_time"),
    ]

    operations = [
        migrations.CreateModel(
            name="AlertRule",
            fields=[
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("idle_rising", "Idle time rising"),
                            ("queue_overflow", "Queue overflowing"),
                            ("waits_growing", "Waits growing"),
                            ("node_lost", "Node lost"),
                            ("gpu_unhealthy", "GPU unhealthy"),
                            ("gpu_hot", "GPU hot"),
                            ("budget_burn", "Budget burning too fast"),
                            ("scheduler_stalled", "Scheduler stalled"),
                            ("accounting_stalled", "Accounting stalled"),
                        ],
                        max_length=32,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("enabled", models.BooleanField(default=True)),
                ("threshold", models.FloatField(blank=True, null=True)),
                (
                    "for_s",
                    models.PositiveIntegerField(
                        validators=[django.core.validators.MaxValueValidator(86400)],
                        verbose_name="fires after (seconds)",
                    ),
                ),
                (
                    "clear_s",
                    models.PositiveIntegerField(
                        validators=[django.core.validators.MaxValueValidator(86400)],
                        verbose_name="resolves after (seconds)",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MemberSummary",
            fields=[
                (
                    "member",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="scheduler.member",
                    ),
                ),
                ("until", models.DateTimeField()),
                ("devices", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
                ("counts", django.contrib.postgres.fields.ArrayField(base_field=models.IntegerField(), size=None)),
                ("sums", django.contrib.postgres.fields.ArrayField(base_field=models.FloatField(null=True), size=None)),
                (
                    "peaks",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=scheduler.telemetry.models.RealField(null=True), size=None
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SampleMark",
            fields=[
                ("step_s", models.IntegerField(primary_key=True, serialize=False)),
                ("until", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="IdlePolicy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "action",
                    models.CharField(
                        choices=[("flag", "Flag"), ("warn", "Flag and warn"), ("stop", "Flag, warn and stop")],
                        default="stop",
                        max_length=8,
                    ),
                ),
                (
                    "flag_after_s",
                    models.PositiveIntegerField(
                        default=900,
                        validators=[
                            django.core.validators.MinValueValidator(60),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                        verbose_name="flag after (seconds idle)",
                    ),
                ),
                (
                    "warn_after_s",
                    models.PositiveIntegerField(
                        default=1800,
                        validators=[
                            django.core.validators.MinValueValidator(60),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                        verbose_name="warn after (seconds idle)",
                    ),
                ),
                (
                    "stop_after_s",
                    models.PositiveIntegerField(
                        default=3600,
                        validators=[
                            django.core.validators.MinValueValidator(60),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                        verbose_name="stop after (seconds idle)",
                    ),
                ),
                (
                    "startup_s",
                    models.PositiveIntegerField(
                        default=900,
                        help_text="For this long, a program that has yet to use its GPUs is not idle.",
                        validators=[django.core.validators.MaxValueValidator(2592000)],
                        verbose_name="start-up (seconds)",
                    ),
                ),
                (
                    "extension_s",
                    models.PositiveIntegerField(
                        default=7200,
                        validators=[
                            django.core.validators.MinValueValidator(60),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                        verbose_name="longest extension (seconds)",
                    ),
                ),
                (
                    "max_extensions",
                    models.PositiveIntegerField(
                        default=2,
                        help_text="How often an owner gets more time.",
                        validators=[django.core.validators.MaxValueValidator(1000)],
                        verbose_name="extensions",
                    ),
                ),
                ("stop_notebooks", models.BooleanField(default=False, help_text="Even while someone works in them.")),
                (
                    "queue",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="idle_policy", to="scheduler.queue"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "idle policies",
            },
        ),
        migrations.CreateModel(
            name="MemberSample",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "subject",
                        "step_s",
                        "at",
                        "devices",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("subject", models.BigIntegerField()),
                ("at", models.DateTimeField()),
                ("step_s", models.IntegerField()),
                ("devices", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
                (
                    "readings",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=scheduler.telemetry.models.RealField(null=True), size=None
                    ),
                ),
            ],
            options={
                "abstract": False,
                "indexes": [models.Index(fields=["step_s", "at"], name="membersample_by_age")],
            },
        ),
        migrations.CreateModel(
            name="NodeSample",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "subject",
                        "step_s",
                        "at",
                        "devices",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("subject", models.BigIntegerField()),
                ("at", models.DateTimeField()),
                ("step_s", models.IntegerField()),
                ("devices", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
                (
                    "readings",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=scheduler.telemetry.models.RealField(null=True), size=None
                    ),
                ),
            ],
            options={
                "abstract": False,
                "indexes": [models.Index(fields=["step_s", "at"], name="nodesample_by_age")],
            },
        ),
        migrations.CreateModel(
            name="Resumption",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="resumption",
                        serialize=False,
                        to="scheduler.task",
                    ),
                ),
                (
                    "folder",
                    models.CharField(help_text="That of the first task in the chain, as JOB-INDEX.", max_length=50),
                ),
                (
                    "stopped",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="resumed_by", to="scheduler.task"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("idle_rising", "Idle time rising"),
                            ("queue_overflow", "Queue overflowing"),
                            ("waits_growing", "Waits growing"),
                            ("node_lost", "Node lost"),
                            ("gpu_unhealthy", "GPU unhealthy"),
                            ("gpu_hot", "GPU hot"),
                            ("budget_burn", "Budget burning too fast"),
                            ("scheduler_stalled", "Scheduler stalled"),
                            ("accounting_stalled", "Accounting stalled"),
                        ],
                        max_length=32,
                    ),
                ),
                ("subject", models.CharField(help_text="Such as node:12.", max_length=64)),
                (
                    "severity",
                    models.CharField(choices=[("critical", "Critical"), ("warning", "Warning")], max_length=16),
                ),
                ("name", models.CharField(help_text="The subject's, for lists of several.", max_length=200)),
                ("title", models.CharField(max_length=300)),
                ("detail", models.TextField(blank=True)),
                ("link", models.CharField(blank=True, help_text="A path in the portal.", max_length=500)),
                ("began_at", models.DateTimeField()),
                ("fired_at", models.DateTimeField(blank=True, null=True)),
                ("clear_since", models.DateTimeField(blank=True, null=True)),
                ("resolved_at", models.DateTimeField(blank=True, null=True)),
                (
                    "told",
                    models.CharField(blank=True, choices=[("fired", "fired"), ("resolved", "resolved")], max_length=16),
                ),
                ("told_at", models.DateTimeField(blank=True, null=True)),
                ("published", models.BooleanField(default=False, help_text="Webhooks have heard that it fired.")),
                ("acknowledged_at", models.DateTimeField(blank=True, null=True)),
                ("acknowledged_by", models.CharField(blank=True, max_length=200)),
                ("silenced_until", models.DateTimeField(blank=True, null=True)),
                ("silenced_by", models.CharField(blank=True, max_length=200)),
                (
                    "project",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="projects.project",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="projects.team",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["resolved_at"], name="alerts_by_end"),
                    models.Index(fields=["kind", "told_at"], name="alerts_by_telling"),
                    models.Index(
                        condition=models.Q(("silenced_until__isnull", False)),
                        fields=["silenced_until"],
                        name="silenced_alerts",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("resolved_at", None)), fields=("kind", "subject"), name="one_open_alert"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="IdleWatch",
            fields=[
                (
                    "attempt",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="idle_watch",
                        serialize=False,
                        to="scheduler.attempt",
                    ),
                ),
                ("gpus", models.FloatField(help_text="In whole GPUs.")),
                ("starting_since", models.DateTimeField(null=True)),
                ("idle_s", models.FloatField(default=0)),
                ("seen_idle_at", models.DateTimeField(null=True)),
                ("busy_s", models.FloatField(null=True)),
                ("flagged_at", models.DateTimeField(null=True)),
                ("warned_at", models.DateTimeField(null=True)),
                ("warned_idle_s", models.FloatField(null=True)),
                ("kept_until", models.DateTimeField(null=True)),
                ("extensions", models.PositiveIntegerField(default=0)),
                ("stopped_at", models.DateTimeField(null=True)),
                ("won_gpu_seconds", models.FloatField(default=0)),
                ("reused_gpu_seconds", models.FloatField(default=0)),
                ("settled", models.BooleanField(default=False, help_text="Its hours won back are final.")),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="idle_watches", to="scheduler.job"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("settled", False)), fields=["attempt"], name="open_idle_watches"),
                    models.Index(
                        condition=models.Q(("stopped_at__isnull", False)), fields=["-stopped_at"], name="idle_stops"
                    ),
                ],
            },
        ),
    ]
