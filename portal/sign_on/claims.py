"""What GPUyard takes from a verified ID token."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings

from portal.sign_on.errors import BadToken


@dataclass(frozen=True, slots=True)
class Claims:
    issuer: str
    subject: str
    name: str
    email: str
    email_verified: bool | None
    first_name: str
    last_name: str
    groups: list[str] | None  # None if the provider had too many to list.

    @classmethod
    def of(cls, payload: dict[str, Any]) -> "Claims":
        subject = payload["sub"]
        if not (0 < len(subject) <= 255 and subject.isprintable()):
            raise BadToken("The provider's ID token names no usable subject.")
        verified = payload.get("email_verified")
        return cls(
            issuer=payload["iss"].rstrip("/"),
            subject=subject,
            name=_text(payload.get(settings.GPUYARD_OIDC_USERNAME_CLAIM), 150),
            email=_text(payload.get("email"), 254),
            email_verified=None if verified is None else verified is True or verified == "true",
            first_name=_text(payload.get("given_name"), 150),
            last_name=_text(payload.get("family_name"), 150),
            groups=_groups(payload, settings.GPUYARD_OIDC_GROUPS_CLAIM),
        )


def _text(value: object, limit: int) -> str:
    return "".join(filter(str.isprintable, value)).strip()[:limit] if isinstance(value, str) else ""


def _groups(payload: dict[str, Any], claim: str) -> list[str] | None:
    found: Any = payload
    for key in [claim] if claim in payload else claim.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    if found is None:
        # Providers leave the claim out for somebody in no group. Entra also does past 200, and then says so.
        elsewhere = payload.get("_claim_names")
        overage = (isinstance(elsewhere, dict) and claim in elsewhere) or (claim == "groups" and "hasgroups" in payload)
        return None if overage else []
    names = found if isinstance(found, list) else [found]
    # A name is never cut or cleaned, which could turn it into another group's.
    return sorted({name for name in names if isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()})
