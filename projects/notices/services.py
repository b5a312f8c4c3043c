from collections.abc import Iterable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from projects.access import require_user
from projects.actor import Actor
from projects.audit import record
from projects.errors import validate
from projects.models import User
from projects.notices.models import Notice, NoticeChoices

# Longer than a year, since a notice's key is what stops a warning from coming again.
_KEPT_FOR = timedelta(days=400)


def notify(users: Iterable[User], title: str, body: str = "", link: str = "", *, key: str = "") -> None:
    """Call it in the transaction of the change. The texts are plain, and `link` is a path in the portal."""
    now = timezone.now()
    people = {user.pk: user for user in users if user.is_active and user.service_of_id is None}
    notices = (
        Notice(
            user=user,
            key=key,
            title=" ".join(title.split())[:200],
            body=body,
            link=link,
            created_at=now,
            mail_due_at=now if settings.GPUYARD_SENDS_EMAIL and user.email else None,
        )
        for _, user in sorted(people.items())
    )
    Notice.objects.bulk_create(notices, ignore_conflicts=True)


def mark_read(*, actor: Actor, up_to: int) -> None:
    """A notice that has come since the reader looked has a larger id, and stays unread."""
    require_user(actor).notices.filter(read_at=None, pk__lte=up_to).update(read_at=timezone.now())


@transaction.atomic
def choose_notices(*, actor: Actor, by_email: bool, jobs: str) -> None:
    choices = NoticeChoices(user=require_user(actor), by_email=by_email, jobs=jobs)
    validate(choices)
    choices.save()
    record(actor, "notices.chosen", target=choices.user, by_email=by_email, jobs=jobs)


def forget_old_notices() -> None:
    Notice.objects.filter(created_at__lt=timezone.now() - _KEPT_FOR).delete()
