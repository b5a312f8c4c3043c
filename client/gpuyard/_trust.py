"""Whom the client believes to be its server: a private authority that it was given, or else the system's."""

import os
import re
import ssl
from collections.abc import Iterable

from gpuyard._errors import ConfigError

MAX_BYTES = 2**20
ADVICE = (
    "If its authority is a private one, log in with the command on the portal's Tokens page, "
    "or name that authority's certificate in GPUYARD_CA_FILE."
)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def tls_context(authority: str | None) -> ssl.SSLContext | None:
    return ssl.create_default_context(cadata=authority) if authority else None


def read_authority(path: "str | os.PathLike[str]") -> str:
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            found = certificates_in(stream.read(MAX_BYTES))
    except OSError as error:
        raise ConfigError(f"Cannot read the authority's certificate {path}: {error.strerror}.") from error
    if not found:
        raise ConfigError(f"{path} holds no certificate. Name the authority's, which the server offers at /ca.pem.")
    return as_pem(found)


def certificates_in(content: bytes) -> list[bytes]:
    """In DER, from PEM or DER."""
    try:
        found = [ssl.PEM_cert_to_DER_cert(pem) for pem in _CERTIFICATE.findall(content.decode("latin-1"))] or [content]
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=b"".join(found))
    except (ssl.SSLError, ValueError):
        return []
    return found


def as_pem(certificates: Iterable[bytes]) -> str:
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates))
