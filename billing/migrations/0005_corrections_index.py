from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("billing", "0004_reports_and_true_cost")]

    operations = [
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(condition=models.Q(("kind", "correction")), fields=["id"], name="corrections"),
        ),
    ]
