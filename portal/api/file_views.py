"""The files of a volume or a data set. Each view serves both kinds of route."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from django.http import StreamingHttpResponse
from django.urls import URLPattern, path
from django.utils.http import content_disposition_header, http_date
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from agents.protocol import MAX_LISTED, FileEntry
from portal.api.base import View, content_length
from portal.api.volume_views import DataSets, OneDataSet, OneVolume, Volumes
from portal.config.stalls import while_wanted
from projects.access import get_project
from projects.data_sets import get_data_set
from projects.errors import Refusal
from scheduler.volumes import files
from scheduler.volumes.mounts import Source
from scheduler.volumes.queries import get_volume


class PastTheEnd(Refusal):
    code = "past_the_end"
    status = 416


class FileSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    kind = serializers.CharField(help_text="folder, file, link or other. Only a file can be downloaded.")
    size = serializers.IntegerField(allow_null=True, help_text="Of a file, in bytes.")
    modified_at = serializers.SerializerMethodField()
    executable = serializers.BooleanField()

    @extend_schema_field(OpenApiTypes.DATETIME)
    def get_modified_at(self, entry: FileEntry) -> datetime:
        return datetime.fromtimestamp(entry.modified, UTC)


class FilePageSerializer(serializers.Serializer[Any]):
    results = FileSerializer(many=True)
    next = serializers.URLField(allow_null=True)
    count = serializers.IntegerField()


class PathSerializer(serializers.Serializer[Any]):
    path = serializers.CharField(trim_whitespace=False, help_text="From the top of the volume, such as train/a.csv.")


class ListQuery(serializers.Serializer[Any]):
    path = serializers.CharField(trim_whitespace=False, default="", help_text="A folder. Left out, the top.")
    prefix = serializers.CharField(trim_whitespace=False, default="", help_text="Only names that begin so.")
    cursor = serializers.CharField(default="")
    limit = serializers.IntegerField(min_value=1, default=100, help_text=f"More than {MAX_LISTED} gives that many.")


class DeleteQuery(PathSerializer):
    recursive = serializers.BooleanField(default=False, help_text="A folder, with all that is in it.")


class UploadQuery(PathSerializer):
    replace = serializers.BooleanField(default=False)
    executable = serializers.BooleanField(default=False)
    check = serializers.IntegerField(
        min_value=0, max_value=2**60, required=False, help_text="Store nothing, and refuse as for this many bytes."
    )


class _FileView(View):
    source: Source
    pagination_class = None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if "slug" in kwargs:
            self.source = get_volume(get_project(self.actor, kwargs["slug"]), kwargs["name"])
        else:
            self.source = get_data_set(self.actor, kwargs["name"])
        (files.require_reading if request.method in ("GET", "HEAD") else files.require_writing)(self.actor, self.source)


class Files(_FileView):
    @extend_schema(summary="List a folder, folders first", parameters=[ListQuery], responses=FilePageSerializer)
    def get(self, request: Request, **_: str) -> Response:
        query = self.read_query(ListQuery)
        after, limit = query.pop("cursor"), min(query.pop("limit"), MAX_LISTED)
        found = files.list_files(actor=self.actor, source=self.source, after=after, limit=limit, **query)
        following = replace_query_param(request.build_absolute_uri(), "cursor", found.next) if found.next else None
        return Response(FilePageSerializer({"results": found.entries, "next": following, "count": found.count}).data)

    @extend_schema(summary="Delete a file or a folder", parameters=[DeleteQuery], responses={204: None})
    def delete(self, request: Request, **_: str) -> Response:
        files.delete_files(actor=self.actor, source=self.source, **self.read_query(DeleteQuery))
        return Response(status=204)


class Folders(_FileView):
    @extend_schema(summary="Make a folder", request=PathSerializer, responses={201: FileSerializer})
    def put(self, request: Request, **_: str) -> Response:
        made = files.make_folder(actor=self.actor, source=self.source, **self.read(PathSerializer))
        return Response(FileSerializer(made).data, status=201)


class Upload(_FileView):
    streams_body = True

    @extend_schema(
        summary="Upload a file",
        parameters=[UploadQuery],
        request={"application/octet-stream": OpenApiTypes.BINARY},
        responses={201: FileSerializer, 204: None},
    )
    def put(self, request: Request, **_: str) -> Response:
        query: dict[str, Any] = self.read_query(UploadQuery) | {"actor": self.actor, "source": self.source}
        if "check" in query:
            del query["executable"]
            files.check_upload(size=query.pop("check"), **query)
            return Response(status=204)
        stored = files.store_file(stream=request._request, size=content_length(request), **query)
        return Response(FileSerializer(stored).data, status=201)


class Download(_FileView):
    @extend_schema(
        summary="Download a file",
        description="`Range: bytes=N-` resumes one, and `If-Range` takes its `ETag`.",
        parameters=[PathSerializer],
        responses={(status, "application/octet-stream"): OpenApiTypes.BINARY for status in (200, 206)},
    )
    def get(self, request: Request, **_: str) -> StreamingHttpResponse:
        wanted: dict[str, Any] = self.read_query(PathSerializer) | {"actor": self.actor, "source": self.source}
        rest = re.fullmatch(r"bytes=([0-9]{1,18})-", request.headers.get("Range", ""))
        offset = int(rest[1]) if rest else 0
        download = files.open_file(offset=offset, **wanted)
        if offset and request.headers.get("If-Range") not in (None, _tag(download.entry)):
            download.close()
            download, offset = files.open_file(**wanted), 0
        entry, size = download.entry, download.entry.size or 0
        if offset and offset >= size:
            download.close()
            raise PastTheEnd(f"The file has only {size:,} bytes.")
        # An attachment of no known type, in a sandbox: a user's HTML can never run as one of the portal's pages.
        headers = {
            "Content-Type": "application/octet-stream",
            "Content-Disposition": content_disposition_header(True, re.sub(r"[\x00-\x1f\x7f]", "_", entry.name)),
            "Content-Security-Policy": "sandbox; default-src 'none'",
            "Content-Length": size - offset,
            "Cache-Control": "private, no-store",
            "Accept-Ranges": "bytes",
            "ETag": _tag(entry),
            "Last-Modified": http_date(entry.modified),
        } | ({"Content-Range": f"bytes {offset}-{size - 1}/{size}"} if offset else {})
        return StreamingHttpResponse(_Body(request, download), status=206 if offset else 200, headers=headers)


class _Body:
    """Django closes it with the response, also if it was never read."""

    def __init__(self, request: Request, download: files.Download) -> None:
        self._blocks = while_wanted(request.META, iter(() if request.method == "HEAD" else download))
        self.close = download.close

    def __iter__(self) -> Iterator[bytes]:
        return self._blocks


def _tag(entry: FileEntry) -> str:
    return f'"{entry.size}-{entry.modified}"'


def _file_routes(base: str) -> list[URLPattern]:
    views = {"files": Files, "folders": Folders, "upload": Upload, "download": Download}
    return [path(f"{base}/{word}", view.as_view()) for word, view in views.items()]


routes = [
    path("projects/<str:slug>/volumes", Volumes.as_view()),
    path("projects/<str:slug>/volumes/<str:name>", OneVolume.as_view()),
    *_file_routes("projects/<str:slug>/volumes/<str:name>"),
    path("datasets", DataSets.as_view()),
    path("datasets/<str:name>", OneDataSet.as_view()),
    *_file_routes("datasets/<str:name>"),
]
