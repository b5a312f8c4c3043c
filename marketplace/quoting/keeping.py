"""Quotes are kept, so that an order can be held to one, and its outcome set beside it."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.utils import timezone
from pydantic import TypeAdapter

from marketplace.quoting.choices import AS_WRITTEN
from marketplace.quoting.models import KeptQuote, Outcome
from marketplace.quoting.results import Change, Range
from marketplace.quoting.words import amount
from projects.access import require_user
from projects.actor import Actor
from projects.crypto import digest
from projects.errors import Invalid, NotFound, Refusal, quoted, suggest
from scheduler.jobs.models import Job
from scheduler.jobs.services import Submission

UNORDERED_KEPT_WHOLE = timedelta(days=30)
# After this the queue has moved on, so the quote's times are not scored. Its ceiling still holds.
SCORED_WITHIN = timedelta(minutes=15)
_BESIDE_THE_POINT = {"name", "project", "image", "setup", "command", "env", "secrets"}
_QUOTES = uuid.UUID("0f6c3f0e-5a54-4a39-9d0b-6c1f4f6f7a10")


class QuoteOutdated(Refusal):
    code = "quote_outdated"


@dataclass(frozen=True, slots=True)
class Offer:
    """What is kept of an option."""

    request: str
    change: Change
    expected: Decimal | None
    ceiling: Decimal | None
    starts_now: bool
    start: Range | None
    finish: Range | None
    learned: bool
    guess: dict[str, Any] | None


_OFFER = TypeAdapter(Offer)


@dataclass(frozen=True, slots=True)
class Accepted:
    quote: KeptQuote
    option: str
    offer: Offer


def request_digest(submission: Submission) -> str:
    deciding = submission.spec.model_dump(mode="json", exclude_defaults=True, exclude=_BESIDE_THE_POINT)
    return digest(json.dumps([submission.project.pk, submission.needs, deciding], sort_keys=True))


def keep_quote(actor: Actor, submission: Submission, offers: Mapping[str, Offer], now: datetime) -> uuid.UUID:
    """A live form asks again on every keystroke. Within an hour, one request at the same ceilings is one quote."""
    user, request = require_user(actor), request_digest(submission)
    ceilings = sorted((key, str(offer.ceiling)) for key, offer in offers.items())
    kept = KeptQuote(
        id=uuid.uuid5(_QUOTES, f"{user.pk} {request} {now:%F %H} {ceilings}"),
        user=user,
        project=submission.project,
        made_at=now,
        request=request,
        offers={key: _OFFER.dump_python(offer, mode="json") for key, offer in offers.items()},
    )
    KeptQuote.objects.bulk_create(
        [kept], update_conflicts=True, unique_fields=["id"], update_fields=["made_at", "offers"]
    )
    return kept.id


def accept(actor: Actor, quote_id: str, option: str) -> Accepted | None:
    if not quote_id:
        if option:
            raise Invalid("An option belongs to a quote. Give the quote's id too.", field="option")
        return None
    try:
        kept = KeptQuote.objects.get(pk=uuid.UUID(quote_id.strip()), user=require_user(actor))
    except (ValueError, KeptQuote.DoesNotExist):
        raise NotFound(f"You have no quote {quoted(quote_id)}. Ask for a new one.", field="quote") from None
    if kept.offers is None:
        raise QuoteOutdated("This quote is too old to order from. Ask for a new one.", field="quote")
    key = option.strip().lower() or AS_WRITTEN
    if key not in kept.offers:
        raise NotFound(f"The quote has no option {quoted(option)}. {suggest(key, kept.offers)}", field="option")
    return Accepted(kept, key, _OFFER.validate_python(kept.offers[key]))


def require_within(accepted: Accepted, ceiling: Decimal | None) -> None:
    shown = accepted.offer.ceiling
    if shown is not None and (ceiling is None or ceiling > shown):
        now = "has no ceiling" if ceiling is None else f"may cost {amount(ceiling, at_most=True)}"
        raise QuoteOutdated(
            f"The quote said at most {amount(shown, at_most=True)}, but the job or a rate has changed, and it {now}. "
            "Nothing was ordered. Look at the new quote."
        )


def record_order(accepted: Accepted, submission: Submission, job: Job) -> None:
    offer, delay = accepted.offer, job.submitted_at - accepted.quote.made_at
    outcome = Outcome(
        job=job,
        quote=accepted.quote,
        option=accepted.option,
        made_at=accepted.quote.made_at,
        learned=offer.learned,
        starts_now=False,
        ceiling=offer.ceiling,
    )
    if offer.request == request_digest(submission):
        outcome.expected = offer.expected
        if offer.start and delay <= SCORED_WITHIN:
            outcome.starts_now, outcome.guess = offer.starts_now, offer.guess
            outcome.start = offer.start.not_before(Range.at(job.submitted_at))
            outcome.finish = offer.finish and offer.finish + (outcome.start.likely - offer.start.likely)
    outcome.save(force_insert=True)


def thin_unordered_quotes() -> None:
    """What stays of one is that it was given, and never ordered."""
    cutoff = timezone.now() - UNORDERED_KEPT_WHOLE
    old = KeptQuote.objects.filter(made_at__range=(cutoff - UNORDERED_KEPT_WHOLE, cutoff), offers__isnull=False)
    old.filter(outcomes=None).update(offers=None)
