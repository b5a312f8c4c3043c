"""When the control plane's own certificates end."""

import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from django.conf import settings
from django.db import connection

_PATIENCE_S = 3
_POSTGRES_ASKS_FOR_TLS = struct.pack("!II", 8, 80877103)


def certificate_ends() -> dict[str, datetime | None]:
    """By the name of each part that has TLS, and None where nobody can tell just now."""
    readers: dict[str, Callable[[], x509.Certificate | None]] = {
        "the portal": _of_portal,
        "Redis": _of_redis,
        "PostgreSQL": _of_postgres,
    }
    ends: dict[str, datetime | None] = {}
    for part, read in readers.items():
        try:
            if certificate := read():
                ends[part] = certificate.not_valid_after_utc
        except (OSError, ValueError):
            ends[part] = None
    return ends


def _of_portal() -> x509.Certificate | None:
    path = settings.GPUYARD_TLS_CERT
    return x509.load_pem_x509_certificate(Path(path).read_bytes()) if path else None


def _of_redis() -> x509.Certificate | None:
    url = urlsplit(settings.REDIS_URL)
    return _shown_by(url.hostname or "localhost", url.port or 6379) if url.scheme == "rediss" else None


def _of_postgres() -> x509.Certificate | None:
    connection.ensure_connection()
    link = connection.connection
    return _shown_by(link.info.host, link.info.port, _POSTGRES_ASKS_FOR_TLS) if link.pgconn.ssl_in_use else None


def _shown_by(host: str, port: int, request: bytes = b"") -> x509.Certificate:
    """The running server is asked, since it shows its old certificate until it restarts."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # One that has ended must be read too, and nothing is sent on this connection.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection((host, port), _PATIENCE_S) as plain:
        if request:
            plain.sendall(request)
            plain.recv(1)
        with context.wrap_socket(plain, server_hostname=host) as secured:
            shown = secured.getpeercert(binary_form=True) or b""
            with suppress(OSError):
                secured.unwrap()  # Or the server logs a broken connection.
    return x509.load_der_x509_certificate(shown)
