"""What makes a server's settings unsafe. docs/production.md lists the same."""

import base64
import os
from collections.abc import Callable, Iterator
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from portal.config.proxies import networks_of
from projects.authority import authority_pem
from projects.sealing.keys import all_keys
from projects.trail.heads import last_under_lost_key

_NEW_KEY = "python3 -c 'import base64, os; print(base64.urlsafe_b64encode(os.urandom(32)).decode())'"


class Risk(NamedTuple):
    name: str  # By which an operator accepts it. What has none cannot work at all.
    reason: str
    fix: str


def find_risks() -> list[Risk]:
    return [risk for check in CHECKS for risk in check()]


def _secret_key() -> Iterator[Risk]:
    try:
        key = settings.SECRET_KEY
    except ImproperlyConfigured:
        yield Risk("", "GPUYARD_SECRET_KEY is not set.", f"Make one with: {_NEW_KEY}")
        return
    if _is_weak(key):
        reason = "GPUYARD_SECRET_KEY is short or repetitive. Whoever guesses it can forge job tokens and enter any job."
        fix = f"Replace it, and list the new key and then this one in GPUYARD_AUDIT_KEYS. Make it with: {_NEW_KEY}"
        yield Risk("weak-secret-key", reason, fix)


def _audit_key() -> Iterator[Risk]:
    if any(map(_is_weak, settings.GPUYARD_AUDIT_KEYS[:1])):
        reason = "The first of GPUYARD_AUDIT_KEYS is short or repetitive. Whoever guesses it can forge the audit trail."
        yield Risk("weak-audit-key", reason, f"Put a new key in front. Make it with: {_NEW_KEY}")


def _older_audit_keys() -> Iterator[Risk]:
    try:
        position = last_under_lost_key()
    except ImproperlyConfigured:
        return  # There is no key at all, which `_secret_key` says.
    except OSError:
        return  # File storage is away, which must not keep a process from starting.
    if position:
        reason = f"The audit trail cannot be verified up to position {position}: a key that signed it is not listed."
        fix = "List each earlier GPUYARD_SECRET_KEY or audit key in GPUYARD_AUDIT_KEYS, after the present one."
        yield Risk("lost-audit-key", reason, fix)


def _encryption_keys() -> Iterator[Risk]:
    if not settings.GPUYARD_ENCRYPTION_KEYS:
        yield Risk("", "GPUYARD_ENCRYPTION_KEYS is not set.", f"Make a key with: {_NEW_KEY}")
        return
    try:
        all_keys()
    except ImproperlyConfigured:
        yield Risk("", "A key in GPUYARD_ENCRYPTION_KEYS is not 32 bytes in base64.", f"Make one with: {_NEW_KEY}")
        return
    # Older keys only decrypt, and a weak one must stay until it is rotated out. Chance makes neither of these.
    first = base64.urlsafe_b64decode(settings.GPUYARD_ENCRYPTION_KEYS[0])
    if len(set(first)) < 16 or first.isascii():
        fix = f"Put a new key in front, restart, and run `gpuyard-server rotate_keys`. Make it with: {_NEW_KEY}"
        yield Risk("weak-encryption-key", "The first of GPUYARD_ENCRYPTION_KEYS is not random.", fix)


def _portal() -> Iterator[Risk]:
    if settings.DEBUG:
        yield Risk("debug", "DEBUG is on, so error pages show settings and secrets.", "Turn it off.")
    if "*" in settings.ALLOWED_HOSTS:
        reason = "GPUYARD_ALLOWED_HOSTS has *, so a caller chooses the host name in the links that the server makes."
        yield Risk("any-host", reason, "List the portal's names instead.")
    url = settings.GPUYARD_PUBLIC_URL
    fix = "Serve the portal with TLS, and set GPUYARD_PUBLIC_URL to its https:// address."
    if _is_plain(url):
        yield Risk("plain-portal", "GPUYARD_PUBLIC_URL is not https://, so passwords and tokens travel in plain.", fix)
    elif not url.lower().startswith("https://") and not all(map(is_local, settings.ALLOWED_HOSTS)):
        yield Risk("plain-portal", "Other machines can reach the portal, and nothing says that they use TLS.", fix)
    try:
        authority_pem()
    except ImproperlyConfigured as error:
        yield Risk("", str(error), "Correct GPUYARD_CA_FILE.")


