"""The order page. Its form is sent to the page's own address, and the `action` says what for."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.urls import reverse

from marketplace.catalogue.files import own_upload, upload_into, upload_starter
from marketplace.catalogue.models import Kind, kind_of
from marketplace.catalogue.services import change_template, may_change, save_template
from marketplace.orders import place_order
from portal.idempotency import once
from portal.web.forms.job_layouts import LAYOUTS
from portal.web.forms.jobs import JobFileForm, JobForm, OrderForm
from portal.web.job_text import document_text
from portal.web.order_quote import as_picked, quote_panel, tidied
from portal.web.order_start import start_of
from portal.web.order_volumes import offers_for
from portal.web.pages import page, show_refusal
from portal.web.summaries import gpu_stock, unisolated_nodes
from projects.access import Right, allowed_projects, require_user
from projects.actor import Actor
from projects.errors import Forbidden, Invalid, Refusal
from projects.models import Project
from projects.queries import project_to_submit_in
from scheduler.clusters.queries import cluster_names
from scheduler.jobs.jobfile import read_job_file
from scheduler.jobs.spec import parse_spec
from scheduler.sharing.queries import pool_policy, visible_queues


@page("GET", "POST")
def submit(request: HttpRequest, actor: Actor, scenario: str = "") -> HttpResponse:
    desk = _Desk(request, actor, scenario)
    if request.method != "POST":
        return desk.show(desk.opening_form())
    action = request.POST.get("action", "")
    form = desk.one_click_form() if action == "launch" else desk.sent_form()
    if action == "preview":
        return desk.preview(form)
    if form.is_valid():
        try:
            return {"save": desk.save, "switch": desk.switch}.get(action, desk.order)(form)
        except Forbidden:
            raise
        except Refusal as refusal:
            form.show(refusal)
    return desk.show(form)


class _Desk:
    def __init__(self, request: HttpRequest, actor: Actor, scenario: str) -> None:
        self._request, self._actor = request, actor
        self._projects, self._stock = list(allowed_projects(actor, Right.SUBMIT)), gpu_stock(actor)
        self._start = start_of(request, actor, scenario, self._stock)
        self._kind = self._start.kind

    @cached_property
    def _initial(self) -> dict[str, Any]:
        saved, slugs = self._start.template, [project.slug for project in self._projects]
        project = self._start.project if self._start.project in slugs else "".join(slugs[:1])
        own = {"template_name": saved.name, "shared": saved.shared} if saved and may_change(self._actor, saved) else {}
        return {"project": project, "upload": self._start.upload, **own}

    def opening_form(self) -> OrderForm:
        if self._request.GET.get("tab") == "file":
            return self._file_form(initial=self._initial | {"job_file": document_text(self._start.document)})
        return self._job_form(self._start.document, initial=self._initial)

    def sent_form(self) -> OrderForm:
        sent = self._request.POST
        if "job_file" in sent:
            return self._file_form(data=sent)
        written = sent.get("base")
        base = parse_spec(read_job_file(written.encode())).standard() if written else None
        return self._job_form(self._start.document if base is None else base, data=sent, rewritten=bool(written))

    def one_click_form(self) -> OrderForm:
        """As if the page had been opened and sent unchanged."""
        opened = self._job_form(self._start.document, initial=self._initial)
        return self._job_form(self._start.document, data=dict(opened.initial) | self._request.POST.dict())

    def show(self, form: OrderForm) -> HttpResponse:
        try:
            upload = own_upload(self._actor, form["upload"].value()) if form["upload"].value() else None
        except Invalid:
            upload = None
        context = {
            "form": form,
            "as_file": isinstance(form, JobFileForm),
            "start": self._start,
            "kind": self._kind,
            "button": LAYOUTS[self._kind].button,
            "upload": upload,
            "max_upload_bytes": settings.GPUYARD_MAX_UPLOAD_BYTES,
            "may_submit": bool(self._projects),
            "stock": self._stock,
            "volume_offers": offers_for(self._projects),
            "unisolated": unisolated_nodes(self._actor),
        }
        return render(self._request, "catalogue/order.html", context, status=400 if form.errors else 200)

    def preview(self, form: OrderForm) -> HttpResponse:
        panel = quote_panel(self._actor, form)
        faults = [(form[name] if name in form.fields else None, errors) for name, errors in form.errors.items()]
        context = {"panel": panel, "faults": faults, "stock": self._stock, "user": self._actor.user}
        reply = {
            "quote": render_to_string("catalogue/parts/quote.html", context),
            "summary": render_to_string("catalogue/parts/summary.html", context),
            "id": panel.quote.id if panel.quote else "",
            "job_file": panel.job_file,
            "errors": {name: list(errors) for name, errors in form.errors.items()},
        }
        return JsonResponse(reply)

    def switch(self, form: OrderForm) -> HttpResponse:
        """From the form to the job file, or back, with what has been typed."""
        kept = {name: form.cleaned_data[name] for name in OrderForm.base_fields if name not in ("nonce", "quote")}
        if isinstance(form, JobForm):
            # The list above the file names the project, and a key in the file would overrule it.
            keys = {key: value for key, value in tidied(form.document()).items() if key != "project"}
            return self.show(self._file_form(initial=kept | {"job_file": document_text(keys)}))
        document = parse_spec(form.document()).standard()
        kept["project"] = document.pop("project", kept["project"])
        return self.show(self._job_form(document, initial=kept | {"base": document_text(document)}, rewritten=True))

    def order(self, form: OrderForm) -> HttpResponse:
        # A form that is sent before the quote has caught up with its last edit has an option, but no quote.
        picked = {name: form.cleaned_data[name] for name in ("quote", "option")} if form.cleaned_data["quote"] else {}
        document = form.document() if picked else as_picked(self._actor, form)
        project, upload = self._place_of(form, document)

        def place() -> int:
            return place_order(actor=self._actor, document=document, project=project.slug, upload=upload, **picked).pk

        return redirect("job", self._once(form, "order", place))

    def save(self, form: OrderForm) -> HttpResponse:
        given, saved, document = form.cleaned_data, self._start.template, as_picked(self._actor, form)
        project, upload = self._place_of(form, document)
        parts = {"name": given["template_name"], "document": document, "upload": upload, "shared": given["shared"]}

        def keep() -> int:
            if saved and (saved.name, saved.project) == (parts["name"], project) and may_change(self._actor, saved):
                return change_template(actor=self._actor, template=saved, **parts).pk
            return save_template(actor=self._actor, project=project.slug, **parts).pk

        try:
            template_id = self._once(form, "save", keep)
        except Refusal as refusal:
            show_refusal(form, refusal, {"name": "template_name"})
            return self.show(form)
        messages.success(self._request, "The template is saved. You will find it in the catalogue.")
        return redirect(f"{reverse('submit')}?template={template_id}")

    def _place_of(self, form: OrderForm, document: Any) -> tuple[Project, str]:
        """The job's project, and the id of its files there."""
        given, preset = form.cleaned_data, self._start.preset
        project = project_to_submit_in(self._actor, parse_spec(document).project or given["project"])
        if given["upload"]:
            brought = own_upload(self._actor, given["upload"])
            return project, str(upload_into(actor=self._actor, project=project, upload=brought).pk)
        if preset and preset.starter_name:
            return project, str(upload_starter(actor=self._actor, project=project, preset=preset).pk)
        return project, ""

    def _once(self, form: OrderForm, what: str, act: Callable[[], int]) -> int:
        # The key covers what was typed, so a form that is edited and sent again is a request of its own.
        typed = {name: value for name, value in form.cleaned_data.items() if name != "quote"}
        key = f"{what} {self._request.get_full_path()} {json.dumps(typed, sort_keys=True)}"
        return once(require_user(self._actor), key=key, fingerprint=key, act=act) if typed["nonce"] else act()

    def _file_form(self, **options: Any) -> JobFileForm:
        return JobFileForm(projects=self._projects, **options)

    def _job_form(self, base: dict[str, Any], *, rewritten: bool = False, **options: Any) -> JobForm:
        if rewritten and not (self._kind == Kind.CONTAINER and kind_of(base) == Kind.BATCH):
            self._kind = kind_of(base)
        return JobForm(
            base=base,
            layout=LAYOUTS[self._kind],
            projects=self._projects,
            stock=self._stock,
            queues=list(visible_queues(self._actor)),
            clusters=cluster_names(),
            share_gpus=pool_policy().share_gpus,
            **options,
        )
