import hmac

# The key travels in a header, since Traefik's errors and a balancer's log print whole addresses.
KEY_HEADER = "X-GPUyard-Proxy-Key"
KEY_IN_HEADER = "-"  # In a path, it stands where a configuration of an earlier release has the key.


def proxy_key(secret_key: str) -> str:
    """What the proxy shows the portal. The stack needs it before Django has its settings."""
    return hmac.new(secret_key.encode(), b"gpuyard.proxy", "sha256").hexdigest()


def key_header(secret_key: str) -> dict[str, str]:
    return {KEY_HEADER: proxy_key(secret_key)}
