"""The `portal` library of template tags."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from django import forms, template
from django.conf import settings
from django.template.loader import render_to_string
from django.templatetags.static import static
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html

from marketplace.quoting.words import span
from portal.web import formats
from projects.authority import pin_options
from projects.models import User
from scheduler.jobs import error_lines

register = template.Library()
for plain in (formats.price, formats.quantity, formats.size, formats.duration, formats.in_words):
    register.filter(plain)
for worded in (formats.amount, formats.weight, formats.share, formats.some):
    register.filter(worded)

_TONES = {
    "queued": "amber",
    "starting": "blue",
    "running": "blue",
    "stopping": "amber",
    "succeeded": "green",
    "failed": "red",
    "ready": "green",
    "current": "green",
    "updating": "blue",
    "halted": "red",
    "draining": "amber",
    "cordoned": "amber",
    "unhealthy": "red",
    "lost": "red",
    "upcoming": "blue",
    "pending": "amber",
    "delivered": "green",
    "active": "green",
}


@register.simple_tag
def icon(name: str) -> str:
    sprite = static("vendor/tabler-icons/sprite.svg")
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name)


@register.simple_tag(takes_context=True)
def menu_item(context: template.Context, route: str, label: str, symbol: str, count: int = 0) -> str:
    url, here = reverse(route), context["request"].path
    here = f"/clusters{here}" if here.startswith("/node-pools/") else here  # They have no item of their own.
    if count:
        label = format_html('{}<span class="pill tone-blue ms-auto">{}</span>', label, count if count < 100 else "99+")
    if here == url or (url != "/" and here.startswith(url)):
        return format_html('<a class="menu-item" href="{}" aria-current="page">{}{}</a>', url, icon(symbol), label)
    return format_html('<a class="menu-item" href="{}">{}{}</a>', url, icon(symbol), label)


@register.filter
def unread_notices(user: User) -> int:
    return user.notices.filter(read_at=None)[:100].count()


@register.filter
def reviews_access(user: User) -> bool:
    return user.audits or user.memberships.filter(role="manager").exists()


@register.filter
def tone(state: str) -> str:
    return f"tone-{_TONES.get(state, 'grey')}"


@register.simple_tag
def state_pill(state: str) -> str:
    return format_html('<span class="pill pill-state {}">{}</span>', tone(state), state.capitalize())


@register.simple_tag
def simulated_pill(simulated: bool) -> str:
    return format_html('<span class="pill tone-violet">{}</span>', "Simulated") if simulated else ""


@register.simple_tag
def preempted_pill(count: int) -> str:
    times = "once" if count == 1 else f"{count:,} times"
    return format_html('<span class="pill tone-amber">Preempted {}</span>', times) if count else ""


@register.simple_tag
def currency() -> str:
    return settings.GPUYARD_CURRENCY


@register.filter
def money(amount: Decimal) -> str:
    return format_html('{} <span class="unit">{}</span>', formats.money(amount), currency())


@register.filter
def cents(amount: Decimal) -> str:
    """Money for a column or a total, where the digits of a trifle would stand out. Those are in its tooltip."""
    if 0 < amount < formats.CENT:
        return format_html('<span title="{}">&lt; {}</span>', formats.money(amount), money(formats.CENT))
    return money(amount.quantize(formats.CENT, ROUND_HALF_UP) if amount > 0 else amount)


@register.simple_tag
def simulated_part(part: str, whole: str) -> str:
    """The end of a figure's note. Both are as the page shows them, so a difference that nobody can see is none."""
    return format_html("; {} simulated", "all" if part == whole else part)


@register.filter
def all_simulated(stock: Sequence[Any]) -> bool:
    return bool(stock) and all(kind.simulated for kind in stock)


@register.filter
def numbered(reference: str) -> str:
    """A job's reference in the ledger, as other pages write it."""
    return re.sub(r"^job:", "#", reference)


@register.filter
def hours(seconds: Decimal) -> str:
    return formats.quantity(seconds / 3600)


