import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0004_webhooks_and_notices"),
        ("scheduler", "0007_train_across_hosts"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Replica",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="replica",
                        serialize=False,
                        to="scheduler.task",
                    ),
                ),
                ("running_since", models.DateTimeField(blank=True, null=True)),
                (
                    "ready_at",
                    models.DateTimeField(blank=True, help_text="When it first passed its health check.", null=True),
                ),
                ("healthy", models.BooleanField(default=False)),
                ("unhealthy_since", models.DateTimeField(blank=True, null=True)),
                ("health", models.TextField(blank=True, help_text="Why its last health check failed.")),
                ("draining_since", models.DateTimeField(blank=True, null=True)),
                ("drain_reason", models.CharField(blank=True, max_length=40)),
            ],
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("spec", models.JSONField()),
                ("needs", models.TextField()),
                ("image", models.CharField(max_length=255)),
                ("author", models.CharField(max_length=255)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("rolled_out_at", models.DateTimeField(blank=True, help_text="When it first served alone.", null=True)),
                ("failures", models.PositiveIntegerField(default=0, help_text="Of its replicas, in a row.")),
                ("failed_at", models.DateTimeField(blank=True, null=True)),
                ("failure", models.TextField(blank=True)),
                ("halted", models.BooleanField(default=False, help_text="The update to it was given up.")),
            ],
            options={
                "ordering": ["-number"],
            },
        ),
        migrations.CreateModel(
            name="Service",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="service",
                        serialize=False,
                        to="scheduler.job",
                    ),
                ),
                ("replicas_made", models.PositiveIntegerField(default=0)),
                ("wanted", models.PositiveIntegerField(help_text="How many replicas its load calls for.")),
                ("pressure_since", models.DateTimeField(blank=True, null=True)),
                ("pressure", models.PositiveIntegerField(blank=True, null=True)),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="is_service",
            field=models.BooleanField(db_default=False, default=False, help_text="Its tasks are replicas."),
        ),
        migrations.AddField(
            model_name="job",
            name="open_ended",
            field=models.BooleanField(db_default=False, default=False, help_text="A service with no time limit."),
        ),
        migrations.AddField(
            model_name="joblog",
            name="dropped",
            field=models.PositiveBigIntegerField(db_default=0, default=0, help_text="A service's oldest lines."),
        ),
        migrations.AddField(
            model_name="queue",
            name="service_priority",
            field=models.SmallIntegerField(
                db_default=100, default=100, help_text="Added to the priority for inference services."
            ),
        ),
        migrations.AddField(
            model_name="task",
            name="until",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="joblog",
            name="last_seq",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="logchunk",
            name="first_seq",
            field=models.PositiveBigIntegerField(),
        ),
        migrations.AlterField(
            model_name="logchunk",
            name="last_seq",
            field=models.PositiveBigIntegerField(),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("ended_at", None), ("is_service", True)), fields=["id"], name="live_services"
            ),
        ),
        migrations.AddField(
            model_name="revision",
            name="job",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="revisions",
                to="scheduler.job",
            ),
        ),
        migrations.AddField(
            model_name="revision",
            name="upload",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="revisions",
                to="scheduler.upload",
            ),
        ),
        migrations.AddField(
            model_name="task",
            name="revision",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="tasks",
                to="scheduler.revision",
            ),
        ),
        migrations.AddField(
            model_name="service",
            name="revision",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="scheduler.revision"
            ),
        ),
        migrations.AddConstraint(
            model_name="revision",
            constraint=models.UniqueConstraint(fields=("job", "number"), name="revision_number_is_unique"),
        ),
    ]
