"""The configuration that Traefik starts with. Its routes come from the portal."""

from collections.abc import Iterable
from typing import Any

from portal.gateway.key import KEY_IN_HEADER, key_header

_TIMEOUTS = {"respondingTimeouts": {"readTimeout": "10m"}, "lifeCycle": {"graceTimeOut": "2s"}}


def routes_request(portal_url: str, secret_key: str) -> dict[str, Any]:
    return {"endpoint": f"{portal_url}/gateway/{KEY_IN_HEADER}/routes", "headers": key_header(secret_key)}


def start_config(
    host: str,
    port: int,
    browser_ports: Iterable[int],
    *,
    routes: dict[str, Any],
    authority: str = "",
    certificates: str = "",
) -> dict[str, Any]:
    """`authority` is the portal's, in PEM. `certificates` names a file that holds a `certificate_config`."""
    ports = {"gateway": port} | {f"port-{port}": port for port in browser_ports}
    tls: dict[str, Any] = {"http": {"tls": {}}} if certificates else {}
    providers: dict[str, Any] = {
        "providersThrottleDuration": "100ms",
        "http": routes | {"pollInterval": "1s", "pollTimeout": "20s"},
    }
    providers["http"] |= {"tls": {"ca": authority}} if authority else {}
    providers |= {"file": {"filename": certificates, "watch": True}} if certificates else {}
    return {
        "global": {"checkNewVersion": False, "sendAnonymousUsage": False},
        "log": {"level": "ERROR", "noColor": True},
        "entryPoints": {name: {"address": f"{host}:{it}", "transport": _TIMEOUTS} | tls for name, it in ports.items()},
        "providers": providers,
    }


def certificate_config(chain: str, key: str) -> dict[str, Any]:
    """Each is a file's path, or the PEM itself."""
    return {"tls": {"stores": {"default": {"defaultCertificate": {"certFile": chain, "keyFile": key}}}}}
