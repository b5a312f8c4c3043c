"""Volumes, data sets, and the browser for their files. Uploads and downloads go to the API."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from agents.protocol import FileEntry
from portal.web.forms.volumes import QuotaForm, VolumeForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from portal.web.views.projects import open_project
from projects.access import Right, get_project
from projects.actor import Actor
from projects.data_sets import data_sets_of, get_data_set, visible_data_sets
from projects.errors import Forbidden, Invalid, Refusal
from projects.models import DataSet, Volume
from projects.services.volumes import create_volume
from scheduler.jobs.units import format_size
from scheduler.volumes import files
from scheduler.volumes.errors import StorageUnreachable
from scheduler.volumes.mounts import Source
from scheduler.volumes.queries import get_volume
from scheduler.volumes.services import delete_volume, set_volume_quota
from scheduler.volumes.usage import NEARLY_FULL, in_words

ROWS = 100
_QUOTA = {"quota": "quota_mib"}


@page("GET", "POST")
def volumes(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    context = open_project(request, actor, slug, to_post=Right.SUBMIT)
    project, form = context["project"], VolumeForm(posted(request))
    if form.is_valid():
        with refusals_on(form, _QUOTA):
            created = create_volume(actor=actor, project=project, **form.cleaned_data)
            messages.success(request, f"The volume {created} is ready.")
            return redirect("volumes", project.slug)
    shown = paginate(request, project.volumes.select_related("storage").order_by("name"))
    context |= {"page": shown, "rows": [(it, _usage(it)) for it in shown], "data_sets": data_sets_of([project])[:50]}
    return render_form(request, "volumes/list.html", form, **context)


@page("GET", "POST")
def volume(request: HttpRequest, actor: Actor, slug: str, name: str) -> HttpResponse:
    context = open_project(request, actor, slug)
    shown = get_volume(context["project"], name)
    form = QuotaForm(posted(request), initial={"quota_mib": shown.quota_mib and format_size(shown.quota_mib)})
    if form.is_valid():
        with refusals_on(form, _QUOTA):
            set_volume_quota(actor=actor, volume=shown, **form.cleaned_data)
            messages.success(request, f"The quota of {shown} is saved.")
            return redirect(request.path)
    context |= {"volume": shown, "usage": _usage(shown), "example": f"volumes: {{{shown}: /data}}"}
    if context["may_submit"]:
        context |= _browser(request, actor, shown)
    return render_form(request, "volumes/volume.html", form, **context)


@page("POST")
def remove_volume(request: HttpRequest, actor: Actor, slug: str, name: str) -> HttpResponse:
    doomed = get_volume(get_project(actor, slug), name)
    try:
        delete_volume(actor=actor, volume=doomed)
    except Forbidden:
        raise
    except Refusal as refusal:
        messages.error(request, str(refusal))
        return redirect("volume", slug, name)
    messages.success(request, f"The volume {name} is deleted, and its files are being erased.")
    return redirect("volumes", slug)


@page("POST")
def change_volume_files(request: HttpRequest, actor: Actor, slug: str, name: str) -> HttpResponse:
    return _change_files(request, actor, get_volume(get_project(actor, slug), name))


@page("GET")
def data_sets(request: HttpRequest, actor: Actor) -> HttpResponse:
    found: QuerySet[DataSet] = visible_data_sets(actor)
    found = found.prefetch_related("teams", "projects") if actor.is_operator else found
    return render(request, "volumes/data_sets.html", {"page": paginate(request, found)})


@page("GET")
def data_set(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    shown = get_data_set(actor, name)
    context = {"data_set": shown, "example": f"volumes: {{{shown}: /data/{shown}}}"}
    return render(request, "volumes/data_set.html", context | _browser(request, actor, shown))


@page("POST")
def change_data_set_files(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    return _change_files(request, actor, get_data_set(actor, name))


def _change_files(request: HttpRequest, actor: Actor, source: Source) -> HttpResponse:
    files.require_writing(actor, source)
    folder, name = request.POST.get("folder", ""), request.POST.get("name", "")
    try:
        path = f"{folder}/{files.clean_path(name)}"
        if request.POST.get("action") == "delete":
            files.delete_files(actor=actor, source=source, path=path, recursive=True)
            messages.success(request, f"{name} is deleted.")
        else:
            files.make_folder(actor=actor, source=source, path=path)
            messages.success(request, f"The folder {name} is ready.")
    except Refusal as refusal:
        messages.error(request, _said(refusal))
    return redirect(_url(_addresses(source)["page"], folder))


def _browser(request: HttpRequest, actor: Actor, source: Source) -> dict[str, Any]:
    urls = _addresses(source)
    prefix, after = request.GET.get("prefix", ""), request.GET.get("after", "")
    folder = files.clean_path(request.GET.get("path", ""), top_allowed=True)
    names = folder.split("/") if folder else []
    trail = [(name, _url(urls["page"], "/".join(names[:depth]))) for depth, name in enumerate(names, 1)]
    browser: dict[str, Any] = {
        "urls": urls,
        "folder": folder,
        "trail": [(source.name, urls["page"]), *trail],
        "prefix": prefix,
        "is_later_page": bool(after),
        "may_write": files.may_write(actor, source),
    }
    try:
        if "\0" in prefix:
            raise Invalid("No name has NUL in it.")
        found = files.list_files(actor=actor, source=source, path=folder, after=after, prefix=prefix, limit=ROWS)
    except Refusal as refusal:
        return {"browser": browser | {"trouble": _said(refusal), "is_down": isinstance(refusal, StorageUnreachable)}}
    rows = [_row(entry, "/".join([*names, entry.name]), urls) for entry in found.entries]
    return {"browser": browser | {"rows": rows, "count": found.count, "next": found.next}}


def _row(entry: FileEntry, path: str, urls: dict[str, str]) -> dict[str, Any]:
    leads_to = {"folder": urls["page"], "file": f"{urls['api']}/download"}.get(entry.kind)
    return {
        "name": entry.name,
        "kind": entry.kind,
        "size": "" if entry.size is None else in_words(entry.size),
        "modified_at": datetime.fromtimestamp(entry.modified, UTC),
        "url": leads_to and _url(leads_to, path),
    }


def _addresses(source: Source) -> dict[str, str]:
    if isinstance(source, Volume):
        route, arguments = "volume", [source.project.slug, source.name]
        api = f"/api/v1/projects/{source.project.slug}/volumes/{source}"
    else:
        route, arguments, api = "data-set", [source.name], f"/api/v1/datasets/{source}"
    return {"page": reverse(route, args=arguments), "change": reverse(f"{route}-files", args=arguments), "api": api}


def _url(base: str, path: str) -> str:
    return f"{base}?{urlencode({'path': path}, safe='/')}" if path else base


def _said(refusal: Refusal) -> str:
    return " ".join(message for _, message in refusal.errors)


def _usage(volume: Volume) -> dict[str, Any]:
    used, quota = volume.used_bytes, volume.quota_bytes
    share = used / quota if quota and used is not None else None
    return {
        "used": None if used is None else in_words(used),
        "quota": quota and in_words(quota),
        "percent": None if share is None else str(round(min(share, 1) * 100, 1)),
        "tone": "red" if volume.over_quota else "amber" if (share or 0) >= NEARLY_FULL else "green",
    }
