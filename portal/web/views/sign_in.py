"""The ways in: the company's provider, and a local password."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from portal.identity.passwords import begin_try
from portal.identity.rates import RateLimited, take
from portal.identity.tokens import address_of, session_actor
from portal.sign_on import provider
from portal.sign_on.accounts import account_for
from portal.sign_on.errors import Misconfigured, NotAccepted, ProviderDown
from portal.sign_on.relying_party import Departure, RelyingParty
from portal.web.forms.account import SignInForm
from projects.addresses import network_of
from projects.audit import record
from projects.errors import Invalid, NotFound, Refusal, quoted
from projects.models import User
from projects.trail.refusals import record_refusal, stranger

_FAILED = "user.sign_in_failed"
_DEPARTURES_A_MINUTE = 300  # Each stores a session. A whole office may share one address.
_DEPARTURE_LASTS_S = 3600
_TITLES = {502: "Single sign-on is not set up right", 503: "Single sign-on is unavailable"}


class SignIn(LoginView):
    template_name = "account/sign_in.html"
    form_class = SignInForm
    http_method_names = ["get", "head", "post"]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        sign_on = settings.GPUYARD_OIDC_NAME if provider.is_on() else None
        wants_password = self.request.method == "POST" or "password" in self.request.GET
        return super().get_context_data(sign_on=sign_on, wants_password=wants_password, **kwargs)

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # As the form will read it, or each spelling of a name would get tries of its own.
        typed = request.POST.get("username", "").replace("\0", "").strip()[:150]
        name = SignInForm.base_fields["username"].to_python(typed)
        try:
            self.this_try = begin_try(name or "", address_of(request))
        except RateLimited as refusal:
            _note_failure(request, name, method="password", code=refusal.code)
            context = self.get_context_data(form=SignInForm(request, initial={"username": name}), throttled=refusal)
            return self.render_to_response(context, status=429, headers={"Retry-After": refusal.retry_after_s})
        return super().post(request, *args, **kwargs)

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        self.this_try.delete()
        response = super().form_valid(form)
        self.request.session.set_expiry(None)  # A try at single sign-on may have shortened it.
        actor = session_actor(self.request)
        record(actor, "user.signed_in", target=actor.name, method="password")
        if re.match(r"/jobs/[0-9]+/open/", response["Location"]):
            # That page leads on to a job's origin, where the content security policy lets no form's redirects go.
            return HttpResponse(headers={"Refresh": f"0; url={response['Location']}"})
        return response

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        _note_failure(self.request, form.cleaned_data.get("username"), method="password")
        return super().form_invalid(form)


def _note_failure(request: HttpRequest, name: str | None, **details: Any) -> None:
    # An unknown name is left out, as it is often a password typed in the wrong box.
    user = User.objects.filter(username=name or "").first()
    record_refusal(stranger(address_of(request)), _FAILED, target=user or "an unknown user", **details)


def _sign_on_page(view: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    @never_cache
    @require_GET
    @wraps(view)
    def explained(request: HttpRequest) -> HttpResponse:
        try:
            if not provider.is_on():
                raise NotFound("This GPUyard has no single sign-on.")
            return view(request)
        except Refusal as refusal:
            context = {
                "title": _TITLES.get(refusal.status, "You are not signed in"),
                "message": str(refusal),
                "for_operators": isinstance(refusal, Misconfigured),
                "may_retry": provider.is_on(),
                "next": request.GET.get("next") or request.session.get("oidc_login_next") or "",
            }
            return render(request, "account/sign_on_failed.html", context, status=refusal.status)

    return explained


@_sign_on_page
def depart(request: HttpRequest) -> HttpResponse:
    if wait_s := take(f"sign-on:{network_of(address_of(request))}", _DEPARTURES_A_MINUTE).wait_s:
        raise RateLimited("Too many sign-ins were started from your address. Wait a moment.", wait_s=wait_s)
    departure = Departure()
    if not request.user.is_authenticated:  # Asked first, since asking empties a session that has lapsed.
        request.session.set_expiry(_DEPARTURE_LASTS_S)
    return departure.get(request)


@_sign_on_page
def come_back(request: HttpRequest) -> HttpResponse:
    started = request.session.get("oidc_states", {}).pop(request.GET.get("state", ""), None)
    if started is None:
        raise Invalid("This sign-in is used, or was started in another browser, or cookies are blocked. Start again.")
    request.session.save()  # A state counts once, whatever happens next.
    who = "an unknown user"
    try:
        _require_code(request)
        party = RelyingParty()
        claims, refresh_token = party.redeem(request, nonce=started["nonce"], code_verifier=started["code_verifier"])
        who = f"subject {claims.subject}"
        user = account_for(claims, refresh_token)
    except Refusal as refusal:
        details = {"method": "sign-on", "code": refusal.code, "reason": str(refusal)}
        record_refusal(stranger(address_of(request)), _FAILED, target=who, project=None, **details)
        raise
    target = request.session.pop("oidc_login_next", None) or settings.LOGIN_REDIRECT_URL
    auth.login(request, user, "django.contrib.auth.backends.ModelBackend")
    request.session.set_expiry(timedelta(seconds=min(settings.SESSION_COOKIE_AGE, settings.GPUYARD_OIDC_LAPSE_AFTER_S)))
    record(session_actor(request), "user.signed_in", target=user, method="sign-on", subject=claims.subject)
    if claims.groups is None:
        messages.error(request, "You are in too many groups for the provider to list, so roles may be missing.")
    return HttpResponseRedirect(target)


def _require_code(request: HttpRequest) -> None:
    error = request.GET.get("error")
    if request.GET.get("code") and not error:
        return
    said = f"The provider answered {quoted(error or 'nothing')}"
    if description := request.GET.get("error_description"):
        said += f": {description[:300]!r}"
    if error in ("server_error", "temporarily_unavailable"):
        raise ProviderDown(f"{said}. Try again shortly.")
    if error in ("access_denied", "login_required", "consent_required", "interaction_required"):
        raise NotAccepted(f"{said}.")
    raise Misconfigured(f"{said}. Check GPUyard's registration there, and GPUYARD_OIDC_SCOPES.")
