"""The names that the settings ask of the portal's certificate."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from portal.tls.identity import CertificateError, Identity


def asked_names(given: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each with the setting that asks for it."""
    for setting in ("PUBLIC_URL", "GATEWAY_URL", "GATEWAY_HOST", "AGENT_REDIS_ADDRESS"):
        if host := host_in(given, f"GPUYARD_{setting}"):
            yield host, f"GPUYARD_{setting}"
    if domain := given.get("GPUYARD_GATEWAY_DOMAIN", "").strip("*. "):
        yield f"*.{domain}", "GPUYARD_GATEWAY_DOMAIN"
    for host in map(str.strip, given.get("GPUYARD_ALLOWED_HOSTS", "").split(",")):
        if host not in ("", "*"):
            for name in [host[1:], f"*{host}"] if host.startswith(".") else [host]:
                yield name, "GPUYARD_ALLOWED_HOSTS"


def host_in(given: Mapping[str, str], setting: str) -> str:
    text = given.get(setting, "").strip()
    try:
        return urlsplit(text if "://" in text else f"//{text}").hostname or ""
    except ValueError:
        raise CertificateError(f"{setting} is not an address: {text!r}.") from None


def require_name(identity: Identity, name: str, source: str) -> None:
    if not identity.covers(name):
        raise CertificateError(f"The certificate is for {', '.join(identity.names)}, and not for {name} ({source}).")
