from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.debug import sensitive_post_parameters

from portal.identity.passwords import begin_try
from portal.web.forms.account import PasswordForm
from portal.web.forms.tokens import TokenForm
from portal.web.pages import page, posted, refusals_on, render_form, server_url
from projects.access import require_user
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid
from projects.queries import own_tokens
from projects.services.accounts import create_token, revoke_token, set_password


@page("POST")
def sign_out(request: HttpRequest, actor: Actor) -> HttpResponse:
    record(actor, "user.signed_out", target=actor.name)
    auth.logout(request)
    return redirect("sign-in")


@sensitive_post_parameters()
@page("GET", "POST")
def password(request: HttpRequest, actor: Actor) -> HttpResponse:
    user = require_user(actor)
    if not user.has_usable_password():
        raise Invalid("You sign in through your company's provider, so change your password there.")
    form = PasswordForm(user, posted(request))
    this_try = begin_try(user.username, actor.address) if form.is_bound else None
    if this_try and not form.has_error("old_password"):
        this_try.delete()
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
            _, value = create_token(actor=actor, user=require_user(actor), name=name, **form.limits())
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