@register.filter
def rough_hours(seconds: Decimal) -> str:
    return "< 0.01" if 0 < seconds <= 18 else formats.amount(seconds / 3600)


@register.filter
def thousandths(milli: int) -> str:
    return formats.quantity(Decimal(milli) / 1000)


@register.filter
def ago(moment: datetime) -> str:
    seconds = (timezone.now() - moment).total_seconds()
    rough = formats.duration(abs(seconds)).split()[0]
    words = "just now" if abs(seconds) < 5 else f"{rough} ago" if seconds > 0 else f"in {rough}"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact(moment), words)


@register.filter
def soon(moment: datetime) -> str:
    """A forecast moment."""
    seconds = (moment - timezone.now()).total_seconds()
    return f"In about {span(seconds)}" if seconds > 5 else "Any moment now"


@register.filter
def exact(moment: datetime) -> str:
    return timezone.localtime(moment).strftime("%Y-%m-%d %H:%M:%S %Z")


@register.filter
def minute(moment: datetime) -> str:
    return timezone.localtime(moment).strftime("%Y-%m-%d %H:%M %Z")


@register.simple_tag
def period(window: Any) -> str:
    return formats.period(timezone.localtime(window.starts_at), timezone.localtime(window.ends_at))


@register.filter
def run_time(run: Any) -> str:
    """How long a job or an attempt has run."""
    if run.started_at is None or getattr(run, "state", "") == "queued":
        return "–"
    return formats.duration(((run.ended_at or timezone.now()) - run.started_at).total_seconds())


@register.filter
def styled(bound: forms.BoundField) -> str:
    kind = getattr(bound.field.widget, "input_type", "")
    css_class = {"select": "form-select", "checkbox": "form-check-input"}.get(kind, "form-control")
    return bound.as_widget(attrs={"class": css_class})


@register.inclusion_tag("portal/parts/field.html")
def field(bound: forms.BoundField) -> dict[str, Any]:
    return {"field": bound}


@register.inclusion_tag("portal/parts/form_errors.html")
def form_errors(form: forms.BaseForm) -> dict[str, Any]:
    hidden = [f"{bound.label}: {error}" for bound in form.hidden_fields() for error in bound.errors]
    return {"errors": [*form.non_field_errors(), *hidden]}


@register.inclusion_tag("portal/parts/snippet.html")
def snippet(text: str, label: str) -> dict[str, Any]:
    return {"text": text, "label": label}


@register.simple_block_tag
def blank(content: str, symbol: str, title: str) -> str:
    """An empty list. The content says what to do next."""
    return render_to_string("portal/parts/blank.html", {"content": content, "symbol": symbol, "title": title})


@register.filter
def as_plain_text(log_lines: list[str]) -> str:
    """Without colour codes, which only the live log can show."""
    return error_lines.plain("\n".join(log_lines))


@register.filter
def is_past(moment: datetime) -> bool:
    return moment <= timezone.now()


@register.simple_tag(takes_context=True)
def project_tab(context: template.Context, label: str, *routes: str) -> str:
    """A link to the first route, which is marked as current on any of them."""
    return _tab_link(context, reverse(routes[0], args=[context["project"].slug]), label, routes)


@register.simple_tag(takes_context=True)
def tab(context: template.Context, label: str, *routes: str) -> str:
    """Like `project_tab`, for a first route that takes no arguments."""
    return _tab_link(context, reverse(routes[0]), label, routes)


def _tab_link(context: template.Context, url: str, label: str, routes: tuple[str, ...]) -> str:
    if context["request"].resolver_match.url_name in routes:
        return format_html('<a class="nav-link active" href="{}" aria-current="page">{}</a>', url, label)
    return format_html('<a class="nav-link" href="{}">{}</a>', url, label)


@register.filter
def login_command(server_url: str) -> str:
    return " ".join(["gpuyard login", server_url, *pin_options(server_url)])
