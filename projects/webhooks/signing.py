"""Signatures as Standard Webhooks lays them down."""

import base64
import secrets
from collections.abc import Iterable

import standardwebhooks
from django.utils import timezone


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def signed_headers(signing_secrets: Iterable[str], message_id: str, body: str) -> dict[str, str]:
    now = timezone.now()
    signatures = (standardwebhooks.Webhook(secret).sign(message_id, now, body) for secret in signing_secrets)
    return {
        "Content-Type": "application/json",
        "User-Agent": "GPUyard",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
