from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0023_node_pools"),
    ]

    operations = [
        migrations.AddField(
            model_name="agent",
            name="holder",
            field=models.CharField(blank=True, db_default="", editable=False, max_length=200),
        ),
        migrations.AddField(
            model_name="agent",
            name="holder_seen_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="agent",
            name="kubernetes",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="agent",
            name="kubernetes_version",
            field=models.CharField(blank=True, db_default="", editable=False, max_length=200),
        ),
        migrations.AddField(
            model_name="agent",
            name="problems",
            field=models.JSONField(blank=True, db_default=[], default=list, editable=False),
        ),
        migrations.AddField(
            model_name="agent",
            name="reported_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="device",
            name="taken",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="node",
            name="closed",
            field=models.CharField(blank=True, db_default="", editable=False, max_length=200),
        ),
        migrations.AddField(
            model_name="node",
            name="node_pool",
            field=models.CharField(blank=True, db_default="", editable=False, max_length=200),
        ),
        migrations.AddField(
            model_name="node",
            name="others",
            field=models.JSONField(blank=True, db_default={}, default=dict, editable=False),
        ),
    ]
