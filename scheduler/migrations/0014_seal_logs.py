from django.db import migrations, models

import scheduler.jobs.sealed_lines


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0013_volume_features"),
    ]

    operations = [
        migrations.AddField(
            model_name="logchunk",
            name="rank",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="logchunk",
            name="sealed",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="logchunk",
            name="task",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="failure",
            field=scheduler.jobs.sealed_lines.LinesField(blank=True, null=True, under="last_lines"),
        ),
        migrations.AlterField(
            model_name="member",
            name="unfinished_lines",
            field=scheduler.jobs.sealed_lines.LinesField(blank=True, default=list),
        ),
    ]
