"""The stack's certificates: which names they have, where they lie, and when they are replaced."""

import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from portal.local.address import Address
from portal.local.data_folder import TlsChoice
from portal.local.errors import StackError
from portal.local.files import write_private
from portal.local.ports import LOOPBACK
from portal.tls.authority import RENEW_BEFORE, Authority
from portal.tls.company import read_identity
from portal.tls.identity import CertificateError, Identity, as_address
from portal.tls.names import asked_names, host_in, require_name

LOCAL_JOBS = "*.jobs.localhost"
LOOK_EVERY_S = 10
_WARN_BEFORE = timedelta(days=14)
_COMPLAIN_EVERY_S = 24 * 3600


@dataclass
class Certificates:
    """`public` is what the portal, the gateway and Redis show. PostgreSQL, on loopback, shows `inner`."""

    folder: Path
    choice: TlsChoice
    address: Address
    given: Mapping[str, str]
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._look_at, self._complained_at = 0.0, dict[str, float]()
        try:
            self.inner, self.public = self._issue_inner(), self._make_public()
            self.address = self._addressed(self.public)
            self._write()
        except CertificateError as error:
            raise StackError(str(error)) from None

    @property
    def server_file(self) -> Path:
        return self.folder / "server-with-key.pem"

    @property
    def ca_file(self) -> str:
        """Empty where the system's authorities vouch for the portal."""
        return str(self.folder / "ca.pem") if self.public.authority else ""

    @property
    def inner_ca_file(self) -> Path:
        return self.folder / "built-in-ca.pem"

    @property
    def has_names_for_jobs(self) -> bool:
        return bool(self.given.get("GPUYARD_GATEWAY_DOMAIN") or self.given.get("GPUYARD_GATEWAY_HOST"))

    def renew(self, hand_out: Callable[[], None]) -> None:
        """Call it often. Whatever goes wrong, the servers go on with what they have."""
        if time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + LOOK_EVERY_S
        before = self.inner, self.public
        if _is_due(self.inner):
            self._try(self._renew_inner)
        if self.choice.certificate or _is_due(self.public):
            self._try(self._renew_public)
        if (self.inner, self.public) != before:
            if self._try(self._write) and self._try(hand_out):
                self.say(f"Certificates were renewed. The portal's lasts until {self.public.expires_at:%Y-%m-%d}.")
            else:
                self.inner, self.public = before  # So the next look tries again.
        if self.public.expires_at - datetime.now(UTC) < _WARN_BEFORE:
            end = f"{self.public.expires_at:%Y-%m-%d}"
            self._complain(f"The certificate expires on {end}. Replace {self.choice.certificate or 'the authority'}.")

    def _renew_inner(self) -> None:
        self.inner = _same_authority(self._issue_inner(), self.inner)

    def _renew_public(self) -> None:
        public = self._make_public()
        for name in filter(self.public.covers, (self.address.local_name, self.address.public_name)):
            require_name(public, name, "the portal's address")
        self.public = _same_authority(public, self.public)

    def _try(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except (CertificateError, StackError, OSError) as error:
            self._complain(f"The certificate was not renewed, and the old one stays in use. {error}")
            return False
        return True

    def _complain(self, text: str) -> None:
        if time.monotonic() - self._complained_at.get(text, -_COMPLAIN_EVERY_S) >= _COMPLAIN_EVERY_S:
            self._complained_at[text] = time.monotonic()
            self.say(f"Warning: {text}")

    def _issue_inner(self) -> Identity:
        return Authority.of(self.folder).issue([LOOPBACK])

    def _make_public(self) -> Identity:
        if not (self.choice.certificate and self.choice.key):
            return Authority.of(self.folder).issue([*self._own_names(), *(name for name, _ in asked_names(self.given))])
        identity = read_identity(self.choice.certificate, self.choice.key, self.choice.ca)
        for name, setting in asked_names(self.given):
            if setting != "GPUYARD_ALLOWED_HOSTS":  # Those may be a proxy's.
                require_name(identity, name, setting)
        return identity

    def _own_names(self) -> list[str]:
        names = [LOOPBACK, "::1", "localhost", LOCAL_JOBS]
        if not self.address.ip.is_loopback:
            names += [name for name in (socket.gethostname(), socket.getfqdn()) if name.isascii() and " " not in name]
        if self.address.ip.is_unspecified:
            return [*names, *_own_addresses()]
        return [*names, self.address.host, str(self.address.ip)]

    def _addressed(self, public: Identity) -> Address:
        """The stack's own parts verify the portal like anyone else, so they need a name that is in the certificate."""
        address, asked = self.address, host_in(self.given, "GPUYARD_PUBLIC_URL")
        for setting in ("GPUYARD_PUBLIC_URL", "GPUYARD_GATEWAY_URL"):
            if self.given.get(setting, "").lower().startswith("http://"):
                raise CertificateError(f"{setting} begins with http://, and TLS is on. Make it https://.")
        usual = [urlsplit(url).hostname or "" for url in (address.public_url, address.url)]
        names = [it for it in (asked, *usual, *public.names) if it and "*" not in it and public.covers(it)]
        local = next((it for it in sorted(names, key=lambda it: it != usual[1]) if self._leads_here(it)), None)
        if local is None:
            raise CertificateError(
                f"The certificate is for {', '.join(public.names)}, and none of these leads to {address.ip}, where "
                "GPUyard listens. Give --listen and GPUYARD_PUBLIC_URL to match, and add the name to DNS or /etc/hosts."
            )
        return replace(address, local_name=local, public_name=names[0] if names[0] in (asked, usual[0]) else local)

    def _leads_here(self, name: str) -> bool:
        ours = self.address.ip
        with suppress(OSError, UnicodeError):
            family = socket.AF_INET if ours.version == 4 else socket.AF_INET6
            found = filter(None, (as_address(str(it[4][0])) for it in socket.getaddrinfo(name, None, family)))
            if ours.is_unspecified:
                return any(it.is_loopback or str(it) in _own_addresses() for it in found)
            return ours in found
        return False

    def _write(self) -> None:
        write_private(self.server_file, self.public.pem)
        for path, identity in ((self.inner_ca_file, self.inner), (self.folder / "ca.pem", self.public)):
            if identity.authority:
                write_private(path, identity.authority_pem)
                path.chmod(0o644)
            else:
                path.unlink(missing_ok=True)


def _own_addresses() -> list[str]:
    entries = (entry for interface in psutil.net_if_addrs().values() for entry in interface)
    found = (as_address(entry.address) for entry in entries if entry.family in (socket.AF_INET, socket.AF_INET6))
    return [str(address) for address in found if address and not address.is_link_local]


def _is_due(identity: Identity) -> bool:
    return identity.chain[0].not_valid_after_utc - datetime.now(UTC) < RENEW_BEFORE


def _same_authority(new: Identity, old: Identity) -> Identity:
    if new.authority != old.authority:
        raise CertificateError("The new one has another authority, which needs a restart, and every host to move.")
    return new
