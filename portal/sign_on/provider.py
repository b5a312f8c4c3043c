"""What the OpenID provider says of itself, and how a failure to hear it is worded."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import requests
from django.conf import settings

from portal.sign_on.errors import Misconfigured, ProviderDown
from projects.errors import quoted

log = logging.getLogger(__name__)

TIMEOUT_S = (3, 8)  # to connect, and to answer
_DISCOVER_EVERY_S = 600
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


@dataclass(frozen=True, slots=True)
class Provider:
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    takes_basic_auth: bool
    scopes: str


def is_on() -> bool:
    return bool(settings.GPUYARD_OIDC_ISSUER)


def issuer_name() -> str:
    """As identities are stored: a provider's own spelling may end in a slash, and the setting's may not."""
    return settings.GPUYARD_OIDC_ISSUER.rstrip("/")


def trusted_authorities() -> str | bool:
    return settings.GPUYARD_OIDC_CA_FILE or True


def discover() -> Provider:
    if not settings.GPUYARD_OIDC_CLIENT_ID:
        raise Misconfigured("GPUYARD_OIDC_CLIENT_ID is not set.")
    return _discover(settings.GPUYARD_OIDC_ISSUER, settings.GPUYARD_OIDC_SCOPES, time.monotonic() // _DISCOVER_EVERY_S)


@lru_cache(maxsize=1)
def _discover(issuer: str, scopes: str, _period: float) -> Provider:
    url = f"{_private('GPUYARD_OIDC_ISSUER', issuer).rstrip('/')}/.well-known/openid-configuration"
    document = fetch(url)
    named = document.get("issuer")
    if not isinstance(named, str) or named.rstrip("/") != issuer.rstrip("/"):
        raise Misconfigured(f"The provider calls itself {quoted(named)}. GPUYARD_OIDC_ISSUER must say the same.")
    offered = _words(document, "scopes_supported")
    wanted = scopes.replace(",", " ").split() or [
        scope for scope in ("profile", "email", "groups", "offline_access") if scope in offered
    ]
    methods = _words(document, "token_endpoint_auth_methods_supported")
    endpoints = ("authorization_endpoint", "token_endpoint", "jwks_uri")
    return Provider(
        issuer=named,
        takes_basic_auth=not methods or "client_secret_basic" in methods,
        scopes=" ".join(dict.fromkeys(["openid", *(wanted or ("profile", "email"))])),
        **{name: _private(f"The provider's {name}", document.get(name)) for name in endpoints},
    )


def fetch(url: str) -> dict[str, Any]:
    with talking_to(url):
        reply = requests.get(url, timeout=TIMEOUT_S, verify=trusted_authorities(), allow_redirects=False)
        require_health(reply)
        if reply.status_code != 200:
            raise Misconfigured(f"{url} answers HTTP {reply.status_code}. Check GPUYARD_OIDC_ISSUER.")
        return json_object(reply)


def require_health(reply: requests.Response) -> None:
    if reply.status_code >= 500 or reply.status_code == 429:
        raise ProviderDown(f"The sign-on provider is in trouble (HTTP {reply.status_code}). Try again shortly.")


def json_object(reply: requests.Response) -> dict[str, Any]:
    try:
        document = reply.json()
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise Misconfigured(f"{reply.url} does not answer like an OpenID provider (HTTP {reply.status_code}).")
    return document


@contextmanager
def talking_to(url: str) -> Iterator[None]:
    host = urlsplit(url).netloc
    try:
        yield
    except requests.exceptions.SSLError as error:
        log.warning("TLS with the sign-on provider failed: %s", error)
        fix = "For a company's own authority, set GPUYARD_OIDC_CA_FILE."
        raise Misconfigured(f"The certificate of {host} is not trusted, or it speaks no TLS. {fix}") from None
    except requests.JSONDecodeError:
        raise Misconfigured(f"{url} does not answer like an OpenID provider.") from None
    except requests.RequestException as error:
        log.warning("The sign-on provider cannot be reached: %s", error)
        how = "did not answer in time" if isinstance(error, requests.Timeout) else "cannot be reached"
        raise ProviderDown(f"The sign-on provider at {host} {how}. Try again shortly.") from None
    except OSError:  # How requests says that the file of authorities is missing.
        raise Misconfigured("GPUYARD_OIDC_CA_FILE cannot be read.") from None


def _private(name: str, url: object) -> str:
    """Over plain HTTP, anyone on the way could swap the provider's keys."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        local = parts.scheme == "http" and _LOOPBACK.fullmatch(parts.hostname or "")
        if parts.hostname and (parts.scheme == "https" or local):
            return str(url)
    except ValueError:
        pass
    raise Misconfigured(f"{name} must be an https:// address, and is {quoted(url)}.")


def _words(document: dict[str, Any], key: str) -> list[Any]:
    return found if isinstance(found := document.get(key), list) else []
