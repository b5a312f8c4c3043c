from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from portal.web.forms.events import NoticeChoicesForm
from portal.web.pages import page, paginate, posted, render_form
from projects.access import require_user
from projects.actor import Actor
from projects.notices.audience import choices_of
from projects.notices.services import choose_notices, mark_read


@page("GET", "POST")
def notices(request: HttpRequest, actor: Actor) -> HttpResponse:
    user = require_user(actor)
    choices = choices_of(user.pk)
    form = NoticeChoicesForm(posted(request), initial={"jobs": choices.jobs, "by_email": choices.by_email})
    if form.is_valid():
        choose_notices(actor=actor, **form.cleaned_data)
        messages.success(request, "Your choices are saved.")
        return redirect("notices")
    form.fields["by_email"].help_text = _where_mail_goes(user.email)
    shown = paginate(request, user.notices.order_by("-id"))
    mark_read(actor=actor, up_to=max((notice.pk for notice in shown), default=0))
    return render_form(request, "account/notices.html", form, page=shown)


def _where_mail_goes(address: str) -> str:
    if not settings.GPUYARD_SENDS_EMAIL:
        return "This server sends no e-mail until an operator names a mail server."
    return f"To {address}." if address else "Your account has no address yet. An operator can add one."
