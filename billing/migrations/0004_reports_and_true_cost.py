import datetime
from decimal import Decimal

import django.core.validators
import django.db.models.expressions
import django.db.models.lookups
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

_NOTE_NEW_LINES = """
CREATE FUNCTION note_unsummed_charges() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO billing_unsummedcharge SELECT id FROM added;
  RETURN NULL;
END $$;
CREATE TRIGGER note_unsummed AFTER INSERT ON billing_charge REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION note_unsummed_charges();
INSERT INTO billing_unsummedcharge SELECT id FROM billing_charge;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0003_meters_credits_and_statements"),
        ("projects", "0004_webhooks_and_notices"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="DailyCost",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("project_id", models.BigIntegerField()),
                ("team_id", models.BigIntegerField(null=True)),
                ("user_id", models.BigIntegerField(null=True)),
                ("scenario", models.TextField()),
                ("gpu_model", models.TextField()),
                ("simulated", models.BooleanField()),
                ("cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("idle_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("gpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("busy_gpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("idle_gpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("unpriced_gpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("credits", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("corrections", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("gpu_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("cpu_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("ram_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("storage_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("egress_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("energy_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("cpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("ram_gib_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("storage_gib_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("egress_gib", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("energy_kwh", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="DailyJobCost",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("project_id", models.BigIntegerField()),
                ("team_id", models.BigIntegerField(null=True)),
                ("user_id", models.BigIntegerField(null=True)),
                ("scenario", models.TextField()),
                ("gpu_model", models.TextField()),
                ("simulated", models.BooleanField()),
                ("cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("idle_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("gpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("busy_gpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("idle_gpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("unpriced_gpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("credits", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("corrections", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("gpu_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("cpu_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("ram_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("storage_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("egress_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("energy_cost", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("cpu_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("ram_gib_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("storage_gib_seconds", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("egress_gib", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("energy_kwh", models.DecimalField(decimal_places=16, max_digits=44, null=True)),
                ("reference", models.TextField()),
                ("job_name", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="EnergyMark",
            fields=[
                ("card", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("energy_j", models.FloatField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="FleetEnergy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("gpu_model", models.CharField(max_length=200)),
                ("joules", models.FloatField(default=0)),
                ("seconds", models.FloatField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Hardware",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=128, unique=True)),
                (
                    "quantity",
                    models.PositiveIntegerField(
                        default=1,
                        help_text="How many alike. Every other value is for one of them.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                    ),
                ),
                (
                    "gpu_model",
                    models.CharField(
                        blank=True,
                        help_text="Whole words of the name that the nodes report, such as A100.",
                        max_length=100,
                        verbose_name="GPU model",
                    ),
                ),
                (
                    "gpus",
                    models.PositiveIntegerField(
                        default=0, validators=[django.core.validators.MaxValueValidator(10000)], verbose_name="GPUs"
                    ),
                ),
                (
                    "cpus",
                    models.PositiveIntegerField(
                        default=0,
                        help_text="For a server without GPUs. What has neither is shared equipment, and counts as overhead.",
                        validators=[django.core.validators.MaxValueValidator(100000)],
                        verbose_name="CPUs",
                    ),
                ),
                (
                    "purchase_price",
                    models.DecimalField(
                        decimal_places=2,
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                ("purchased_on", models.DateField()),
                (
                    "life_months",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(600),
                        ],
                        verbose_name="useful life in months",
                    ),
                ),
                (
                    "residual_value",
                    models.DecimalField(
                        decimal_places=2,
                        default=Decimal("0"),
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "retired_on",
                    models.DateField(blank=True, help_text="The first day on which it no longer served.", null=True),
                ),
                (
                    "host_watts",
                    models.DecimalField(
                        decimal_places=1,
                        default=Decimal("0"),
                        help_text="Its average draw without its GPUs, which is not measured.",
                        max_digits=8,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "watts_per_gpu",
                    models.DecimalField(
                        blank=True,
                        decimal_places=1,
                        help_text="The average draw to assume while a GPU is not measured.",
                        max_digits=8,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                        verbose_name="watts per GPU",
                    ),
                ),
            ],
            options={
                "verbose_name": "hardware item",
                "verbose_name_plural": "hardware",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="SiteCost",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("effective_from", models.DateField(default=django.utils.timezone.localdate, unique=True)),
                (
                    "tariff",
                    models.DecimalField(
                        decimal_places=6,
                        help_text="The price of a kWh.",
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "pue",
                    models.DecimalField(
                        decimal_places=3,
                        default=Decimal("1"),
                        help_text="All of the site's energy, divided by that of its computers, such as 1.4.",
                        max_digits=5,
                        validators=[
                            django.core.validators.MinValueValidator(Decimal("1")),
                            django.core.validators.MaxValueValidator(Decimal("10")),
                        ],
                        verbose_name="PUE",
                    ),
                ),
                (
                    "overhead_per_month",
                    models.DecimalField(
                        decimal_places=2,
                        default=Decimal("0"),
                        help_text="Fixed costs, such as space, staff and support.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
            ],
            options={
                "ordering": ["-effective_from"],
            },
        ),
        migrations.CreateModel(
            name="SumsZone",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="UnsummedCharge",
            fields=[
                ("charge_id", models.BigIntegerField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(fields=["started_at", "id"], name="charge_by_start"),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(
                condition=models.Q(
                    django.db.models.lookups.GreaterThan(
                        django.db.models.expressions.CombinedExpression(
                            models.F("ended_at"), "-", models.F("started_at")
                        ),
                        datetime.timedelta(seconds=7200),
                    )
                ),
                fields=["ended_at"],
                name="long_charge",
            ),
        ),
        migrations.AddIndex(
            model_name="dailycost",
            index=models.Index(fields=["project_id", "day"], name="daily_cost_of_project"),
        ),
        migrations.AddConstraint(
            model_name="dailycost",
            constraint=models.UniqueConstraint(
                fields=("day", "project_id", "team_id", "user_id", "scenario", "gpu_model", "simulated"),
                name="one_daily_cost",
                nulls_distinct=False,
            ),
        ),
        migrations.AddConstraint(
            model_name="dailyjobcost",
            constraint=models.UniqueConstraint(
                fields=(
                    "day",
                    "project_id",
                    "team_id",
                    "user_id",
                    "scenario",
                    "gpu_model",
                    "simulated",
                    "reference",
                    "job_name",
                ),
                name="one_daily_job_cost",
                nulls_distinct=False,
            ),
        ),
        migrations.AddConstraint(
            model_name="fleetenergy",
            constraint=models.UniqueConstraint(fields=("day", "gpu_model"), name="one_energy_sum_a_day"),
        ),
        migrations.RunSQL([_NOTE_NEW_LINES], "DROP FUNCTION note_unsummed_charges CASCADE"),
    ]
