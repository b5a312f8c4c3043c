from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("projects", "0010_volume_over_since"),
        ("scheduler", "0028_retention"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    ("started_at__isnull", False), ("state__in", ["queued", "starting", "running", "stopping"])
                ),
                fields=["project"],
                name="jobs_under_way",
            ),
        ),
    ]
