from django.db import migrations, models

KEY = "day, project_id, team_id, user_id, simulated"
MEASURES = [
    *("cost", "idle_cost", "gpu_seconds", "busy_gpu_seconds", "idle_gpu_seconds", "unpriced_gpu_seconds"),
    *("credits", "corrections", "gpu_cost", "cpu_cost", "ram_cost", "storage_cost", "egress_cost", "energy_cost"),
    *("cpu_seconds", "ram_gib_seconds", "storage_gib_seconds", "egress_gib", "energy_kwh"),
]
FILL = f"""
INSERT INTO billing_dailyownercost ({KEY}, {", ".join(MEASURES)})
SELECT {KEY}, {", ".join(f"sum({name})" for name in MEASURES)} FROM billing_dailycost GROUP BY {KEY} ORDER BY day
"""


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0007_rates_by_cluster"),
    ]

    operations = [
        migrations.CreateModel(
            name="DailyOwnerCost",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("project_id", models.BigIntegerField()),
                ("team_id", models.BigIntegerField(null=True)),
                ("user_id", models.BigIntegerField(null=True)),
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
            options={
                "indexes": [models.Index(fields=["project_id", "day"], name="daily_owner_cost_of_project")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("day", "project_id", "team_id", "user_id", "simulated"),
                        name="one_daily_owner_cost",
                        nulls_distinct=False,
                    )
                ],
            },
        ),
        migrations.RunSQL(FILL, migrations.RunSQL.noop),
    ]
