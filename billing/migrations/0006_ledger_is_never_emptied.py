from django.db import migrations

_TABLES = ("billing_charge", "billing_rate", "billing_closedmonth", "billing_statement")


class Migration(migrations.Migration):
    """TRUNCATE passes by the triggers on rows."""

    dependencies = [("billing", "0005_corrections_index")]

    operations = [
        migrations.RunSQL(
            f"CREATE TRIGGER never_emptied BEFORE TRUNCATE ON {table} EXECUTE FUNCTION refuse_change()",
            f"DROP TRIGGER never_emptied ON {table}",
        )
        for table in _TABLES
    ]
