from django.db import migrations, models

# A search by part of a name works without it, only more slowly, so a server that lacks the extension is not refused.
_BY_NAME = """
DO $$ BEGIN
  CREATE EXTENSION IF NOT EXISTS pg_trgm;
  CREATE INDEX jobs_by_name ON scheduler_job USING gin (upper(name::text) gin_trgm_ops);
EXCEPTION WHEN insufficient_privilege OR undefined_file OR feature_not_supported OR undefined_object THEN
  RAISE WARNING 'Job names are not indexed, since pg_trgm is not available: %', SQLERRM;
END $$
"""


class Migration(migrations.Migration):
    dependencies = [("scheduler", "0019_gpus_cordoned_by_hand")]

    operations = [
        migrations.AddIndex(model_name="job", index=models.Index(fields=["owner", "-id"], name="jobs_of_owner")),
        migrations.RunSQL([(_BY_NAME, None)], "DROP INDEX IF EXISTS jobs_by_name"),
    ]
