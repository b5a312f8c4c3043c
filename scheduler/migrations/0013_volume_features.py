from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0012_retries"),
    ]

    operations = [
        migrations.AddField(
            model_name="node",
            name="volume_features",
            field=models.JSONField(blank=True, db_default=[], default=list, editable=False),
        ),
    ]
