from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0025_storage_paths"),
    ]

    operations = [
        migrations.AddField(
            model_name="member",
            name="log_mark",
            field=models.TextField(blank=True, db_default="", default="", editable=False),
        ),
        migrations.AddField(
            model_name="task",
            name="not_before",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
