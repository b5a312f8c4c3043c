import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

_NAME_CLUSTERS_OF_ATTEMPTS = """
UPDATE scheduler_attempt SET cluster = cluster.name
FROM scheduler_member member
JOIN scheduler_node node ON node.id = member.node_id
JOIN scheduler_agent agent ON agent.id = node.agent_id
JOIN scheduler_cluster cluster ON cluster.id = agent.cluster_id
WHERE member.attempt_id = scheduler_attempt.id AND member.rank = 0
"""


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0010_volume_over_since"),
        ("scheduler", "0021_finance_sets_budgets"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="cluster",
            field=models.CharField(blank=True, db_default="", max_length=40),
        ),
        migrations.AddField(
            model_name="cluster",
            name="cool_down_s",
            field=models.PositiveIntegerField(
                db_default=7200,
                default=7200,
                help_text="No job migrates from it sooner after its last move.",
                verbose_name="cool-down (seconds)",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="description",
            field=models.CharField(blank=True, db_default="", help_text="Every user can read it.", max_length=200),
        ),
        migrations.AddField(
            model_name="cluster",
            name="migrate_at",
            field=models.PositiveSmallIntegerField(
                blank=True,
                help_text="Running jobs that report checkpoints then move to a less loaded cluster.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(100)],
                verbose_name="migrate jobs at a load of (%)",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="migrate_to_save",
            field=models.PositiveSmallIntegerField(
                blank=True,
                help_text="Running jobs that report checkpoints move to where they cost this much less.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(100)],
                verbose_name="migrate jobs to save (%)",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="min_run_s",
            field=models.PositiveIntegerField(
                db_default=1800,
                default=1800,
                help_text="No job migrates from it sooner after its start.",
                verbose_name="minimum run (seconds)",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="move_waiting_after_s",
            field=models.PositiveIntegerField(
                db_default=600,
                default=600,
                help_text="A job that has waited less stays.",
                verbose_name="after a wait of (seconds)",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="move_waiting_at",
            field=models.PositiveSmallIntegerField(
                blank=True,
                help_text="Jobs that wait for it may then start in a less loaded cluster.",
                null=True,
                validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(100)],
                verbose_name="move waiting jobs at a load of (%)",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="overflow",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="It takes only jobs that name it, fit nowhere else, or are moved to it.",
                verbose_name="overflow only",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="storages",
            field=models.ManyToManyField(
                blank=True,
                help_text="All its nodes reach these, beside those that all do.",
                related_name="clusters",
                to="projects.storage",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="takes_moves",
            field=models.BooleanField(
                db_default=True, default=True, help_text="Other clusters' thresholds may move jobs to it."
            ),
        ),
        migrations.CreateModel(
            name="Move",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("attempts", models.PositiveIntegerField(help_text="How many its task had made by then.")),
                (
                    "source",
                    models.CharField(
                        blank=True, help_text="Empty if it waited for several.", max_length=40, verbose_name="from"
                    ),
                ),
                ("target", models.CharField(max_length=40, verbose_name="to")),
                ("was_running", models.BooleanField()),
                (
                    "cause",
                    models.CharField(
                        choices=[("load", "Load"), ("cost", "Cost"), ("operator", "Operator")], max_length=16
                    ),
                ),
                ("reason", models.CharField(max_length=500)),
                ("placements", models.JSONField(blank=True, default=list, editable=False)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("moving", "Moving"),
                            ("arrived", "Arrived"),
                            ("diverted", "Diverted"),
                            ("ended", "Ended"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="moves", to="scheduler.job"
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="moves", to="scheduler.task"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("outcome", "")), fields=["id"], name="unsettled_moves"),
                    models.Index(fields=["source", "-id"], name="moves_from"),
                    models.Index(fields=["target", "-id"], name="moves_to"),
                ],
            },
        ),
        migrations.RunSQL(_NAME_CLUSTERS_OF_ATTEMPTS, migrations.RunSQL.noop),
    ]
