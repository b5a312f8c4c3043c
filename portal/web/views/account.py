import re
from datetime import timedelta
from typing import Any

from django.contrib import auth, messages
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters

from portal.identity.tokens import address_of, session_actor
from portal.web.forms.account import PasswordForm, SignInForm, TokenForm
from portal.web.pages import page, posted, refusals_on, render_form, server_url
from projects.access import require_user
from projects.actor import Actor
from projects.audit import record
from projects.models import AuditRecord, User
from projects.queries import own_tokens
from projects.services.accounts import create_token, revoke_token, set_password

_FAILED = "user.sign_in_failed"
_MAX_FAILURES = 10
_FAILURES_COUNT_FOR = timedelta(minutes=5)


class SignIn(LoginView):
    template_name = "account/sign_in.html"
    form_class = SignInForm

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # By address and not by name, so that nobody can lock another out, or learn which names exist.
        recent = AuditRecord.objects.filter(at__gt=timezone.now() - _FAILURES_COUNT_FOR, address=address_of(request))
        if recent.filter(action=_FAILED).count() < _MAX_FAILURES:
            return super().post(request, *args, **kwargs)
        form = SignInForm(request, initial={"username": request.POST.get("username", "")[:150]})
        return self.render_to_response(self.get_context_data(form=form, throttled=True), status=429)

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_valid(form)
        actor = session_actor(self.request)
        record(actor, "user.signed_in", target=actor.name)
        if re.match(r"/jobs/[0-9]+/open/", response["Location"]):
            # That page leads on to a job's origin, where the content security policy lets no form's redirects go.
            return HttpResponse(headers={"Refresh": f"0; url={response['Location']}"})
        return response

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        # An unknown name is left out, as it is often a password typed in the wrong box.
        user = User.objects.filter(username=form.cleaned_data.get("username", "")).first()
        stranger = Actor(name="gpuyard:anonymous", address=address_of(self.request))
        record(stranger, _FAILED, target=user or "an unknown user")
        return super().form_invalid(form)


@page("POST")
def sign_out(request: HttpRequest, actor: Actor) -> HttpResponse:
    record(actor, "user.signed_out", target=actor.name)
    auth.logout(request)
    return redirect("sign-in")


@sensitive_post_parameters()
@page("GET", "POST")
def password(request: HttpRequest, actor: Actor) -> HttpResponse:
    user = require_user(actor)
    form = PasswordForm(user, posted(request))
    if form.is_valid():
        set_password(actor=actor, user=user, password=form.cleaned_data["new_password1"])
        auth.update_session_auth_hash(request, user)
        messages.success(request, "Your password is changed.")
        return redirect("overview")
    return render_form(request, "account/password.html", form)


@page("GET", "POST")
def tokens(request: HttpRequest, actor: Actor) -> HttpResponse:
    form, value = TokenForm(posted(request)), None
    if form.is_valid():
        with refusals_on(form, {"expires_at": "days"}):
            name = form.cleaned_data["name"]
            _, value = create_token(actor=actor, user=require_user(actor), name=name, expires_at=form.expires_at())
            form = TokenForm()
    return render_form(
        request, "account/tokens.html", form, tokens=own_tokens(actor), new_token=value, server=server_url(request)
    )


@page("POST")
def revoke(request: HttpRequest, actor: Actor, token_id: int) -> HttpResponse:
    token = get_object_or_404(require_user(actor).tokens, pk=token_id)
    revoke_token(actor=actor, token=token)
    messages.success(request, f"The token {token.name} is revoked.")
    return redirect("tokens")
