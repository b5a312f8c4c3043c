from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0024_kubernetes_agents"),
    ]

    operations = [
        migrations.AddField(
            model_name="agent",
            name="storage_paths",
            field=models.JSONField(blank=True, editable=False, null=True),
        ),
    ]
