"""How a login comes to trust a server's private authority."""

import hashlib
import re
import warnings

import click
import urllib3

from gpuyard import ConfigError, _config
from gpuyard._http import Api, pool_for
from gpuyard._trust import MAX_BYTES, as_pem, certificates_in, read_authority
from gpuyard.cli._options import config_file
from gpuyard.cli._terminal import can_ask, note

fingerprint_option = click.option(
    "--ca-fingerprint", metavar="SHA256", help="Trust the server's private authority, if it has this fingerprint."
)
file_option = click.option("--ca-file", metavar="FILE", help="Trust the authority whose certificate this is.")


def choose_authority(url: str, fingerprint: str | None, file: str | None) -> str | None:
    """None for the system's. No token is sent before this is settled."""
    if not url.startswith("https://"):
        if fingerprint or file:
            raise ConfigError(f"{url} has no TLS, so no authority can vouch for it. Give its https:// address.")
        return None
    if fingerprint:
        wanted = _digits(fingerprint)
        return _matching(certificates_in(read_authority(file).encode()) if file else _offered(url), wanted, file or url)
    if file := file or _config.from_environment("CA_FILE"):
        return read_authority(file)
    known = _config.saved_authority(url, config_file())
    if not (known or can_ask()):
        return None
    for authority in dict.fromkeys([known, None]):  # The server may have moved to a public one.
        if _vouches(authority, url):
            return authority
    if not can_ask():
        return known
    # The fingerprint is asked for and not shown, since nobody compares 64 digits before saying yes.
    note(f"The certificate of {url} comes from an authority that is not known here.", "yellow")
    typed = click.prompt("Its fingerprint (from your operator, or the portal's Tokens page)", err=True)
    return _matching(_offered(url), _digits(typed), url)


def _digits(fingerprint: str) -> str:
    digits = re.sub(r"^sha-?256( fingerprint)?[:=]|[:\s]", "", fingerprint.strip().lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ConfigError("A fingerprint is sha256: and 64 hex digits. Copy it again from the portal's Tokens page.")
    return digits


def _matching(offered: list[bytes], wanted: str, source: str) -> str:
    if not offered:
        raise ConfigError(f"{source} names no private authority. Ask its operator.", code="bad_certificate")
    if not (chosen := [der for der in offered if hashlib.sha256(der).hexdigest() == wanted]):
        raise ConfigError(
            f"The authority of {source} has another fingerprint, so nothing was sent. Check the address and the "
            "fingerprint. If both are right, someone stands between you and the server.",
            code="bad_certificate",
        )
    return as_pem(chosen)


def _vouches(authority: str | None, url: str) -> bool:
    try:
        with pool_for(url, authority) as pool:
            pool.request("GET", f"{url}/healthz", redirect=False)
    except urllib3.exceptions.HTTPError as error:
        return Api(url, "").unreachable(error).code != "bad_certificate"  # Other faults are told by what follows.
    return True


def _offered(url: str) -> list[bytes]:
    """The one request that is not verified. It carries nothing, and the fingerprint vouches for its reply."""
    try:
        with pool_for(url, None, cert_reqs="CERT_NONE") as pool, warnings.catch_warnings():
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
            reply = pool.request("GET", f"{url}/ca.pem", redirect=False, preload_content=False)
            return certificates_in(reply.read(MAX_BYTES))
    except urllib3.exceptions.HTTPError as error:
        raise Api(url, "").unreachable(error) from error
