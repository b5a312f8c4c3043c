import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("portal", "0001_initial"),
        ("projects", "0010_volume_over_since"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="PasswordTry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("address", models.CharField(max_length=64)),
                ("name_digest", models.CharField(max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="TerminalLogin",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("code", models.CharField(max_length=8, unique=True)),
                ("machine", models.CharField(max_length=64)),
                ("address", models.GenericIPAddressField(blank=True, null=True)),
                ("scopes", models.JSONField(blank=True, null=True)),
                ("days", models.PositiveSmallIntegerField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField()),
                ("denied", models.BooleanField(default=False)),
                (
                    "approved_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="GroupRule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "group",
                    models.CharField(
                        help_text="Exactly as the provider sends it, such as /research/vision or an object id.",
                        max_length=200,
                    ),
                ),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("viewer", "Viewer"),
                            ("member", "Member"),
                            ("manager", "Manager"),
                            ("operator", "Operator"),
                            ("finance", "Finance"),
                            ("auditor", "Auditor"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="projects.project",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="projects.team",
                    ),
                ),
            ],
            options={
                "verbose_name": "sign-on group rule",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                ("project", None), ("role__in", ["operator", "finance", "auditor"]), ("team", None)
                            ),
                            models.Q(
                                ("role__in", ["viewer", "member", "manager"]),
                                models.Q(("project__isnull", True), ("team__isnull", True), _connector="XOR"),
                            ),
                            _connector="OR",
                        ),
                        name="group_rule_has_its_scope",
                        violation_error_message="A viewer, member or manager needs either a project or a team. The other roles take neither.",
                    ),
                    models.UniqueConstraint(
                        fields=("group", "role", "project", "team"),
                        name="group_rule_is_unique",
                        nulls_distinct=False,
                        violation_error_message="The group has this role already.",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("issuer", models.CharField(max_length=500)),
                (
                    "subject",
                    models.CharField(help_text="The provider's own id of the person: the claim `sub`.", max_length=255),
                ),
                ("name", models.CharField(blank=True, max_length=150, verbose_name="name at the provider")),
                ("email", models.CharField(blank=True, max_length=254, verbose_name="e-mail")),
                ("email_verified", models.BooleanField(blank=True, null=True, verbose_name="e-mail verified")),
                ("groups", models.JSONField(blank=True, default=list)),
                ("groups_confirmed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "confirmed_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="When the provider last vouched for them, or else when they were linked.",
                        null=True,
                    ),
                ),
                ("lapsed", models.BooleanField(default=False, help_text="Their tokens rest until they sign in again.")),
                ("refresh_ciphertext", models.TextField(blank=True, editable=False)),
                ("asked_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("problem", models.CharField(blank=True, max_length=300)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "user",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="identity",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "sign-on identity",
                "verbose_name_plural": "sign-on identities",
                "constraints": [models.UniqueConstraint(fields=("issuer", "subject"), name="one_identity_per_subject")],
            },
        ),
    ]
