import uuid
from decimal import Decimal

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0010_volume_over_since"),
        ("scheduler", "0022_clusters_and_moves"),
    ]

    operations = [
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.CharField(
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
                    ("provider_failing", "Provider failing"),
                ],
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="alertrule",
            name="kind",
            field=models.CharField(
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
                    ("provider_failing", "Provider failing"),
                ],
                max_length=32,
                primary_key=True,
                serialize=False,
            ),
        ),
        migrations.CreateModel(
            name="NodePool",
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
                (
                    "mode",
                    models.CharField(
                        choices=[("off", "Off"), ("recommend", "Recommend only"), ("automatic", "Automatic")],
                        default="recommend",
                        max_length=16,
                    ),
                ),
                (
                    "gpus",
                    models.PositiveIntegerField(
                        default=0,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(64),
                        ],
                        verbose_name="GPUs",
                    ),
                ),
                ("gpu_model", models.CharField(blank=True, max_length=200, verbose_name="GPU model")),
                (
                    "gpu_memory_gib",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(4096),
                        ],
                        verbose_name="GPU memory (GiB)",
                    ),
                ),
                (
                    "cuda_version",
                    models.CharField(
                        blank=True,
                        max_length=16,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[0-9]{1,3}\\.[0-9]{1,3}\\Z", "Give a version such as 12.4."
                            )
                        ],
                        verbose_name="CUDA version",
                    ),
                ),
                (
                    "cpus",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(4096),
                        ],
                        verbose_name="CPUs",
                    ),
                ),
                (
                    "memory_gib",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(65536),
                        ],
                        verbose_name="memory (GiB)",
                    ),
                ),
                ("fabric", models.CharField(blank=True, max_length=200)),
                ("simulated", models.BooleanField(default=False)),
                (
                    "hourly_cost",
                    models.DecimalField(
                        decimal_places=4,
                        max_digits=12,
                        validators=[
                            django.core.validators.MinValueValidator(Decimal("0")),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                    ),
                ),
                (
                    "min_nodes",
                    models.PositiveIntegerField(
                        default=0,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000),
                        ],
                    ),
                ),
                (
                    "max_nodes",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000),
                        ]
                    ),
                ),
                (
                    "monthly_cap",
                    models.DecimalField(
                        blank=True,
                        decimal_places=2,
                        max_digits=14,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(Decimal("0")),
                            django.core.validators.MaxValueValidator(100000000000),
                        ],
                    ),
                ),
                (
                    "cooldown_s",
                    models.PositiveIntegerField(
                        default=120,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                    ),
                ),
                (
                    "idle_s",
                    models.PositiveIntegerField(
                        default=600,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                    ),
                ),
                (
                    "arrive_within_s",
                    models.PositiveIntegerField(
                        default=900,
                        validators=[
                            django.core.validators.MinValueValidator(30),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                    ),
                ),
                (
                    "waiting_jobs",
                    models.PositiveIntegerField(
                        blank=True,
                        default=1,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                    ),
                ),
                (
                    "forecast_wait_s",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(2592000),
                        ],
                    ),
                ),
                (
                    "utilisation_percent",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(100),
                        ],
                    ),
                ),
                (
                    "waiting_cost",
                    models.DecimalField(
                        blank=True,
                        decimal_places=2,
                        max_digits=14,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(Decimal("0")),
                            django.core.validators.MaxValueValidator(100000000000),
                        ],
                    ),
                ),
                (
                    "joining",
                    models.CharField(
                        choices=[
                            ("enrol", "New hosts, which enrol with a token"),
                            ("power", "Known hosts, which are powered on"),
                            ("label", "Kubernetes nodes, known by a label"),
                        ],
                        default="enrol",
                        max_length=16,
                    ),
                ),
                (
                    "program",
                    models.CharField(
                        blank=True,
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9][A-Za-z0-9._-]*\\Z",
                                "Give the name of a file in the folder of providers, with no path or arguments.",
                            )
                        ],
                    ),
                ),
                ("url", models.CharField(blank=True, max_length=2000, verbose_name="webhook")),
                ("ciphertext", models.TextField(blank=True, editable=False)),
                ("sample", models.JSONField(blank=True, editable=False, null=True)),
                ("status", models.TextField(blank=True, editable=False)),
                ("verdict", models.CharField(blank=True, editable=False, max_length=200)),
                ("obstacle", models.CharField(blank=True, editable=False, max_length=32)),
                ("awaited_by", models.JSONField(blank=True, default=list, editable=False)),
                ("scaled_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("failures", models.PositiveIntegerField(default=0, editable=False)),
                ("resting_until", models.DateTimeField(blank=True, editable=False, null=True)),
                ("fault", models.TextField(blank=True, editable=False)),
                ("fix", models.TextField(blank=True, editable=False)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="node_pools", to="scheduler.cluster"
                    ),
                ),
                ("hosts", models.ManyToManyField(blank=True, related_name="+", to="scheduler.node")),
                ("storages", models.ManyToManyField(blank=True, related_name="+", to="projects.storage")),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Machine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.UUIDField(default=uuid.uuid4, editable=False)),
                ("name", models.CharField(blank=True, max_length=128)),
                (
                    "stage",
                    models.CharField(
                        choices=[
                            ("asking", "Asking"),
                            ("coming", "Coming"),
                            ("up", "Up"),
                            ("draining", "Draining"),
                            ("releasing", "Releasing"),
                            ("leaving", "Leaving"),
                            ("released", "Released"),
                        ],
                        default="asking",
                        max_length=16,
                    ),
                ),
                ("ciphertext", models.TextField(blank=True, editable=False)),
                ("hourly_cost", models.DecimalField(decimal_places=4, max_digits=12)),
                ("asked_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("sent_at", models.DateTimeField(blank=True, null=True)),
                ("paid_from", models.DateTimeField(blank=True, null=True)),
                ("arrived_at", models.DateTimeField(blank=True, null=True)),
                ("idle_since", models.DateTimeField(blank=True, null=True)),
                ("moved_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("tries", models.PositiveIntegerField(default=0)),
                ("fault", models.TextField(blank=True)),
                ("fix", models.TextField(blank=True)),
                (
                    "node",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="machines",
                        to="scheduler.node",
                    ),
                ),
                (
                    "token",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="scheduler.enrolmenttoken",
                    ),
                ),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="machines", to="scheduler.nodepool"
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["pool", "ended_at"], name="machines_by_end")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)), fields=("node",), name="node_is_in_one_pool"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "step",
                    models.CharField(
                        choices=[
                            ("add", "Add"),
                            ("hold", "Hold"),
                            ("arrive", "Arrived"),
                            ("drain", "Drain"),
                            ("take_back", "Take back"),
                            ("release", "Release"),
                            ("give_up", "Give up"),
                            ("fail", "Failed"),
                        ],
                        max_length=16,
                    ),
                ),
                ("count", models.PositiveIntegerField(default=0)),
                ("nodes", models.JSONField(blank=True, default=list)),
                ("reason", models.TextField()),
                (
                    "recommended",
                    models.BooleanField(default=False, help_text="It was only recommended, and nothing was done."),
                ),
                (
                    "pool",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="decisions",
                        to="scheduler.nodepool",
                    ),
                ),
            ],
            options={
                "verbose_name": "scaling decision",
                "indexes": [models.Index(fields=["pool", "-id"], name="decisions_of_a_pool")],
            },
        ),
    ]
