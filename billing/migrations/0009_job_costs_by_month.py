from django.db import migrations, models

FILL = """
INSERT INTO billing_monthlyjobcost (month, project_id, reference, cost, idle_cost, idle_gpu_seconds)
SELECT date_trunc('month', day::timestamp)::date, project_id, reference,
       sum(cost), sum(idle_cost), sum(idle_gpu_seconds)
FROM billing_dailyjobcost GROUP BY 1, 2, 3 ORDER BY 1
"""


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0008_sums_by_owner"),
    ]

    operations = [
        migrations.CreateModel(
            name="MonthlyJobCost",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("month", models.DateField()),
                ("project_id", models.BigIntegerField()),
                ("cost", models.FloatField(null=True)),
                ("idle_cost", models.FloatField(null=True)),
                ("idle_gpu_seconds", models.FloatField(null=True)),
                ("reference", models.TextField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("month", "project_id", "reference"), name="one_monthly_job_cost")
                ],
            },
        ),
        migrations.RunSQL(FILL, migrations.RunSQL.noop),
    ]
