from django.contrib import messages
from django.db.models import Count, OuterRef, Q, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize

from portal.web.forms.events import NewWebhookForm, WebhookChangeForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from projects import changes
from projects.actor import Actor
from projects.errors import Forbidden
from projects.webhooks import services
from projects.webhooks.models import Delivery, DeliveryState, Destination, Webhook
from projects.webhooks.queries import get_delivery, get_webhook, managed_webhooks


@page("GET", "POST")
def webhook_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = NewWebhookForm(posted(request), actor=actor)
    if form.is_bound and not form.scopes:
        raise Forbidden("Only a manager can add a webhook.")
    if form.is_valid():
        with refusals_on(form):
            scope = form.scopes[form.cleaned_data.pop("scope")]
            webhook, secret = services.create_webhook(actor=actor, **scope, **form.cleaned_data)
            return _show(request, webhook, secret=secret)
    latest = Delivery.objects.filter(webhook=OuterRef("pk")).order_by("-id")
    webhooks = managed_webhooks(actor).annotate(
        last_state=Subquery(latest.values("state")[:1]), last_at=Subquery(latest.values("created_at")[:1])
    )
    context = {"page": paginate(request, webhooks), "destinations": Destination.objects.all()[:50]}
    return render_form(request, "webhooks/list.html", form, **context)


@page("GET", "POST")
def webhook_page(request: HttpRequest, actor: Actor, webhook_id: int) -> HttpResponse:
    webhook, form = get_webhook(actor, webhook_id), WebhookChangeForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            services.change_webhook(actor=actor, webhook=webhook, **form.cleaned_data)
            messages.success(request, "The webhook is saved.")
            return redirect("webhook", webhook_id)
    return _show(request, get_webhook(actor, webhook_id), form if form.is_bound else None)


@page("POST")
def send_test(request: HttpRequest, actor: Actor, webhook_id: int) -> HttpResponse:
    services.send_test(actor=actor, webhook=get_webhook(actor, webhook_id))
    return redirect("webhook", webhook_id)


@page("POST")
def resend(request: HttpRequest, actor: Actor, webhook_id: int, delivery_id: int | None = None) -> HttpResponse:
    webhook = get_webhook(actor, webhook_id)
    chosen = Q(state=DeliveryState.FAILED) if delivery_id is None else Q(pk=get_delivery(webhook, delivery_id).pk)
    count = services.resend(actor=actor, webhook=webhook, deliveries=webhook.deliveries.filter(chosen))
    messages.success(request, f"{count:,} event{pluralize(count, ' is,s are')} being sent again.")
    return redirect("webhook", webhook_id)


@page("POST")
def replace_secret(request: HttpRequest, actor: Actor, webhook_id: int) -> HttpResponse:
    webhook = get_webhook(actor, webhook_id)
    return _show(request, webhook, secret=services.replace_secret(actor=actor, webhook=webhook))


@page("POST")
def delete(request: HttpRequest, actor: Actor, webhook_id: int) -> HttpResponse:
    services.delete_webhook(actor=actor, webhook=get_webhook(actor, webhook_id))
    messages.success(request, "The webhook is deleted.")
    return redirect("webhooks")


def _show(
    request: HttpRequest, webhook: Webhook, form: WebhookChangeForm | None = None, secret: str = ""
) -> HttpResponse:
    initial = {"url": webhook.url, "events": ", ".join(webhook.events), "enabled": webhook.enabled}
    counts = dict(webhook.deliveries.values_list("state").annotate(Count("id")))
    context = {
        "webhook": webhook,
        "secret": secret,
        "counts": counts,
        "page": paginate(request, webhook.deliveries.order_by("-id")),
        "live": [changes.webhook_topic(webhook.pk)] if request.method == "GET" else None,
    }
    return render_form(request, "webhooks/webhook.html", form or WebhookChangeForm(initial=initial), **context)
