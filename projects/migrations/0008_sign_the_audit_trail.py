from typing import Any

from django.db import migrations

from projects.trail.signing import sign

_BATCH = 5_000
_SIGN = """UPDATE projects_auditrecord AS record SET signature = new.signature
           FROM unnest(%s::bigint[], %s::text[]) AS new (id, signature) WHERE record.id = new.id"""
_GUARD: list[Any] = [
    """CREATE FUNCTION only_link() RETURNS trigger LANGUAGE plpgsql AS $$
       DECLARE unlinked projects_auditrecord := NEW;
       BEGIN
         unlinked.position := NULL;
         unlinked.link := '';
         IF NEW.position IS NULL OR unlinked::text <> OLD::text THEN
           RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ' is append-only';
         END IF;
         RETURN NEW;
       END $$""",
    "CREATE TRIGGER only_link BEFORE UPDATE ON projects_auditrecord FOR EACH ROW EXECUTE FUNCTION only_link()",
    "CREATE TRIGGER append_only BEFORE DELETE ON projects_auditrecord FOR EACH ROW EXECUTE FUNCTION refuse_change()",
    "CREATE TRIGGER never_emptied BEFORE TRUNCATE ON projects_auditrecord EXECUTE FUNCTION refuse_change()",
]
_UNGUARD: list[Any] = [
    "DROP FUNCTION only_link CASCADE",
    "DROP TRIGGER append_only ON projects_auditrecord",
    "DROP TRIGGER never_emptied ON projects_auditrecord",
]


def sign_stored_records(apps: Any, editor: Any) -> None:
    """The chore that links new records then links these too."""
    records, last = apps.get_model("projects", "AuditRecord").objects.order_by("id"), 0
    records.filter(action="user.sign_in_failed").update(refused=True)
    while batch := list(records.filter(id__gt=last)[:_BATCH]):
        editor.execute(_SIGN, [[record.pk for record in batch], [sign(record) for record in batch]])
        last = batch[-1].pk
    editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


class Migration(migrations.Migration):
    dependencies = [("projects", "0007_platform_roles_and_audit_chain")]
    operations = [
        migrations.RunSQL(
            "DROP TRIGGER append_only ON projects_auditrecord",
            "CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON projects_auditrecord "
            "FOR EACH ROW EXECUTE FUNCTION refuse_change()",
        ),
        migrations.RunPython(sign_stored_records, migrations.RunPython.noop),
        migrations.RunSQL(_GUARD, _UNGUARD),
    ]
