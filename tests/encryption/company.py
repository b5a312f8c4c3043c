"""A company's authority, with an intermediate one, as its IT department would hand out files."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.x509.oid import NameOID

from portal.tls.identity import as_pem, key_as_pem


def certify(subject, issuer=None, *, names=(), days=(-1, 60), is_authority=False, use=None):
    """Gives `(certificate, key)`, which is also what `issuer` is."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)])
    signer = issuer[1] if issuer else key
    start, end = (datetime.now(UTC) + timedelta(days=it) for it in days)
    builder = x509.CertificateBuilder(
        issuer[0].subject if issuer else name, name, key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(start).not_valid_after(end)
    extensions = [
        x509.BasicConstraints(is_authority, None),
        x509.KeyUsage(True, *[False] * 4, is_authority, *[False] * 3),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    if names:
        general = [x509.IPAddress(ip_address(it)) if it[0].isdigit() else x509.DNSName(it) for it in names]
        extensions.append(x509.SubjectAlternativeName(general))
    for extension in extensions + ([x509.ExtendedKeyUsage([use])] if use else []):
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.sign(signer, SHA256()), key


class Company:
    def __init__(self, folder):
        folder.mkdir()
        self.certificate, self.key, self.ca = (folder / name for name in ("server.pem", "server.key", "root.pem"))
        self.root = certify("Example root", is_authority=True, days=(-400, 400))
        self.intermediate = certify("Example servers", self.root, is_authority=True, days=(-400, 400))
        self.ca.write_text(as_pem(self.root[0]))

    def issue(self, *names, **options):
        certificate, key = certify("gpuyard", self.intermediate, names=names, **options)
        self.key.write_text(key_as_pem(key))
        self.certificate.write_text(as_pem(certificate) + as_pem(self.intermediate[0]))
        return certificate

    @property
    def options(self):
        return ["--tls-cert", self.certificate, "--tls-key", self.key, "--tls-ca", self.ca]
