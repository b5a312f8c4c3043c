import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0006_token_scopes"),
    ]

    operations = [
        migrations.CreateModel(
            name="AccessReview",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("reviewer", models.CharField(max_length=200)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("note", models.CharField(blank=True, max_length=1000)),
            ],
        ),
        migrations.CreateModel(
            name="PlatformGrant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "role",
                    models.CharField(
                        choices=[("operator", "Operator"), ("finance", "Finance"), ("auditor", "Auditor")],
                        max_length=16,
                    ),
                ),
                ("group", models.CharField(blank=True, default="", max_length=500)),
            ],
        ),
        migrations.CreateModel(
            name="RefusalTally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hour", models.DateTimeField()),
                ("source", models.CharField(max_length=200)),
                ("count", models.BigIntegerField()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="membership",
            name="one_role_per_project",
        ),
        migrations.RemoveConstraint(
            model_name="membership",
            name="one_role_per_team",
        ),
        migrations.AddField(
            model_name="auditrecord",
            name="link",
            field=models.CharField(db_default="", default="", max_length=100),
        ),
        migrations.AddField(
            model_name="auditrecord",
            name="position",
            field=models.BigIntegerField(blank=True, help_text="Its place in the chain.", null=True, unique=True),
        ),
        migrations.AddField(
            model_name="auditrecord",
            name="refused",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="auditrecord",
            name="signature",
            field=models.CharField(db_default="", default="", max_length=100),
        ),
        migrations.AddField(
            model_name="auditrecord",
            name="token_id",
            field=models.BigIntegerField(
                blank=True, help_text="The API token that the actor used.", null=True, verbose_name="token"
            ),
        ),
        migrations.AddField(
            model_name="membership",
            name="group",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="The sign-on group that gives it. Of several roles in one place, the strongest counts.",
                max_length=500,
            ),
        ),
        migrations.AddField(
            model_name="user",
            name="is_auditor",
            field=models.BooleanField(db_default=False, default=False, verbose_name="auditor"),
        ),
        migrations.AddField(
            model_name="user",
            name="is_finance",
            field=models.BooleanField(db_default=False, default=False, verbose_name="finance"),
        ),
        migrations.AlterField(
            model_name="auditrecord",
            name="action",
            field=models.CharField(db_index=True, max_length=60),
        ),
        migrations.AddIndex(
            model_name="auditrecord",
            index=models.Index(condition=models.Q(("position", None)), fields=["id"], name="audit_to_link"),
        ),
        migrations.AddIndex(
            model_name="auditrecord",
            index=models.Index(condition=models.Q(("refused", True)), fields=["id"], name="audit_refusals"),
        ),
        migrations.AddIndex(
            model_name="auditrecord",
            index=models.Index(fields=["project", "id"], name="audit_of_project"),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(fields=("user", "project", "group"), name="one_role_per_project"),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(fields=("user", "team", "group"), name="one_role_per_team"),
        ),
        migrations.AddField(
            model_name="accessreview",
            name="project",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="projects.project",
            ),
        ),
        migrations.AddField(
            model_name="accessreview",
            name="team",
            field=models.ForeignKey(
                blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="projects.team"
            ),
        ),
        migrations.AddField(
            model_name="platformgrant",
            name="user",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="platform_grants", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddConstraint(
            model_name="refusaltally",
            constraint=models.UniqueConstraint(fields=("hour", "source"), name="one_tally_an_hour"),
        ),
        migrations.AddConstraint(
            model_name="platformgrant",
            constraint=models.UniqueConstraint(fields=("user", "role", "group"), name="platform_grant_is_unique"),
        ),
    ]
