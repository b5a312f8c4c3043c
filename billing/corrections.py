"""Finance's own entries. Nothing in the ledger changes: a mistake is put right by a new line with a reason."""

from datetime import date, datetime, timedelta
from decimal import Decimal

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from billing.ledger import Account, adjustment, post
from billing.models import Charge, Kind
from billing.months import month_at, month_end
from billing.pricing import MONEY_STEP
from projects.access import require_finance
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid
from projects.notices.audience import managers_of
from projects.notices.services import notify

MAX_AMOUNT = Decimal(10**9)
MAX_REASON_CHARS = 500


@transaction.atomic
def post_correction(
    *, actor: Actor, account: Account, amount: Decimal, reason: str, month: date | None = None
) -> Charge:
    """A negative amount gives money back. With an earlier `month` it counts there, and is billed in the first open."""
    require_finance(actor)
    reason = " ".join(reason.split())
    if not 0 < len(reason) <= MAX_REASON_CHARS or "\0" in reason:
        raise Invalid(f"Say why, in at most {MAX_REASON_CHARS} characters. The statement shows it.", field="reason")
    if not amount.is_finite() or not MONEY_STEP <= abs(amount) <= MAX_AMOUNT:
        raise Invalid(f"Give an amount other than 0, of at most {MAX_AMOUNT:,}.", field="amount")
    (line,) = post([adjustment(account, Kind.CORRECTION, amount.quantize(MONEY_STEP), reason, _moment_in(month))])
    record(actor, "correction.posted", target=line.reference, project=line.project, amount=str(amount), reason=reason)
    title = f"{line.project}'s costs were corrected by {amount.normalize():+,f} {settings.GPUYARD_CURRENCY}"
    notify(managers_of(line.project), title, reason, "/costs/corrections/")
    return line


def _moment_in(month: date | None) -> datetime:
    now = timezone.now()
    if month is None or month == month_at(now):
        return now
    if month > month_at(now):
        raise Invalid("This month has not begun.", field="month")
    first = Charge.objects.order_by("month").values_list("month", flat=True).first()
    if first is None or month < first:
        raise Invalid("The ledger has nothing from so long ago.", field="month")
    return month_end(month) - timedelta.resolution
