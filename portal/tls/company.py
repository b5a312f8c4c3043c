"""A company's own certificate. What is wrong with it is said at the start, and not by each client later."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_der_private_key, load_pem_private_key

from portal.tls.identity import CertificateError, Identity

_MAX_BYTES = 2**20


def read_identity(certificate_file: Path, key_file: Path, ca_file: Path | None) -> Identity:
    """The certificates may come in any order, and intermediate ones in either file."""
    key, offered = _key(key_file), _certificates(certificate_file)
    trusted = _certificates(ca_file) if ca_file else []
    if not (own := [it for it in offered if it.public_key() == key.public_key()]):
        raise CertificateError(f"The key in {key_file} does not belong to the certificate in {certificate_file}.")
    chain = [max(own, key=lambda it: it.not_valid_after_utc)]
    # The longest-lived first, as a bundle may also hold an issuer's expired certificate.
    issuers = [it for pool in (trusted, offered) for it in sorted(pool, key=lambda it: it.not_valid_after_utc)[::-1]]
    while not _issued(chain[-1], by=chain[-1]):
        if not (issuer := next((it for it in issuers if it not in chain and _issued(chain[-1], by=it)), None)):
            break
        chain.append(issuer)
    top = chain[-1]
    is_rooted = top in trusted and _issued(top, by=top)
    if ca_file and not is_rooted:
        raise CertificateError(
            f"The certificate in {certificate_file} does not lead to a root in {ca_file}: the chain ends at "
            f"{top.issuer.rfc4514_string()}. Add any missing intermediate certificate, and give that root as --tls-ca."
        )
    for certificate in chain if is_rooted else chain[:1]:  # The system may know a way around an old issuer.
        _require_in_date(certificate, certificate_file if certificate in offered else ca_file)
    identity = Identity(key, tuple(chain[:-1] or chain) if is_rooted else tuple(chain), top if is_rooted else None)
    if not identity.names:
        raise CertificateError(
            f"The certificate in {certificate_file} has no subject alternative name, so browsers refuse it."
        )
    if objection := identity.objection():
        fix = "" if ca_file else " Add any intermediate certificate to it, and give a private root as --tls-ca."
        raise CertificateError(f"Clients would refuse the certificate in {certificate_file}: {objection}.{fix}")
    return identity


def _require_in_date(certificate: x509.Certificate, file: Path | None) -> None:
    which, now = f"The certificate of {certificate.subject.rfc4514_string()} in {file}", datetime.now(UTC)
    if (end := certificate.not_valid_after_utc) < now:
        raise CertificateError(f"{which} expired on {end:%Y-%m-%d at %H:%M} UTC. Renew it.")
    if (start := certificate.not_valid_before_utc) > now:
        raise CertificateError(f"{which} is not valid before {start:%Y-%m-%d %H:%M} UTC. Check this machine's date.")


def _issued(certificate: x509.Certificate, *, by: x509.Certificate) -> bool:
    if certificate == by:  # Nobody checks a root's own signature, which may be as old as SHA-1.
        return certificate.issuer == certificate.subject
    try:
        certificate.verify_directly_issued_by(by)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _certificates(file: Path) -> list[x509.Certificate]:
    content = _read(file)
    try:
        if b"-----BEGIN" in content:
            return x509.load_pem_x509_certificates(content)
        return [x509.load_der_x509_certificate(content)]
    except ValueError:
        raise CertificateError(f"{file} holds no certificate in PEM or DER form.") from None


def _key(file: Path) -> PrivateKeyTypes:
    content = _read(file)
    try:
        return (load_pem_private_key if b"-----BEGIN" in content else load_der_private_key)(content, None)
    except TypeError:
        raise CertificateError(f"The key in {file} has a passphrase. Remove it with `openssl pkey`.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise CertificateError(f"{file} holds no private key in PEM or DER form.") from None


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(_MAX_BYTES)
    except OSError as error:
        raise CertificateError(f"Cannot read {file}: {error.strerror}.") from None
