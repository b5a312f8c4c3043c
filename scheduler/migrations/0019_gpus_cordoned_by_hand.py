from django.db import migrations, models

# Only the audit trail knows which of the GPUs that are out of service an operator took out.
_FROM_THE_TRAIL = """
UPDATE scheduler_device SET cordoned = true WHERE out_of_service <> '' AND EXISTS (
    SELECT FROM projects_auditrecord
    WHERE action = 'gpu.withdrawn' AND target = left(model || ' ' || uuid, 300) AND details ->> 'reason' = out_of_service
)"""


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0018_history_idle_and_alerts"),
    ]

    operations = [
        migrations.AddField(
            model_name="device",
            name="cordoned",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.RunSQL(_FROM_THE_TRAIL, migrations.RunSQL.noop),
    ]
