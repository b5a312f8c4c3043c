"""Signing off a review, and reminding those who owe one."""

from collections import defaultdict
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Max, Min, Q, QuerySet
from django.utils import timezone

from projects.access import audited_projects, audited_teams, require_auditor
from projects.actor import Actor
from projects.audit import record
from projects.errors import validate
from projects.models import Membership, Project, Role, Team, User
from projects.notices.services import notify
from projects.review.models import AccessReview
from projects.review.people import Scope, accounts, require_reviewer

_REMIND_EVERY_DAYS = 30
_PAGE = "/access/"


@transaction.atomic
def finish_review(*, actor: Actor, scope: Scope, note: str = "") -> AccessReview:
    """With no scope, of the whole platform."""
    if scope is None:
        require_auditor(actor)
    require_reviewer(actor, scope)
    project, team = scope if isinstance(scope, Project) else None, scope if isinstance(scope, Team) else None
    review = AccessReview(project=project, team=team, reviewer=actor.name, note=" ".join(note.split()))
    validate(review)
    review.save()
    counts = {"accounts": accounts(actor, scope).count(), "flagged": accounts(actor, scope, flagged=True).count()}
    record(actor, "access.reviewed", target=review, project=project, note=review.note, **counts)
    return review


def visible_reviews(actor: Actor, scope: Scope = None) -> QuerySet[AccessReview]:
    reviews = AccessReview.objects.select_related("project", "team").order_by("-id")
    if not actor.audits:
        reviews = reviews.filter(Q(project__in=audited_projects(actor)) | Q(team__in=audited_teams(actor)))
    if isinstance(scope, Project):
        return reviews.filter(Q(project=scope) | Q(team__projects=scope)).distinct()
    return reviews.filter(team=scope) if scope else reviews


def overdue_projects(projects: QuerySet[Project]) -> list[Project]:
    """A review of its team counts for a project."""
    if (before := _due_before()) is None:
        return []
    recent = AccessReview.objects.filter(at__gte=before)
    done = Q(pk__in=recent.exclude(project=None).values("project")) | Q(
        team__in=recent.exclude(team=None).values("team")
    )
    return list(projects.filter(created_at__lt=before).exclude(done))


def platform_is_overdue() -> bool:
    last = AccessReview.objects.filter(project=None, team=None).aggregate(at=Max("at"))["at"]
    since, before = last or User.objects.aggregate(at=Min("date_joined"))["at"], _due_before()
    return bool(since and before and since < before)


def remind_of_reviews() -> None:
    """One notice to each, and another every month while any is owed."""
    round_ = timezone.now().toordinal() // _REMIND_EVERY_DAYS
    advice = "Check who has access, remove what is no longer needed, and mark the review as done."
    if platform_is_overdue():
        reviewers = User.objects.filter(Q(is_superuser=True) | Q(is_auditor=True))
        notify(reviewers, "The platform's access review is due", advice, _PAGE, key=f"access-review:all:{round_}")
    overdue, owed = overdue_projects(Project.objects.all()), defaultdict[User, set[str]](set)
    theirs = Q(project__in=overdue) | Q(team__projects__in=overdue)
    for held in Membership.objects.filter(theirs, role=Role.MANAGER).select_related("user").distinct():
        owed[held.user] |= {
            it.slug for it in overdue if it.pk == held.project_id or (held.team_id and it.team_id == held.team_id)
        }
    for manager, slugs in owed.items():
        names = ", ".join(sorted(slugs)[:3]) + (f" and {len(slugs) - 3} more" if len(slugs) > 3 else "")
        notify([manager], f"An access review is due for {names}", advice, _PAGE, key=f"access-review:own:{round_}")


def _due_before() -> datetime | None:
    days = settings.GPUYARD_REVIEW_EVERY_DAYS
    return timezone.now() - timedelta(days=days) if days else None
