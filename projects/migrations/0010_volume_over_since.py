from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0009_name_volume_keys"),
    ]

    operations = [
        migrations.AddField(
            model_name="volume",
            name="over_since",
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
    ]
