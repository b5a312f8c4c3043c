"""The quote beside the order form, and the job file that the form and its picked option come to."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils import timezone

from marketplace.quotes import apply_change, changes_on_offer, quote
from marketplace.quoting.results import Change, Option, Quote, Range
from marketplace.quoting.words import amount, figure, span
from portal.web.forms.jobs import OrderForm
from portal.web.job_text import document_text
from projects.actor import Actor
from projects.errors import Invalid, Refusal
from scheduler.jobs.spec import parse_spec


@dataclass(frozen=True, slots=True)
class Offer:
    """A change that one click makes."""

    text: str
    edits: str  # JSON: the new values of the form's fields


@dataclass(frozen=True, slots=True)
class Fact:
    term: str
    value: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Panel:
    job_file: str = ""
    quote: Quote | None = None
    options: Sequence[Option] = ()
    picked: Option | None = None
    suggestions: Sequence[Offer] = ()
    nearest: Offer | None = None

    def rows(self) -> list[tuple[Option, list[Fact]]]:
        return [(option, list(_facts(option, self.quote.made_at))) for option in self.options] if self.quote else []

    def budget_left(self) -> str:
        return "" if self.quote is None or self.quote.budget_left is None else amount(self.quote.budget_left)


def quote_panel(actor: Actor, form: OrderForm) -> Panel:
    """Where there is no quote, the form's errors say why."""
    document = None
    if not form.is_valid():
        return Panel()
    try:
        document = form.document()
        made = quote(actor=actor, document=document, project=form.cleaned_data["project"])
    except Refusal as refusal:
        form.show(refusal)
        nearest = refusal.details.get("nearest")
        offer = nearest and Offer(nearest["text"], _edits(form, document, nearest["change"]))
        return Panel(document_text(tidied(document)) if isinstance(document, dict) else "", nearest=offer)
    options = _with_the_job_as_written(made)
    picked = next((option for option in options if option.key == form.cleaned_data["option"]), options[0])
    suggestions = [Offer(it.text, _edits(form, document, it.change)) for it in made.suggestions]
    job_file = document_text(tidied(document if picked is options[0] else apply_change(document, picked.change)))
    return Panel(job_file, made, options, picked, suggestions)


def as_picked(actor: Actor, form: OrderForm) -> Any:
    """The form's job, with the change that its picked option makes."""
    document, key = form.document(), form.cleaned_data["option"]
    if not key:
        return document
    changes = changes_on_offer(actor=actor, document=document, project=form.cleaned_data["project"])
    if key in changes:
        return apply_change(document, changes[key])
    raise Invalid("The option that you picked does not suit the job as it is now. Pick again.")


def tidied(document: dict[str, Any]) -> dict[str, Any]:
    """In the standard spelling, unless it is wrong."""
    try:
        return parse_spec(document).standard()
    except Invalid:
        return document


def _with_the_job_as_written(made: Quote) -> list[Option]:
    """The first is what an order gets that picks nothing. Where one option is all that it could get, it is that one."""
    written = made.as_written
    alike = (it for it in made.options if it.as_asked and "placement" not in it.change)
    first = next((it for it in alike if it.gpu_model == written.gpu_model), written)
    return [first, *(option for option in made.options if option.key != first.key)]


def _edits(form: OrderForm, document: Any, change: Change) -> str:
    before, after = form.values_for(tidied(document)), form.values_for(apply_change(tidied(document), change))
    return json.dumps({name: value for name, value in after.items() if value != before[name]})


def _facts(option: Option, now: datetime) -> Iterator[Fact]:
    start, finish, cost = option.start, option.finish, option.cost
    where = f"on {option.cluster}" if option.cluster and "placement" not in option.change else ""
    if option.starts_now or start is None:
        yield Fact("Starts", "Now" if option.starts_now else "Not in sight", where)
    else:
        detail = ", ".join(filter(None, (_between(start, now), where)))
        yield Fact("Starts", f"In {span((start.likely - now).total_seconds())}", detail)
    if finish is None:
        yield Fact("Finishes", "When stopped" if start else "Unknown")
    else:
        yield Fact("Finishes", _clock(finish.likely, now), _between(finish, now))
    expected = "By the hour" if cost.expected is None else figure(cost.expected)
    yield Fact("Expected", expected, f"{figure(cost.per_hour)}/h")
    yield Fact("At most", "No limit" if cost.ceiling is None else figure(cost.ceiling, at_most=True))
    if option.budget_left is not None:
        yield Fact("Budget left", figure(option.budget_left))


def _between(moments: Range, now: datetime) -> str:
    early, late = _clock(moments.early, now), _clock(moments.late, now)
    return "" if early == late else f"{early} to {late}"


def _clock(moment: datetime, now: datetime) -> str:
    moment, now = timezone.localtime(moment), timezone.localtime(now)
    days = (moment.date() - now.date()).days
    return f"{moment:%H:%M}" if days <= 0 else f"{moment:%a %H:%M}" if days < 7 else f"{moment.day} {moment:%b %H:%M}"
