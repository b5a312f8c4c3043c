from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0006_ledger_is_never_emptied"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="rate",
            name="one_rate_at_a_time",
        ),
        migrations.AddField(
            model_name="charge",
            name="cluster",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.AddField(
            model_name="rate",
            name="cluster",
            field=models.CharField(
                blank=True, db_default="", default="", help_text="Empty matches all.", max_length=40
            ),
        ),
        migrations.AddConstraint(
            model_name="rate",
            constraint=models.UniqueConstraint(
                fields=("meter", "gpu_model", "queue", "preemptible", "cluster", "effective_from"),
                name="one_rate_at_a_time",
                nulls_distinct=False,
            ),
        ),
    ]
