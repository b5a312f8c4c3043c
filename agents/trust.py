"""Whom this host believes to be its server: a private authority that it was given, or else the system's."""

import hashlib
import re
import ssl
import warnings
from pathlib import Path
from typing import Any

import urllib3

from agents.errors import AgentError
from agents.protocol import Credentials

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_MAX_BYTES = 2**20
ADVICE = "Give --ca-fingerprint as the portal's Add a host page shows it, or --ca-file, and check this host's date."


def tls_context(authority: str) -> ssl.SSLContext | None:
    return ssl.create_default_context(cadata=authority) if authority else None


def broker_tls(credentials: Credentials) -> dict[str, Any]:
    """Options for redis-py, which kombu passes on. Left alone, kombu does not verify the certificate."""
    if not credentials.broker_url.startswith("rediss://"):
        return {}
    authorities = credentials.broker_authority + credentials.authority
    return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, "ssl_ca_data": authorities or None}


def choose_authority(url: str, fingerprint: str | None, file: Path | None) -> str:
    """Empty for the system's."""
    if not (fingerprint or file):
        return ""
    if not url.startswith("https://"):
        raise AgentError(f"{url} has no TLS, so no authority can vouch for it. Give its https:// address.")
    wanted = fingerprint and re.sub(r"^sha-?256( fingerprint)?[:=]|[:\s]", "", fingerprint.strip().lower())
    if fingerprint and not re.fullmatch(r"[0-9a-f]{64}", wanted or ""):
        raise AgentError("--ca-fingerprint must be sha256: and 64 hex digits. Copy it again from the portal.")
    offered = _certificates(_read(file) if file else _fetch(url))
    if not offered:
        raise AgentError(f"{file} holds no certificate." if file else f"{url} names no private authority.")
    if not (chosen := [der for der in offered if wanted in (None, hashlib.sha256(der).hexdigest())]):
        raise AgentError(
            f"The authority of {file or url} has another fingerprint, so nothing was sent. "
            "Check the address and the fingerprint. If both are right, someone stands between this host and the server."
        )
    return "".join(map(ssl.DER_cert_to_PEM_cert, chosen))


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(_MAX_BYTES)
    except OSError as error:
        raise AgentError(f"Cannot read {file}: {error.strerror}.") from None


def _fetch(url: str) -> bytes:
    """The one request that is not verified. It carries nothing, and the fingerprint vouches for its reply."""
    try:
        with urllib3.PoolManager(cert_reqs="CERT_NONE", retries=False, timeout=10) as pool, _no_warning():
            return pool.request("GET", f"{url}/ca.pem", preload_content=False).read(_MAX_BYTES)
    except urllib3.exceptions.HTTPError as error:
        raise AgentError(f"Cannot reach {url}: {error.__cause__ or error}") from None


def _no_warning() -> "warnings.catch_warnings[None]":
    return warnings.catch_warnings(action="ignore", category=urllib3.exceptions.InsecureRequestWarning)


def _certificates(content: bytes) -> list[bytes]:
    """In DER, from PEM or DER."""
    try:
        found = [ssl.PEM_cert_to_DER_cert(pem) for pem in _CERTIFICATE.findall(content.decode("latin-1"))] or [content]
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=b"".join(found))
    except (ssl.SSLError, ValueError):
        return []
    return found
