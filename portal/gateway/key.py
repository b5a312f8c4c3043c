import hmac


def proxy_key(secret_key: str) -> str:
    """What the proxy shows the portal. The stack needs it before Django has its settings."""
    return hmac.new(secret_key.encode(), b"gpuyard.proxy", "sha256").hexdigest()