def _proxies() -> Iterator[Risk]:
    try:
        networks = networks_of(settings.GPUYARD_TRUSTED_PROXIES)
    except ImproperlyConfigured as error:
        yield Risk("", str(error), "Correct it.")
        return
    if any(network.prefixlen == 0 for network in networks) or os.environ.get("FORWARDED_ALLOW_IPS") == "*":
        reason = "Everyone is trusted as a proxy, so callers choose their address in the audit trail and rate limits."
        yield Risk("any-proxy", reason, "List your proxies in GPUYARD_TRUSTED_PROXIES, and unset FORWARDED_ALLOW_IPS.")


def _gateway() -> Iterator[Risk]:
    if _is_plain(settings.GPUYARD_GATEWAY_URL):
        reason = "GPUYARD_GATEWAY_URL is not https://, so requests to services and notebooks travel in plain."
        yield Risk("plain-gateway", reason, "Give the gateway a certificate, and name its https:// address.")


def _redis() -> Iterator[Risk]:
    url = urlsplit(settings.REDIS_URL)
    options = dict(parse_qsl(url.query.lower()))
    for_agents = urlsplit(f"//{settings.GPUYARD_AGENT_REDIS_ADDRESS}").hostname
    if all(map(is_local, (url.hostname, for_agents))):
        return
    if url.scheme != "rediss":
        fix = "Use a rediss:// address in REDIS_URL, and name a private authority in GPUYARD_CA_FILE."
        yield Risk("plain-redis", "Redis is reached over the network without TLS.", fix)
    elif (options.get("ssl_cert_reqs"), options.get("ssl_check_hostname")) != ("required", "true"):
        fix = "Remove ssl_cert_reqs and ssl_check_hostname from it, and name a private authority in GPUYARD_CA_FILE."
        yield Risk("unverified-redis", "REDIS_URL turns off the check of Redis's certificate.", fix)
    if not (url.password or "password" in options or "ssl_certfile" in options):
        reason = "Redis is reached over the network with no password, so anyone there can send the workers tasks."
        yield Risk("open-redis", reason, "Give Redis a password, and put it in REDIS_URL.")


def _database() -> Iterator[Risk]:
    database: dict[str, Any] = settings.DATABASES["default"]
    options = database["OPTIONS"]

    def given(name: str) -> str:
        return str(database.get(name.upper()) or options.get(name) or os.environ.get(f"PG{name.upper()}", ""))

    # A service file may name any host.
    is_near = all(map(is_local, (given("hostaddr") or given("host")).split(","))) and not given("service")
    if not is_near and given("sslmode") != "verify-full":
        reason = "PostgreSQL is reached over the network, and neither TLS nor its certificate's name is insisted on."
        fix = "Add ?sslmode=verify-full&sslrootcert=FILE to DATABASE_URL, where FILE is its authority's certificate."
        yield Risk("unverified-database", reason, fix)


def _mail() -> Iterator[Risk]:
    is_encrypted = settings.EMAIL_USE_TLS or settings.EMAIL_USE_SSL
    if settings.EMAIL_HOST_PASSWORD and not is_encrypted and not is_local(settings.EMAIL_HOST):
        reason = "GPUYARD_EMAIL_URL sends its password over the network in plain."
        yield Risk("plain-mail", reason, "Begin it with smtp+tls:// or smtp+ssl://.")


def _is_weak(key: str) -> bool:
    return len(key) < 32 or len(set(key)) < 10


def _is_plain(url: str) -> bool:
    parts = urlsplit(url if "://" in url else f"//{url}")
    return parts.scheme != "https" and not is_local(parts.hostname)


def is_local(host: str | None) -> bool:
    """Loopback, or a Unix socket."""
    if not host or host.lower() == "localhost" or host.startswith(("/", "@")):
        return True
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


CHECKS: tuple[Callable[[], Iterator[Risk]], ...] = (
    _secret_key,
    _audit_key,
    _older_audit_keys,
    _encryption_keys,
    _portal,
    _proxies,
    _gateway,
    _redis,
    _database,
    _mail,
)
