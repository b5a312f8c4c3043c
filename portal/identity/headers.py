"""What every response tells a browser about safety. docs/sign-in.md lists it."""

import base64
import hashlib
import re
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase

POLICY_HEADER = "Content-Security-Policy"
_FIXED = {
    "Permissions-Policy": "camera=(), microphone=(), geolocation=(), payment=(), usb=()",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def content_policy(*, styles: str = "'self'") -> str:
    # Tabler draws its ticks and arrows with data: images, which cannot run a script.
    return (
        f"default-src 'none'; script-src 'self'; style-src {styles}; img-src 'self' data:; font-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )


_POLICY = content_policy()


def security_headers(
    get_response: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    """The outermost middleware, so that it also sees static files, errors and every cookie."""

    def respond(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        response.setdefault(POLICY_HEADER, _POLICY)
        for name, value in _FIXED.items():
            response.setdefault(name, value)
        if request.is_secure():
            for cookie in response.cookies.values():
                cookie["secure"] = True
            # A trial shares its host's name with whatever else runs there, and the header binds every port.
            if settings.GPUYARD_HSTS_S and not settings.GPUYARD_TRIAL:
                response.setdefault("Strict-Transport-Security", f"max-age={settings.GPUYARD_HSTS_S}")
        return response

    return respond


def with_inline_styles(response: HttpResponse) -> HttpResponse:
    """For xterm.js, which writes style elements and attributes and takes no nonce. Scripts stay as strict."""
    response[POLICY_HEADER] = content_policy(styles="'self' 'unsafe-inline'")
    return response


def with_its_style_sheet(response: HttpResponse) -> HttpResponse:
    """For a page shown on a job's origin, where our static files are not: allows its first style element."""
    if sheet := re.search(rb"<style>(.*?)</style>", response.content, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(sheet[1]).digest()).decode()
        response[POLICY_HEADER] = content_policy(styles=f"'sha256-{digest}'")
    return response
