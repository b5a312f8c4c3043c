"""E-mails notices. All that a person has waiting go in one message, so that a failing sweep floods nobody."""

import logging
from collections import defaultdict
from datetime import timedelta
from smtplib import SMTPDataError, SMTPException, SMTPRecipientsRefused

from django.conf import settings
from django.core.mail import EmailMessage
from django.db import transaction
from django.utils import timezone

from projects.models import User
from projects.notices.audience import choices_of
from projects.notices.models import Notice

log = logging.getLogger(__name__)

_RETRY_AFTER = timedelta(minutes=10)
_GIVEN_UP_AFTER = timedelta(days=2)
_LISTED = 20
_PER_ROUND = 5_000


def send_mail_that_is_due() -> None:
    for user, notices in _lease().items():
        try:
            if user.is_active and user.email and choices_of(user.pk).by_email:
                _compose(user, notices).send()
        except (SMTPRecipientsRefused, SMTPDataError, ValueError) as error:
            log.warning("The mail to %s was refused, so it is tried again later: %s", user, error)
        except (SMTPException, OSError) as error:
            log.warning("The mail server cannot be used, so mail is tried again later: %s", error)
            return
        else:
            Notice.objects.filter(pk__in=[notice.pk for notice in notices]).update(mail_due_at=None)


@transaction.atomic
def _lease() -> dict[User, list[Notice]]:
    """Each is put off before it is sent, so a crash or a failure leads to another try."""
    now = timezone.now()
    due = Notice.objects.filter(mail_due_at__lte=now)
    due.filter(created_at__lt=now - _GIVEN_UP_AFTER).update(mail_due_at=None)
    free = due.select_related("user").select_for_update(skip_locked=True, of=["self"])
    leased = list(free.order_by("id")[:_PER_ROUND])
    Notice.objects.filter(pk__in=[notice.pk for notice in leased]).update(mail_due_at=now + _RETRY_AFTER)
    by_user = defaultdict(list)
    for notice in leased:
        by_user[notice.user].append(notice)
    return by_user


def _compose(user: User, notices: list[Notice]) -> EmailMessage:
    portal = settings.GPUYARD_PUBLIC_URL
    parts = [
        "\n".join(filter(None, [notice.title, notice.body, notice.link and portal + notice.link]))
        for notice in notices[:_LISTED]
    ]
    if len(notices) > _LISTED:
        parts.append(f"And {len(notices) - _LISTED:,} more.")
    parts.append(f"-- \nAll your notices, and which of them you get: {portal}/notices/")
    others = f" (and {len(notices) - 1:,} more)" if len(notices) > 1 else ""
    subject = f"[GPUyard] {notices[0].title}{others}"
    return EmailMessage(subject, "\n\n".join(parts), to=[user.email], headers={"Auto-Submitted": "auto-generated"})
