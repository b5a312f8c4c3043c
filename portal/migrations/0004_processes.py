from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("portal", "0003_digest_session_keys"),
    ]

    operations = [
        migrations.CreateModel(
            name="Process",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
                ("role", models.CharField(max_length=20)),
                ("host", models.CharField(max_length=255)),
                ("pid", models.IntegerField()),
                ("version", models.CharField(max_length=100)),
                ("leads", models.BooleanField()),
                ("started_at", models.DateTimeField()),
                ("steady_since", models.DateTimeField()),
                ("seen_at", models.DateTimeField()),
                ("clock_ahead_s", models.FloatField(null=True)),
                ("store", models.CharField(max_length=64, null=True)),
            ],
        ),
    ]
