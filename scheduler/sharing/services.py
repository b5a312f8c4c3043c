"""Changes to queues and weights. Quotas and the policy are plain settings, which `save_setting` writes."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.utils import timezone

from billing.models import Rate
from projects.access import Right, managed_teams, require, require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import Forbidden, Invalid, quoted, suggest, validate
from projects.models import Project, Team
from projects.queries import memberships_of
from projects.services.records import save_setting
from scheduler.jobs.models import Queue
from scheduler.sharing.models import Share


@transaction.atomic
def save_queue(
    *,
    actor: Actor,
    queue: Queue,
    teams: Sequence[Team] | None = None,
    projects: Sequence[Project] | None = None,
    **changes: Any,
) -> Queue:
    """Creates or changes a queue. Jobs that are already in it keep their time limits, and take its new priority."""
    require_operator(actor)
    for field, value in changes.items():
        setattr(queue, field, value)
    if queue._state.adding and queue.max_time_limit_s and "default_time_limit_s" not in changes:
        queue.default_time_limit_s = min(queue.default_time_limit_s, queue.max_time_limit_s)
    old_name = Queue.objects.filter(pk=queue.pk).exclude(name=queue.name).values_list("name", flat=True).first()
    if old_name and Rate.objects.filter(queue=old_name).exclude(effective_until__lte=timezone.now()).exists():
        raise Invalid(
            f"Rates name the queue {old_name}, and would stop applying. Add a new queue instead.", field="name"
        )
    if queue.is_default:
        Queue.objects.exclude(pk=queue.pk).update(is_default=False)
    save_setting(actor=actor, item=queue, changed=list(changes))
    for field, allowed in (("teams", teams), ("projects", projects)):
        if allowed is not None:
            getattr(queue, field).set(allowed)
            record(actor, "queue.access_set", target=queue, values={field: [str(owner) for owner in allowed]})
    return queue


@transaction.atomic
def set_weight(*, actor: Actor, owner: Team | Project, weight: Decimal, username: str = "") -> Share:
    """Each weight is set from the level above, so nobody can take more of the pool by their own say."""
    team, project = (owner, None) if isinstance(owner, Team) else (None, owner)
    user = None
    if project and username:
        require(actor, Right.MANAGE, project)
        users = {membership.user.username: membership.user for membership in memberships_of(project)}
        if (user := users.get(username)) is None:
            raise Invalid(f"{quoted(username)} has no role in {project}. {suggest(username, users)}", field="user")
    elif project and project.team_id:
        if not managed_teams(actor).filter(pk=project.team_id).exists():
            raise Forbidden(f"A project's weight is set by an operator, or by a manager of its team, {project.team}.")
    else:
        require_operator(actor)
    if team and username:
        raise Invalid("A user has a weight inside a project, and not inside a team.", field="user")
    validate(Share(team=team, project=project, user=user, weight=weight))
    share, _ = Share.objects.update_or_create(team=team, project=project, user=user, defaults={"weight": weight})
    record(actor, "share.set", target=share, project=project, weight=str(weight))
    return share
