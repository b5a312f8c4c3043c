"""A process keeps the answers of small tables, and must never give one that is out of date."""

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from projects.models import Project, Team
from projects.sql import kept_rows
from projects.sql.kept_rows import unchanged_rows_kept
from projects.sql.reads import prepared_and_kept
from scheduler.control.tick import tick


@pytest.fixture(autouse=True)
def _a_new_process(monkeypatch):
    monkeypatch.setattr(kept_rows, "_tables", frozenset())
    monkeypatch.setattr(kept_rows, "_latest", kept_rows._View())


@prepared_and_kept
def teams_of(slugs):
    return Project.objects.filter(slug__in=slugs).order_by("slug").values_list("slug", "team__slug")


@prepared_and_kept
def projects():
    return Project.objects.order_by("slug")


def ask(query, *values):
    with unchanged_rows_kept():
        return query(*values)


def test_an_answer_is_kept_until_any_of_its_tables_changes(db):
    team = Team.objects.create(slug="north")
    first, second = (Project.objects.create(slug=slug, team=team) for slug in "ab")
    changes = [
        lambda: Team.objects.filter(pk=team.pk).update(slug="south"),
        lambda: Project.objects.filter(pk=first.pk).update(team=None),
        lambda: Project.objects.create(slug="c"),
        lambda: Project.objects.filter(pk=second.pk).update(slug="d"),
        lambda: Project.objects.filter(slug="c").delete(),
    ]
    for change in changes:
        before = ask(teams_of, ["a", "b", "c"])
        with CaptureQueriesContext(connection) as statements, unchanged_rows_kept():
            assert teams_of(["a", "b", "c"]) == teams_of(["a", "b", "c"]) == before
        assert len(statements) == 1
        assert ask(teams_of, ["none"]) == []
        change()
        assert before != ask(teams_of, ["a", "b", "c"]) == teams_of(["a", "b", "c"])


def test_what_was_rolled_back_is_not_kept(db):
    Project.objects.create(slug="a")
    with transaction.atomic():
        Project.objects.create(slug="b")
        assert len(ask(projects)) == 2
        transaction.set_rollback(True)
    assert len(ask(projects)) == 1


def test_a_row_that_came_and_went_inside_a_block_is_not_kept(db):
    with unchanged_rows_kept():
        teams_of(["b"])
        Project.objects.create(slug="a")
        assert teams_of(["a"]) == [("a", None)]
        Project.objects.all().delete()
    assert ask(teams_of, ["a"]) == []


def test_a_table_that_is_first_read_late_in_a_block_is_watched_too(db):
    Project.objects.create(slug="a", team=Team.objects.create(slug="north"))
    for slug in ("north", "south", "west"):
        Team.objects.update(slug=slug)
        with unchanged_rows_kept():
            assert (len(projects()), teams_of(["a"])) == (1, [("a", slug)])


def test_rows_keep_their_order(db):
    for slug in "bcad":
        Project.objects.create(slug=slug)
    assert [[it.slug for it in ask(projects)] for _ in range(2)] == [list("abcd")] * 2


def test_callers_get_objects_of_their_own(db):
    Project.objects.create(slug="a")
    for _ in range(3):
        [project] = found = ask(projects)
        assert project.slug == "a"
        project.slug = "spoilt"
        found.clear()


def test_the_answers_are_bounded(db, monkeypatch):
    monkeypatch.setattr(kept_rows, "MOST_ANSWERS", 3)
    for number in range(20):
        ask(teams_of, [str(number)])
        assert 0 < len(kept_rows._latest.answers) <= 3


def test_a_job_s_way_watches_only_tables_that_do_not_grow_with_the_work(api, host):
    job = api.owner.submit(gpus=1)
    tick()
    host.sync()
    host.finish(job)
    watched = {table.partition("_")[2] for table in kept_rows._tables}
    assert {"rate", "queue", "webhook"} <= watched
    assert not watched & {"job", "task", "attempt", "member", "claim", "node", "device", "charge", "budget", "secret"}
