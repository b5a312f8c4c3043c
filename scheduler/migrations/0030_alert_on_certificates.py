from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduler", "0029_jobs_under_way"),
    ]

    operations = [
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.CharField(
                choices=[
                    ("idle_rising", "Idle time rising"),
                    ("queue_overflow", "Queue overflowing"),
                    ("waits_growing", "Waits growing"),
                    ("node_lost", "Node lost"),
                    ("gpu_unhealthy", "GPU unhealthy"),
                    ("gpu_hot", "GPU hot"),
                    ("budget_burn", "Budget burning too fast"),
                    ("scheduler_stalled", "Scheduler stalled"),
                    ("accounting_stalled", "Accounting stalled"),
                    ("provider_failing", "Provider failing"),
                    ("cluster_troubled", "Kubernetes cluster in trouble"),
                    ("certificate_ending", "Certificate ending"),
                ],
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="alertrule",
            name="kind",
            field=models.CharField(
                choices=[
                    ("idle_rising", "Idle time rising"),
                    ("queue_overflow", "Queue overflowing"),
                    ("waits_growing", "Waits growing"),
                    ("node_lost", "Node lost"),
                    ("gpu_unhealthy", "GPU unhealthy"),
                    ("gpu_hot", "GPU hot"),
                    ("budget_burn", "Budget burning too fast"),
                    ("scheduler_stalled", "Scheduler stalled"),
                    ("accounting_stalled", "Accounting stalled"),
                    ("provider_failing", "Provider failing"),
                    ("cluster_troubled", "Kubernetes cluster in trouble"),
                    ("certificate_ending", "Certificate ending"),
                ],
                max_length=32,
                primary_key=True,
                serialize=False,
            ),
        ),
    ]
