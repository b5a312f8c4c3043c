from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

from projects.append_only import append_only

_DESCRIBE = r"""
UPDATE billing_charge c SET
  team_id = p.team_id,
  job_name = COALESCE(j.name, ''),
  scenario = COALESCE(old.labels ->> 'scenario', ''),
  queue = COALESCE(q.name, ''),
  preemptible = COALESCE(j.preemptible, false),
  simulated = COALESCE((old.labels -> 'simulated')::boolean, false),
  node = COALESCE(n.name, ''),
  gpu_model = COALESCE((SELECT min(d.model) FROM scheduler_claim k JOIN scheduler_device d ON d.id = k.device_id
                        WHERE k.member_id = m.id), old.sku),
  quantity = old.units * EXTRACT(EPOCH FROM old.ended_at - old.started_at),
  currency = %(currency)s,
  month = date_trunc('month', old.started_at AT TIME ZONE %(zone)s)
FROM billing_charge old
  JOIN projects_project p ON p.id = old.project_id
  LEFT JOIN scheduler_job j ON j.id = substring(old.reference FROM '^job:(\d+)$')::bigint
  LEFT JOIN scheduler_queue q ON q.id = j.queue_id
  LEFT JOIN scheduler_member m ON m.id = substring(old.source FROM '^member:(\d+)$')::bigint
  LEFT JOIN scheduler_node n ON n.id = m.node_id
WHERE old.id = c.id
"""
_CROSSING_A_MONTH_S_END = """
SELECT id, edge FROM billing_charge, LATERAL (SELECT (month + interval '1 month') AT TIME ZONE %(zone)s AS edge) e
WHERE started_at < edge AND edge < ended_at
"""
_ONLY_A_FUTURE_RATE_IS_WITHDRAWN = [
    "DROP TRIGGER append_only ON billing_rate",
    "CREATE TRIGGER append_only BEFORE UPDATE ON billing_rate FOR EACH ROW EXECUTE FUNCTION refuse_change()",
    "CREATE TRIGGER kept_once_in_effect BEFORE DELETE ON billing_rate "
    "FOR EACH ROW WHEN (OLD.effective_from <= now()) EXECUTE FUNCTION refuse_change()",
]


def describe_earlier_lines(apps: Any, schema_editor: Any) -> None:
    """Fill the new columns, and cut each line that crosses a month's end. No total changes."""
    charges = apps.get_model("billing", "Charge").objects
    given = {"currency": settings.GPUYARD_CURRENCY, "zone": settings.TIME_ZONE}
    with schema_editor.connection.cursor() as cursor:
        cursor.execute("ALTER TABLE billing_charge DISABLE TRIGGER append_only")
        cursor.execute(_DESCRIBE, given)
        while crossing := cursor.execute(_CROSSING_A_MONTH_S_END, given).fetchall():
            for charge_id, edge in crossing:
                _cut(charges.get(pk=charge_id), edge)
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        cursor.execute("ALTER TABLE billing_charge ENABLE TRIGGER append_only")


