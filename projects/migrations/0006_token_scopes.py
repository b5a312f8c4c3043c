from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0005_volume_quotas_and_data_sets"),
    ]

    operations = [
        migrations.AddField(
            model_name="apitoken",
            name="last_used_from",
            field=models.GenericIPAddressField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="apitoken",
            name="scopes",
            field=models.JSONField(
                blank=True, editable=False, help_text="Empty for all that its account may do.", null=True
            ),
        ),
    ]
