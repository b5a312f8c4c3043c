from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("projects", "0008_sign_the_audit_trail")]

    operations = [migrations.RenameField(model_name="volume", old_name="sealed_key", new_name="key_ciphertext")]