def _cut(line: Any, edge: datetime) -> None:
    end, amount, quantity = line.ended_at, line.amount, line.quantity
    before_us, whole_us = ((moment - line.started_at) // timedelta.resolution for moment in (edge, end))
    line.amount = (amount * before_us / whole_us).quantize(Decimal("1e-10"), ROUND_HALF_UP)
    line.ended_at, line.quantity = edge, line.units * before_us / 10**6
    line.save()
    line.pk, line.started_at, line.ended_at = None, edge, end
    line.amount, line.quantity = amount - line.amount, quantity - line.quantity
    line.month = (line.month + timedelta(days=32)).replace(day=1)
    line.save()


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0002_ledger_is_append_only"),
        ("projects", "0004_webhooks_and_notices"),
        ("scheduler", "0007_train_across_hosts"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ClosedMonth",
            fields=[
                ("month", models.DateField(help_text="Its first day.", primary_key=True, serialize=False)),
                ("time_zone", models.CharField(max_length=64)),
                ("closed_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Statement",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField(unique=True)),
                ("project_name", models.CharField(max_length=150)),
                ("team_name", models.CharField(blank=True, max_length=150)),
                ("currency", models.CharField(max_length=40)),
                ("lines", models.JSONField()),
                ("total", models.DecimalField(decimal_places=2, max_digits=20)),
                ("issued_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="rate",
            name="one_rate_at_a_time",
        ),
        migrations.AddField(
            model_name="charge",
            name="busy",
            field=models.DecimalField(
                decimal_places=16, default=Decimal("0"), help_text="The GPU-seconds known to be at work.", max_digits=38
            ),
        ),
        migrations.AddField(
            model_name="charge",
            name="currency",
            field=models.CharField(default="", max_length=40),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="charge",
            name="gpu_model",
            field=models.CharField(
                blank=True, help_text="On every line of a GPU job.", max_length=200, verbose_name="GPU model"
            ),
        ),
        migrations.AddField(
            model_name="charge",
            name="idle",
            field=models.DecimalField(
                decimal_places=16,
                default=Decimal("0"),
                help_text="The GPU-seconds known to be idle. What is neither busy nor idle is unknown.",
                max_digits=38,
            ),
        ),
        migrations.AddField(
            model_name="charge",
            name="job_name",
            field=models.CharField(blank=True, max_length=100),
        ),
        migrations.AddField(
            model_name="charge",
            name="kind",
            field=models.CharField(
                choices=[("usage", "Usage"), ("credit", "Credit"), ("correction", "Correction")],
                default="usage",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="charge",
            name="late",
            field=models.BooleanField(
                default=False, help_text="Its own month had closed, so it corrects that in a later one."
            ),
        ),
        migrations.AddField(
            model_name="charge",
            name="month",
            field=models.DateField(help_text="The first day of the month whose statement bills it.", null=True),
        ),
        migrations.AddField(
            model_name="charge",
            name="node",
            field=models.CharField(blank=True, max_length=128),
        ),
        migrations.AddField(
            model_name="charge",
            name="preemptible",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="charge",
            name="quantity",
            field=models.DecimalField(
                decimal_places=16,
                default=Decimal("0"),
                help_text="Unit-seconds of what is held, GiB of egress or kWh. Only usage has any.",
                max_digits=38,
            ),
        ),
        migrations.AddField(
            model_name="charge",
            name="queue",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="charge",
            name="reason",
            field=models.CharField(blank=True, max_length=500),
        ),
        migrations.AddField(
            model_name="charge",
            name="reservation",
            field=models.PositiveBigIntegerField(help_text="The booking that these GPUs were part of.", null=True),
        ),
        migrations.AddField(
            model_name="charge",
            name="scenario",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="charge",
            name="simulated",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="charge",
            name="team",
            field=models.ForeignKey(
                help_text="The project's, when this was posted.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="projects.team",
            ),
        ),
        migrations.AddField(
            model_name="rate",
            name="effective_until",
            field=models.DateTimeField(
                blank=True,
                help_text="Empty is until a newer rate takes over. After it, the earlier rate is back.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="rate",
            name="preemptible",
            field=models.BooleanField(blank=True, help_text="Empty matches both kinds of job.", null=True),
        ),
        migrations.AddField(
            model_name="rate",
            name="queue",
            field=models.CharField(blank=True, help_text="Empty matches all.", max_length=40),
        ),
        migrations.AlterField(
            model_name="charge",
            name="meter",
            field=models.CharField(
                blank=True,
                choices=[
                    ("gpu", "GPU"),
                    ("cpu", "CPU"),
                    ("ram", "GiB of memory"),
                    ("storage", "GiB of storage"),
                    ("egress", "GiB of egress"),
                    ("energy", "kWh of energy"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="charge",
            name="per_hour",
            field=models.DecimalField(decimal_places=6, default=Decimal("0"), max_digits=14, verbose_name="price"),
        ),
        migrations.AlterField(
            model_name="charge",
            name="sku",
            field=models.CharField(
                blank=True, help_text="A GPU's model and MIG profile, or a kind of storage.", max_length=200
            ),
        ),
        migrations.AlterField(
            model_name="charge",
            name="units",
            field=models.DecimalField(
                decimal_places=10, default=Decimal("0"), help_text="How many were held.", max_digits=22
            ),
        ),
        migrations.AlterField(
            model_name="charge",
            name="user",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AlterField(
            model_name="rate",
            name="meter",
            field=models.CharField(
                choices=[
                    ("gpu", "GPU"),
                    ("cpu", "CPU"),
                    ("ram", "GiB of memory"),
                    ("storage", "GiB of storage"),
                    ("egress", "GiB of egress"),
                    ("energy", "kWh of energy"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="rate",
            name="per_hour",
            field=models.DecimalField(
                decimal_places=6,
                help_text="Of one unit for an hour; for egress of a GiB, and for energy of a kWh.",
                max_digits=14,
                validators=[
                    django.core.validators.MinValueValidator(
                        Decimal("0"), "A rate cannot be negative. To give money back, post a credit."
                    )
                ],
                verbose_name="price",
            ),
        ),
        migrations.RunPython(describe_earlier_lines),
        migrations.RemoveField(
            model_name="charge",
            name="labels",
        ),
        migrations.AlterField(
            model_name="charge",
            name="month",
            field=models.DateField(help_text="The first day of the month whose statement bills it."),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(fields=["month", "project"], name="billing_cha_month_9a43a2_idx"),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(
                condition=models.Q(("kind", "usage"), ("rate", None)), fields=["month"], name="unpriced_usage"
            ),
        ),
        migrations.AddConstraint(
            model_name="charge",
            constraint=models.CheckConstraint(
                condition=models.Q(("kind", "usage"), models.Q(("reason", ""), _negated=True), _connector="OR"),
                name="adjustment_has_a_reason",
            ),
        ),
        migrations.AddConstraint(
            model_name="rate",
            constraint=models.UniqueConstraint(
                fields=("meter", "gpu_model", "queue", "preemptible", "effective_from"),
                name="one_rate_at_a_time",
                nulls_distinct=False,
            ),
        ),
        migrations.AddField(
            model_name="statement",
            name="period",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="statements", to="billing.closedmonth"
            ),
        ),
        migrations.AddField(
            model_name="statement",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="statements", to="projects.project"
            ),
        ),
        migrations.AddField(
            model_name="statement",
            name="team",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="statements", to="projects.team"
            ),
        ),
        migrations.AddConstraint(
            model_name="statement",
            constraint=models.UniqueConstraint(
                fields=("period", "project", "team"), name="statement_is_issued_once", nulls_distinct=False
            ),
        ),
        append_only("billing_closedmonth"),
        append_only("billing_statement"),
        migrations.RunSQL([*_ONLY_A_FUTURE_RATE_IS_WITHDRAWN]),
    ]
