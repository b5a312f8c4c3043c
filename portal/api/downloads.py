from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from billing.exports.export import Export
from portal.config.stalls import while_wanted


def export_reply(request: HttpRequest, file: Export) -> StreamingHttpResponse:
    response = StreamingHttpResponse(while_wanted(request.META, file.chunks), content_type=file.content_type)
    response["Content-Disposition"] = content_disposition_header(True, file.file_name) or ""
    return response
