"""Behind a proxy that ends TLS, the caller's address and scheme come in headers. Only listed proxies are believed."""

from ipaddress import ip_address, ip_network
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware


def believing(proxies: list[str], app: Any) -> Any:
    """Everything behind this reads the scope's client and scheme, and never the headers."""

    async def with_an_address(scope: Any, receive: Any, send: Any) -> None:
        if scope.get("client") and not _is_address(scope["client"][0]):  # Some proxies write "unknown".
            scope["client"] = scope["peer"]
        await app(scope, receive, send)

    trusted = ["*"] if "*" in proxies else [str(network) for network in networks_of(proxies)]
    rewriting = ProxyHeadersMiddleware(with_an_address, trusted)

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        await rewriting(scope | {"peer": scope.get("client")}, receive, send)

    return serve


def networks_of(proxies: list[str]) -> list[Any]:
    try:
        return [ip_network("0.0.0.0/0" if it == "*" else it.strip(), strict=False) for it in proxies if it.strip()]
    except ValueError as error:
        raise ImproperlyConfigured(
            f"GPUYARD_TRUSTED_PROXIES takes addresses and networks with commas, such as 10.0.0.5,10.1.0.0/24: "
            f"{str(error)[:200]}."
        ) from None


def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True
