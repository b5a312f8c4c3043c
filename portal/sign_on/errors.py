from projects.errors import Refusal


class ProviderDown(Refusal):
    code = "provider_down"
    status = 503


class Misconfigured(Refusal):
    code = "sign_on_misconfigured"
    status = 502


class NotAccepted(Refusal):
    code = "sign_on_refused"
    status = 403


class BadToken(NotAccepted):
    code = "bad_id_token"


class GrantRefused(NotAccepted):
    """The provider no longer honours a code or a refresh token."""

    code = "grant_refused"


class NotLinked(NotAccepted):
    code = "identity_not_linked"
