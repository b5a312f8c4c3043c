from django.db import migrations, models

_LEVELS = [
    (1, "the job's owner"),
    (2, "a manager of the project"),
    (3, "a manager of the team"),
    (4, "an operator or finance"),
]


class Migration(migrations.Migration):
    dependencies = [("scheduler", "0020_job_lists")]
    operations = [migrations.AlterField("budget", "level", models.PositiveSmallIntegerField(choices=_LEVELS))]
