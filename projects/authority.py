"""The private authority of GPUYARD_CA_FILE. There is none where the portal's certificate is one that all trust."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured


def authority_pem() -> str:
    return certificates_in(settings.GPUYARD_CA_FILE)


def pin_options(server_url: str) -> list[str]:
    """What a command needs, beside this address, to know the server from an impostor."""
    if not (server_url.startswith("https://") and (pem := authority_pem())):
        return []
    certificates = x509.load_pem_x509_certificates(pem.encode())
    root = next((it for it in certificates if it.issuer == it.subject), certificates[0])
    return ["--ca-fingerprint", fingerprint(root)]


def fingerprint(certificate: x509.Certificate) -> str:
    return f"sha256:{certificate.fingerprint(SHA256()).hex()}"


def certificates_in(path: str) -> str:
    """Written anew, so that a key that lies in the same file is never passed on."""
    if not path:
        return ""
    try:
        found = x509.load_pem_x509_certificates(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it holds no certificate in PEM form"
        raise ImproperlyConfigured(f"Cannot use {path} as a certificate authority: {cause}.") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in found)
