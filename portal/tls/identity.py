"""A server's key and certificates, and whether a client would accept them."""

import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from ipaddress import IPv4Address, IPv6Address, ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class CertificateError(Exception):
    """Its message names the cause and the cure."""


@dataclass(frozen=True)
class Identity:
    key: PrivateKeyTypes = field(repr=False, compare=False)
    chain: tuple[x509.Certificate, ...]  # The server's own comes first.
    authority: x509.Certificate | None  # None: one of the system's

    @property
    def key_pem(self) -> str:
        return key_as_pem(self.key)

    @property
    def chain_pem(self) -> str:
        return "".join(map(as_pem, self.chain))

    @property
    def pem(self) -> str:
        """One file, so that no server can read a new certificate with an old key."""
        return self.key_pem + self.chain_pem

    @property
    def authority_pem(self) -> str:
        return as_pem(self.authority) if self.authority else ""

    @property
    def expires_at(self) -> datetime:
        return min(it.not_valid_after_utc for it in (*self.chain, self.authority) if it)

    @property
    def names(self) -> list[str]:
        try:
            names = self.chain[0].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except x509.ExtensionNotFound:
            return []
        return [str(it.value).lower() for it in names if isinstance(it, x509.DNSName | x509.IPAddress)]

    def covers(self, name: str) -> bool:
        if address := as_address(name):
            return str(address) in self.names
        parent = name.lower().partition(".")[2]
        return name.lower() in self.names or ("." in parent and f"*.{parent}" in self.names)

    def objection(self) -> str:
        """What OpenSSL holds against it in a handshake, names aside. Empty if nothing."""
        client_side = ssl.create_default_context(cadata=self.authority_pem or None)
        client_side.check_hostname = False
        server_side = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        try:
            with tempfile.NamedTemporaryFile("w") as file:
                print(self.pem, file=file, flush=True)
                server_side.load_cert_chain(file.name)
            ends = client_side.wrap_bio(back, there), server_side.wrap_bio(there, back, server_side=True)
            for end in ends * 3:
                with suppress(ssl.SSLWantReadError):
                    end.do_handshake()
        except ssl.SSLCertVerificationError as error:
            return error.verify_message
        except ssl.SSLError as error:
            return (error.reason or str(error)).lower().replace("_", " ")
        return ""


def as_pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(Encoding.PEM).decode()


def key_as_pem(key: PrivateKeyTypes) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def as_address(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name.strip("[]").partition("%")[0])
    except ValueError:
        return None
