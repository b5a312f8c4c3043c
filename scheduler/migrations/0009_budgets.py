from decimal import Decimal

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import scheduler.budgets.models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0004_webhooks_and_notices"),
        ("scheduler", "0008_services"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="ceiling",
            field=models.DecimalField(blank=True, decimal_places=10, max_digits=32, null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="funded_to",
            field=models.DecimalField(blank=True, decimal_places=10, max_digits=32, null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="extends_limits",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "amount",
                    models.DecimalField(
                        decimal_places=10,
                        max_digits=26,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000000000),
                        ],
                    ),
                ),
                (
                    "period",
                    models.CharField(
                        choices=[("month", "Each month"), ("quarter", "Each quarter"), ("once", "One-off")],
                        default="month",
                        max_length=8,
                    ),
                ),
                ("hard", models.BooleanField(default=False, help_text="A soft budget only warns.")),
                (
                    "warn_at",
                    models.JSONField(
                        blank=True,
                        default=scheduler.budgets.models.usual_thresholds,
                        help_text="Percentages of the amount.",
                    ),
                ),
                (
                    "since",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="A one-off budget counts from here."
                    ),
                ),
                ("top_up", models.DecimalField(decimal_places=10, default=Decimal("0"), max_digits=26)),
                ("top_up_until", models.DateTimeField(blank=True, null=True)),
                (
                    "level",
                    models.PositiveSmallIntegerField(
                        choices=[
                            (1, "the job's owner"),
                            (2, "a manager of the project"),
                            (3, "a manager of the team"),
                            (4, "an operator"),
                        ]
                    ),
                ),
                ("set_by", models.CharField(max_length=200)),
                (
                    "job",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="budget",
                        to="scheduler.job",
                    ),
                ),
                (
                    "project",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="budget",
                        to="projects.project",
                    ),
                ),
                (
                    "team",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="budget",
                        to="projects.team",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="BudgetWarning",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("period_start", models.DateTimeField()),
                ("amount", models.DecimalField(decimal_places=10, max_digits=26)),
                ("kind", models.CharField(help_text="A percentage, forecast or exhausted.", max_length=20)),
                (
                    "budget",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="warnings",
                        to="scheduler.budget",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="LimitRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("limit_name", models.CharField(max_length=300)),
                ("unit", models.CharField(help_text="The currency, or what the quota counts.", max_length=40)),
                (
                    "more",
                    models.DecimalField(
                        decimal_places=10,
                        max_digits=26,
                        validators=[
                            django.core.validators.MinValueValidator(Decimal("0.001")),
                            django.core.validators.MaxValueValidator(1000000000000),
                        ],
                    ),
                ),
                (
                    "lasting",
                    models.BooleanField(default=False, help_text="Otherwise it lapses with this month or quarter."),
                ),
                ("reason", models.CharField(max_length=1000)),
                ("asked_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("approved", "Approved"),
                            ("declined", "Declined"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="open",
                        max_length=10,
                    ),
                ),
                ("granted", models.DecimalField(blank=True, decimal_places=10, max_digits=26, null=True)),
                ("answer", models.CharField(blank=True, max_length=1000)),
                ("decided_by", models.CharField(blank=True, max_length=200)),
                ("decided_at", models.DateTimeField(blank=True, null=True)),
                (
                    "asked_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "budget",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="requests",
                        to="scheduler.budget",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="projects.project"
                    ),
                ),
                (
                    "quota",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="requests",
                        to="scheduler.quota",
                    ),
                ),
            ],
            options={
                "verbose_name": "request for more",
                "verbose_name_plural": "requests for more",
            },
        ),
        migrations.AddConstraint(
            model_name="budget",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("job", None), ("project", None), ("team__isnull", False)),
                    models.Q(("job", None), ("project__isnull", False), ("team", None)),
                    models.Q(("job__isnull", False), ("project", None), ("team", None)),
                    _connector="OR",
                ),
                name="budget_has_one_owner",
            ),
        ),
        migrations.AddConstraint(
            model_name="budgetwarning",
            constraint=models.UniqueConstraint(
                fields=("budget", "period_start", "amount", "kind"), name="warning_comes_once"
            ),
        ),
    ]
