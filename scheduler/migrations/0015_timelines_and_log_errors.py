from django.db import migrations, models

# A job's events say when its one task began to run. An array's or a service's do not, so theirs count from the claim.
WHEN_ATTEMPTS_RAN = """
UPDATE scheduler_attempt attempt
SET running_at = CASE
    WHEN job.task_count > 1 OR job.is_service THEN attempt.started_at
    ELSE (
        SELECT min(event.at) FROM scheduler_jobevent event
        WHERE event.job_id = job.id AND event.state = 'running' AND event.at >= attempt.started_at
            AND NOT EXISTS (
                SELECT FROM scheduler_attempt later
                WHERE later.task_id = attempt.task_id AND later.number > attempt.number AND later.started_at <= event.at
            )
    )
END
FROM scheduler_job job, scheduler_task task
WHERE job.id = attempt.job_id AND task.id = attempt.task_id
    AND attempt.reason NOT IN ('image_unavailable', 'start_failed')
    AND NOT (attempt.ended_at IS NULL AND task.state = 'starting')
"""


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0014_seal_logs"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="earlier_checkpoints",
            field=models.JSONField(blank=True, db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="attempt",
            name="running_at",
            field=models.DateTimeField(blank=True, help_text="When all its programs had begun.", null=True),
        ),
        migrations.AddField(
            model_name="logchunk",
            name="errors",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="member",
            name="last_log_seq",
            field=models.PositiveBigIntegerField(blank=True, null=True),
        ),
        migrations.AddIndex(
            model_name="logchunk",
            index=models.Index(
                condition=models.Q(("errors__gt", 0), ("errors", None), _connector="OR"),
                fields=["job", "last_seq"],
                name="log_errors",
            ),
        ),
        migrations.RunSQL(WHEN_ATTEMPTS_RAN, migrations.RunSQL.noop),
    ]
