"""What every page shares: who is asking, and what becomes of a refusal."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from portal.identity.tokens import session_actor
from portal.web.errors import error_page
from projects.errors import Forbidden, Refusal

View = Callable[..., HttpResponse]
PAGE_ROWS = 50
COUNTED_AHEAD = 2000


def page(*methods: str, cached: bool = False) -> Callable[[View], View]:
    """For a view of `(request, actor, ...)`. Strangers go to sign in, and a refusal becomes an error page."""

    def decorate(view: View) -> View:
        @require_http_methods([*methods, "HEAD"] if "GET" in methods else list(methods))
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
            if not request.user.is_authenticated:
                # A button's address has no page to come back to.
                response: HttpResponse = redirect_to_login(request.get_full_path() if "GET" in methods else "/")
            else:
                try:
                    return view(request, session_actor(request), **arguments)
                except Refusal as refusal:
                    response = error_page(refusal.status, str(refusal))
            # An open page whose reader has lost access reloads, and so shows why.
            return HttpResponseClientRefresh() if is_refresh(request) else response

        return guarded if cached else never_cache(guarded)

    return decorate


def is_refresh(request: HttpRequest) -> bool:
    return bool(getattr(request, "htmx", False))


def posted(request: HttpRequest) -> Any:
    """The data to bind a form to: None unless the form was sent."""
    return request.POST if request.method == "POST" else None


@contextmanager
def refusals_on(
    form: BaseForm, renamed: Mapping[str, str] | None = None, otherwise: str | None = None
) -> Iterator[None]:
    """Turn a refusal into the form's errors. One for lack of a right still gets an error page."""
    try:
        yield
    except Forbidden:
        raise
    except Refusal as refusal:
        show_refusal(form, refusal, renamed, otherwise)


def show_refusal(
    form: BaseForm, refusal: Refusal, renamed: Mapping[str, str] | None = None, otherwise: str | None = None
) -> None:
    """Put each of a refusal's errors beside its field, or beside `otherwise`, or else above the form."""
    for path, message in refusal.errors:
        key, _, inner = path.removeprefix("resources.").partition(".")
        name = (renamed or {}).get(key, key)
        if name in form.fields and not form[name].is_hidden:
            form.add_error(name, f"{inner}: {message}" if inner and not inner.isdecimal() else message)
        else:
            form.add_error(otherwise, f"{path}: {message}" if path else message)


def render_form(request: HttpRequest, template: str, form: BaseForm, **context: Any) -> HttpResponse:
    return render(request, template, {"form": form, **context}, status=400 if form.errors else 200)


class _CountingAhead(Paginator[Any]):
    """Counts only so far past the page, since counting a million rows takes longer than showing fifty."""

    def __init__(self, rows: QuerySet[Any] | Sequence[Any], number: int) -> None:
        super().__init__(rows, PAGE_ROWS)
        most = (number - 1) * PAGE_ROWS + COUNTED_AHEAD
        counted = rows.order_by()[: most + 1].count() if isinstance(rows, QuerySet) else len(rows)
        self.has_more = isinstance(rows, QuerySet) and counted > most
        self.count = most if self.has_more else counted


def paginate(request: HttpRequest, rows: QuerySet[Any] | Sequence[Any]) -> Page[Any]:
    asked = request.GET.get("page", "")
    number = max(int(asked), 1) if re.fullmatch(r"[0-9]{1,9}", asked) else 1
    return _CountingAhead(rows, number).get_page(number)


def server_url(request: HttpRequest) -> str:
    return request.build_absolute_uri("/").rstrip("/")


def is_on_loopback(request: HttpRequest) -> bool:
    """No other host could use the address by which it came."""
    return request.get_host().startswith(("127.", "localhost", "[::1]"))
