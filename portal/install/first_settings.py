"""The settings that a new install starts with. From then on, the file is the operator's."""

import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from cryptography.fernet import Fernet

from portal.install.env_file import with_settings
from portal.install.errors import InstallError
from portal.local.ports import LOOPBACK
from portal.tls.identity import as_address

PORT = 8443
GATEWAY_PORT = 18443
REDIS_PORT = 6380  # A distribution's own Redis has 6379.
POSTGRES_PORT = 5432

_HEADER = """\
# GPUyard's settings, as NAME='value'. docs/settings.md lists them all.
# Keep a copy away from this machine: the data cannot be read without the two keys.
# After a change, run `configure` again, and restart.
"""
_DNS_NAME = re.compile(r"([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Wishes:
    name: str
    port: int = PORT
    gateway_port: int = GATEWAY_PORT
    gateway_domain: str = ""
    compose: bool = False


def first_settings(wishes: Wishes, *, data: Path, inner_ca: Path) -> str:
    name = _checked_name(wishes.name)
    if len({wishes.port, wishes.gateway_port, REDIS_PORT, POSTGRES_PORT}) < 4:
        raise InstallError(f"--port and --gateway-port must differ, and be neither {POSTGRES_PORT} nor {REDIS_PORT}.")
    domain = wishes.gateway_domain and _checked_name(wishes.gateway_domain.removeprefix("*."))
    if as_address(domain):
        raise InstallError("--gateway-domain must be a domain, such as example-jobs.net, and not an address.")
    database = "postgresql:///gpuyard"  # By its socket, where PostgreSQL knows the system's user.
    if wishes.compose:
        database = f"postgresql://gpuyard:{secrets.token_hex(24)}@{LOOPBACK}:{POSTGRES_PORT}/gpuyard"
        database += f"?sslmode=verify-full&sslrootcert={inner_ca}"
    settings = {
        "GPUYARD_SECRET_KEY": secrets.token_urlsafe(50),
        "GPUYARD_ENCRYPTION_KEYS": Fernet.generate_key().decode(),
        "DATABASE_URL": database,
        "REDIS_URL": f"rediss://:{secrets.token_hex(24)}@{LOOPBACK}:{REDIS_PORT}/0?ssl_ca_certs={inner_ca}",
        "GPUYARD_DATA_DIR": str(data),
        "GPUYARD_PUBLIC_URL": _url(name, wishes.port),
        "GPUYARD_ALLOWED_HOSTS": ",".join(dict.fromkeys([name, LOOPBACK, "localhost"])),
        "GPUYARD_WEB_LISTEN": f"0.0.0.0:{wishes.port}",
        "GPUYARD_GATEWAY_URL": _url(name, wishes.gateway_port),
        "GPUYARD_GATEWAY_LISTEN": f"0.0.0.0:{wishes.gateway_port}",
        "GPUYARD_GATEWAY_DOMAIN": domain,
    }
    return with_settings(_HEADER, settings)


def _checked_name(text: str) -> str:
    name = text.strip().lower().removesuffix(".")
    if len(name) > 253 or not _DNS_NAME.fullmatch(name):
        raise InstallError(
            f"{text!r} is no name or IPv4 address. Give one like gpus.example.com, with no scheme or port."
        )
    return name


def _url(name: str, port: int) -> str:
    return f"https://{name}" if port == 443 else f"https://{name}:{port}"
