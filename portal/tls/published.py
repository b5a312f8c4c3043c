"""The authority behind the portal's certificate, as clients, hosts and jobs are given it."""

from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from projects.authority import authority_pem


@require_safe
def authority(request: HttpRequest) -> HttpResponse:
    """It is no secret. Whoever fetches it checks it against a fingerprint that they got another way."""
    if not (pem := authority_pem()):
        raise Http404
    disposition = 'attachment; filename="gpuyard-ca.pem"'
    return HttpResponse(pem, content_type="application/x-pem-file", headers={"Content-Disposition": disposition})
