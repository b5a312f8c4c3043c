"""The built-in certificate authority. Its key is a file of the data folder, and is never in the database."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from portal.local.files import write_private
from portal.tls.identity import CertificateError, Identity, as_address, as_pem, key_as_pem

FILE = "authority-with-key.pem"
LASTS = timedelta(days=20 * 365)
CERTIFICATE_LASTS = timedelta(days=90)
RENEW_BEFORE = timedelta(days=30)
_SLOW_CLOCKS = timedelta(days=1)
_DNS_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey = field(repr=False)
    certificate: x509.Certificate

    @classmethod
    def of(cls, folder: Path) -> "Authority":
        """The first call makes it."""
        path = folder / FILE
        if not path.exists():
            folder.mkdir(mode=0o711, parents=True, exist_ok=True)
            made = cls._make()
            write_private(path, key_as_pem(made.key) + as_pem(made.certificate))
        anew = "delete it for a new authority, which every client and host must then be told to trust"
        try:
            content = path.read_bytes()
            key, certificate = load_pem_private_key(content, None), x509.load_pem_x509_certificate(content)
            if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
                raise ValueError
        except (ValueError, TypeError):
            raise CertificateError(f"{path} is damaged. Restore it from a backup, or {anew}.") from None
        if certificate.not_valid_after_utc < datetime.now(UTC):
            raise CertificateError(f"The authority in {path} has expired. Check this machine's date, or {anew}.")
        return cls(key, certificate)

    @classmethod
    def _make(cls) -> "Authority":
        # Browsers get confused by two authorities of one name. They take no Ed25519, hence this curve.
        key, name = ec.generate_private_key(ec.SECP256R1()), _subject(f"GPUyard authority {secrets.token_hex(4)}")
        builder = (
            _builder(name, key, LASTS)
            .issuer_name(name)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_usage(signs_certificates=True), critical=True)
        )
        return cls(key, builder.sign(key, SHA256()))

    def issue(self, names: Iterable[str], lasts: timedelta = CERTIFICATE_LASTS) -> Identity:
        key = ec.generate_private_key(ec.SECP256R1())
        builder = (
            _builder(_subject("GPUyard server"), key, lasts)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
            .add_extension(x509.SubjectAlternativeName(dict.fromkeys(map(_general_name, names))), critical=False)
        )
        return Identity(key, (builder.sign(self.key, SHA256()),), self.certificate)


def _general_name(name: str) -> x509.GeneralName:
    if address := as_address(name):
        # Go, and so Traefik, refuses a whole certificate for an IPv4 address in IPv6's spelling.
        return x509.IPAddress(getattr(address, "ipv4_mapped", None) or address)
    try:
        encoded = name.rstrip(".").encode("idna").decode().lower()
    except UnicodeError:
        encoded = ""
    if len(encoded) > 253 or not _DNS_NAME.fullmatch(encoded):
        raise CertificateError(f"{name!r} cannot stand in a certificate. Give a host's name or address, with no port.")
    return x509.DNSName(encoded)


def _builder(subject: x509.Name, key: ec.EllipticCurvePrivateKey, lasts: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _SLOW_CLOCKS)
        .not_valid_after(now + lasts)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
