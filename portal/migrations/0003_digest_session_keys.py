from django.db import migrations


class Migration(migrations.Migration):
    """Whoever is signed in stays so."""

    dependencies = [("portal", "0002_sign_on_and_logins"), ("sessions", "0001_initial")]

    operations = [
        migrations.RunSQL(
            "UPDATE django_session SET session_key = left(encode(sha256(convert_to(session_key, 'UTF8')), 'hex'), 40)",
            migrations.RunSQL.noop,
        )
    ]
