import io
import threading

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection, transaction
from django.db.migrations.executor import MigrationExecutor

from portal.safety.risks import find_risks
from projects.actor import SYSTEM, Actor
from projects.audit import record
from projects.models import AuditRecord
from projects.trail import chain
from tests.support.flushing import TRIGGERS_OFF

TABLE = "projects_auditrecord"
COPIED = "at, address, actor, action, target, details, project_id"


@pytest.fixture(autouse=True)
def own_storage(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path


@pytest.fixture
def trail(db):
    for number in range(6):
        record(Actor(name="ada", address="2001:DB8::0:1"), "thing.done", target=number)
    assert chain.link_new_records() == 6


def tamper(sql):
    """As the database's owner can."""
    with connection.cursor() as cursor:
        cursor.execute(f"{TRIGGERS_OFF}; {sql}; SET LOCAL session_replication_role = origin")


def findings(**options):
    found, start = [], 1
    while start:
        verdict = chain.verify(SYSTEM, start=start, **options)
        found, start = found + [(it.kind, it.position) for it in verdict.findings], verdict.next
    return found


def test_what_postgresql_respells_still_verifies(trail):
    odd = {"big": 1e22, "zero": -0.0, "whole": 2.0, "keys": {2: "b", 10: "a"}, "text": "é\0\ud800", "pair": (1, None)}
    for address in ("::ffff:10.0.0.1", "fe80::1%eth0", "not an address", None):
        record(Actor(name="ada", address=address), "thing.done", target="\0" + "x" * 400, **odd)
    assert findings() == []
    chain.link_new_records()
    assert (findings(), chain.verify(SYSTEM).checked) == ([], 10)


@pytest.mark.parametrize("span", [2, 100])
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (f"UPDATE {TABLE} SET actor = 'bob' WHERE position = 3", [("changed", 3)]),
        (f"UPDATE {TABLE} SET at = at - interval '1 day' WHERE position = 6", [("changed", 6)]),
        (f"DELETE FROM {TABLE} WHERE position = 1", [("removed", 1)]),
        (f"DELETE FROM {TABLE} WHERE position IN (3, 4)", [("removed", 3)]),
        (f"DELETE FROM {TABLE} WHERE position > 4", [("cut_off", 5)]),
        (f"DELETE FROM {TABLE}", [("cut_off", 1)]),
        (f"INSERT INTO {TABLE} ({COPIED}) SELECT {COPIED} FROM {TABLE} LIMIT 1", [("inserted", None)]),
        (
            f"INSERT INTO {TABLE} ({COPIED}, signature) SELECT {COPIED}, signature FROM {TABLE} LIMIT 1",
            [("inserted", None)],
        ),
        (
            f"DELETE FROM {TABLE} WHERE position = 5; UPDATE {TABLE} SET position = 5 WHERE position = 6",
            [("moved", 5), ("cut_off", 6)],
        ),
        (f"INSERT INTO {TABLE} ({COPIED}, position) SELECT {COPIED}, 0 FROM {TABLE} LIMIT 1", [("inserted", None)]),
        (f"UPDATE {TABLE} SET address = '10.0.0.0/8' WHERE position = 2", [("changed", 2)]),
    ],
    ids=["actor", "time", "first", "middle", "end", "all", "forged", "copied", "closed up", "in front", "network"],
)
def test_tampering_shows_and_later_records_do_not_hide_it(trail, monkeypatch, span, sql, expected):
    monkeypatch.setattr(chain, "SPAN", span)
    tamper(sql)
    assert findings() == expected
    record(SYSTEM, "thing.done", target="later")
    chain.link_new_records()
    assert findings()


def test_a_noted_head_shows_a_cut_even_if_the_kept_one_is_gone(trail, settings, tmp_path):
    call_command("verify_audit", stdout=(out := io.StringIO()))
    head = out.getvalue().split()[-1]
    assert findings(head=head) == []
    tamper(f"DELETE FROM {TABLE} WHERE position = 6")
    settings.MEDIA_ROOT = tmp_path / "emptied"
    record(SYSTEM, "thing.done", target="in its place")
    chain.link_new_records()
    assert findings() == []
    with pytest.raises(CommandError, match="not intact"):
        call_command("verify_audit", head=head, stdout=out)
    assert "cut_off: Position 6" in out.getvalue()


def test_an_old_key_verifies_while_it_is_listed(trail, settings):
    settings.GPUYARD_AUDIT_KEYS = ["new", settings.SECRET_KEY]
    record(SYSTEM, "thing.done", target="later")
    chain.link_new_records()
    assert findings() == []
    settings.GPUYARD_AUDIT_KEYS = ["new"]
    assert findings() == [("unknown_key", position) for position in range(1, 7)]


def test_a_key_that_is_dropped_is_a_risk_until_it_is_listed_again(trail, settings):
    def lost():
        return [risk.reason for risk in find_risks() if risk.name == "lost-audit-key"]

    assert lost() == []
    old, settings.SECRET_KEY = settings.SECRET_KEY, "new"
    assert "up to position 6" in lost()[0]
    for _ in range(2):
        record(SYSTEM, "thing.done", target="later")
        chain.link_new_records()
    assert "up to position 6" in lost()[0]
    assert len(list((settings.MEDIA_ROOT / "audit-head").iterdir())) == 2
    assert chain.verify(SYSTEM, start=7).findings == []
    settings.GPUYARD_AUDIT_KEYS = ["new", old]
    assert lost() == findings() == []


def test_the_database_refuses_every_edit_but_the_first_link(trail):
    record(SYSTEM, "thing.done", target="not linked yet")
    for sql in [
        f"TRUNCATE {TABLE}",
        f"DELETE FROM {TABLE}",
        f"UPDATE {TABLE} SET position = position + 100 WHERE position = 1",
        f"UPDATE {TABLE} SET position = NULL, link = '' WHERE position = 6",
        f"UPDATE {TABLE} SET position = 7, actor = 'bob' WHERE position IS NULL",
    ]:
        with pytest.raises(IntegrityError, match="append-only"), transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(f"SET CONSTRAINTS ALL IMMEDIATE; {sql}")


@pytest.mark.django_db(transaction=True)
def test_writers_wait_for_nobody_and_a_late_commit_joins_the_chain():
    written, may_commit = threading.Event(), threading.Event()

    def slow_writer():
        with transaction.atomic():
            record(SYSTEM, "thing.done", target="slow")
            written.set()
            may_commit.wait(60)
        connection.close()

    (thread := threading.Thread(target=slow_writer)).start()
    written.wait(60)
    record(SYSTEM, "thing.done", target="quick")
    assert chain.link_new_records() == 1
    may_commit.set()
    thread.join()
    assert chain.link_new_records() == 1
    assert list(AuditRecord.objects.order_by("position").values_list("target", flat=True)) == ["quick", "slow"]
    assert findings() == []


def test_records_of_earlier_releases_join_the_chain(db):
    executor = MigrationExecutor(connection)
    (key,) = (key for key in executor.loader.graph.nodes if key[1].endswith("_sign_the_audit_trail"))
    migration, before = executor.loader.graph.nodes[key], executor.loader.project_state(key, at_end=False)
    with connection.schema_editor() as editor:
        migration.unapply(before.clone(), editor)
        for action in ("project.created", "user.sign_in_failed"):
            AuditRecord.objects.create(actor="ada", action=action, target="x", address="::1", details={"gpus": 0.5})
        migration.apply(before.clone(), editor)
    assert chain.link_new_records() == 2
    assert findings() == []
    assert AuditRecord.objects.get(refused=True).action == "user.sign_in_failed"
