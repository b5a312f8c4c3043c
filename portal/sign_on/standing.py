"""How long the provider's word lasts. It is asked again every few minutes, and what it cannot confirm lapses."""

import logging
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from portal.sign_on import provider
from portal.sign_on.claims import Claims
from portal.sign_on.errors import BadToken, GrantRefused, Misconfigured, ProviderDown
from portal.sign_on.models import Identity
from portal.sign_on.relying_party import RelyingParty
from portal.sign_on.rules import apply_rules
from projects.actor import SYSTEM
from projects.audit import record
from projects.crypto import decrypt, encrypt
from projects.errors import Refusal
from projects.models import User

log = logging.getLogger(__name__)

NOT_ADMITTED = "They are in none of GPUYARD_OIDC_ALLOWED_GROUPS."
GROUPS_UNKNOWN = "The provider did not list their groups, most likely because they are in too many."
NO_ID_TOKEN = "The provider sends no ID token with a refresh, so their groups are confirmed only when they sign in."


def is_admitted(groups: list[str] | None) -> bool:
    allowed = settings.GPUYARD_OIDC_ALLOWED_GROUPS
    return not allowed or any(group in allowed for group in groups or ())


def confirm(identity: Identity, claims: Claims | None, refresh_token: str) -> None:
    """Call it with the row locked. Groups that the provider does not list stay as they were, until they lapse."""
    now = identity.confirmed_at = identity.asked_at = timezone.now()
    identity.lapsed, identity.problem = False, GROUPS_UNKNOWN if claims else NO_ID_TOKEN
    identity.refresh_ciphertext = encrypt(refresh_token) if refresh_token else ""
    if claims:
        identity.name, identity.email = claims.name or identity.name, claims.email or identity.email
        identity.email_verified = claims.email_verified
        if claims.groups is not None:
            identity.groups, identity.groups_confirmed_at, identity.problem = claims.groups, now, ""
    identity.save()
    apply_rules(identity)


def lapse(identity: Identity, why: str) -> None:
    """Call it with the row locked."""
    was_lapsed = identity.lapsed
    identity.lapsed, identity.groups, identity.problem = True, [], why
    identity.save()
    apply_rules(identity)
    if identity.user and not was_lapsed:
        end_sessions(identity.user)
        record(SYSTEM, "identity.lapsed", target=identity.user, reason=why)


def end_sessions(user: User) -> None:
    """A session holds a hash of the password, and an unusable one is random. Whoever has a real one stays in."""
    if not user.has_usable_password():
        user.set_unusable_password()
        user.save(update_fields=["password"])


def lapse_unconfirmed() -> None:
    cutoff = timezone.now() - timedelta(seconds=settings.GPUYARD_OIDC_LAPSE_AFTER_S)
    stale_groups = Q(groups_confirmed_at__lt=cutoff) & ~Q(groups=[])
    stale = Identity.objects.filter(Q(confirmed_at__lt=cutoff) | stale_groups, lapsed=False)
    for identity_id in list(stale.values_list("id", flat=True)):
        with transaction.atomic():
            if identity := stale.select_for_update().filter(pk=identity_id).first():
                lapse(identity, "The provider has not confirmed them, or their groups, in time.")


def due_identities() -> QuerySet[Identity]:
    cutoff = timezone.now() - timedelta(seconds=settings.GPUYARD_OIDC_RECHECK_S)
    askable = Identity.objects.filter(user__is_active=True, asked_at__lt=cutoff).exclude(refresh_ciphertext="")
    return askable.order_by("asked_at") if provider.is_on() else askable.none()


def ask_provider_again() -> None:
    """It waits on the provider, so run it on a thread of its own."""
    try:
        party = RelyingParty()
        # A refresh token goes only to the issuer that made it.
        for identity in list(due_identities().filter(issuer=provider.issuer_name())):
            # Many providers take a refresh token once only, so two workers must not both send it.
            if due_identities().filter(pk=identity.pk).update(asked_at=timezone.now()):
                _ask_about(party, identity)
    except (ProviderDown, Misconfigured) as refusal:
        log.warning("People's groups cannot be checked: %s", refusal)


def _ask_about(party: RelyingParty, identity: Identity) -> None:
    unchanged = Identity.objects.filter(pk=identity.pk, user=identity.user_id, confirmed_at=identity.confirmed_at)
    try:
        id_token, refresh_token = party.refresh(decrypt(identity.refresh_ciphertext))
        unchanged.update(refresh_ciphertext=encrypt(refresh_token))  # The old one is spent, whatever fails next.
        claims = party.claims_in(id_token) if id_token else None
        if claims and claims.subject != identity.subject:
            raise BadToken("The provider answered about somebody else.")
    except GrantRefused:
        with transaction.atomic():
            if current := unchanged.select_for_update().first():
                current.refresh_ciphertext = ""
                lapse(current, "The provider has ended their sign-in.")
    except Refusal as refusal:
        unchanged.update(problem=str(refusal)[:300])
        if isinstance(refusal, ProviderDown):
            raise
    else:
        with transaction.atomic():
            if current := unchanged.select_for_update().first():
                if is_admitted(claims.groups if claims and claims.groups is not None else current.groups):
                    confirm(current, claims, refresh_token)
                else:
                    lapse(current, NOT_ADMITTED)
