"""The certificates with which agents' doors and the server know each other.

All follow from the secret key, and Ed25519 signs without dice, so every server process makes the same ones and none
is stored.
"""

import hashlib
from datetime import UTC, datetime
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from django.utils.crypto import salted_hmac

from agents.protocol import DoorKeys

_AUTHORITY = "authority.gpuyard.invalid"
_VALID = (datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC))


def door_name(agent_id: int, label: int | str) -> str:
    """What a caller asks for in the handshake. An agent's certificate is good for its own names only."""
    return f"{label}.agent-{agent_id}.gpuyard.invalid"


@cache
def door_keys(agent_id: int) -> DoorKeys:
    return _keys(door_name(agent_id, "*"), ExtendedKeyUsageOID.SERVER_AUTH)


@cache
def caller_keys() -> DoorKeys:
    """The only certificate that is good for a client, so that no host can open another's door."""
    return _keys("gateway.gpuyard.invalid", ExtendedKeyUsageOID.CLIENT_AUTH)


def notebook_token(job_id: int) -> str:
    """Keeps out whoever shares a notebook's network, and so need not pass the gateway."""
    return salted_hmac("gpuyard.notebook-token", str(job_id), algorithm="sha256").hexdigest()


def _keys(name: str, use: x509.ObjectIdentifier) -> DoorKeys:
    certificate = _certificate(name, x509.SubjectAlternativeName([x509.DNSName(name)]), x509.ExtendedKeyUsage([use]))
    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)  # type: ignore[call-arg]
    return DoorKeys(
        id=hashlib.sha256(certificate.encode()).hexdigest()[:16],
        authority=_certificate(_AUTHORITY, signs_certificates),
        certificate=certificate,
        key=_private_key(name).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
    )


def _certificate(name: str, *extensions: x509.ExtensionType) -> str:
    signer, public_key = _private_key(_AUTHORITY), _private_key(name).public_key()
    builder = (
        x509.CertificateBuilder()
        .issuer_name(_subject(_AUTHORITY))
        .subject_name(_subject(name))
        .public_key(public_key)
        .serial_number(int.from_bytes(hashlib.sha256(name.encode()).digest()[:16]))
        .not_valid_before(_VALID[0])
        .not_valid_after(_VALID[1])
        .add_extension(x509.BasicConstraints(ca=name == _AUTHORITY, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(signer, None).public_bytes(Encoding.PEM).decode()


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _private_key(name: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(salted_hmac("gpuyard.door", name, algorithm="sha256").digest())
