"""mozilla-django-oidc's code flow, with the checks that it leaves out.

It is no entry of AUTHENTICATION_BACKENDS: Django builds those for every request, and tries them on every password.
"""

from typing import Any
from urllib.parse import quote, urlsplit

import jwt
import requests
from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest, HttpResponse
from mozilla_django_oidc.auth import OIDCAuthenticationBackend
from mozilla_django_oidc.views import OIDCAuthenticationRequestView

from portal.sign_on import provider
from portal.sign_on.claims import Claims
from portal.sign_on.errors import BadToken, GrantRefused, Misconfigured
from projects.errors import quoted

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLOCK_SKEW_S = 60
# The first is the standard's word. Some providers use the others for a person who is blocked, or must sign in anew.
_ABOUT_THE_PERSON = ("invalid_grant", "access_denied", "interaction_required", "login_required", "consent_required")
_FAULTS: dict[type[Exception], str] = {
    jwt.InvalidIssuerError: "comes from another issuer",
    jwt.InvalidAudienceError: "is meant for another application",
    jwt.ExpiredSignatureError: "has expired, or this server's clock is wrong",
    jwt.ImmatureSignatureError: "is not valid yet, or this server's clock is wrong",
    jwt.MissingRequiredClaimError: "lacks one of iss, sub, aud, exp and iat",
}


class _Configured:
    def __init__(self) -> None:
        self.provider = found = provider.discover()
        self._settings = {
            "OIDC_OP_AUTHORIZATION_ENDPOINT": found.authorization_endpoint,
            "OIDC_OP_TOKEN_ENDPOINT": found.token_endpoint,
            "OIDC_OP_JWKS_ENDPOINT": found.jwks_uri,
            "OIDC_OP_USER_ENDPOINT": None,
            "OIDC_RP_CLIENT_ID": settings.GPUYARD_OIDC_CLIENT_ID,
            "OIDC_RP_CLIENT_SECRET": settings.GPUYARD_OIDC_CLIENT_SECRET or None,
            "OIDC_RP_SCOPES": found.scopes,
            "OIDC_RP_SIGN_ALGO": "RS256",  # Only makes it ask for the provider's keys. `_verify_jws` takes the others.
            "OIDC_TOKEN_USE_BASIC_AUTH": found.takes_basic_auth and bool(settings.GPUYARD_OIDC_CLIENT_SECRET),
            "OIDC_AUTHENTICATION_CALLBACK_URL": "sign-on-return",
            "OIDC_USE_PKCE": True,
            "OIDC_TIMEOUT": provider.TIMEOUT_S,
            "OIDC_VERIFY_SSL": provider.trusted_authorities(),
        }
        super().__init__()

    def get_settings(self, name: str, *default: Any) -> Any:
        return self._settings[name] if name in self._settings else default[0]


class Departure(_Configured, OIDCAuthenticationRequestView):
    """Sends the browser to the provider, and keeps the state, the nonce and PKCE's verifier in its session."""

    def get(self, request: HttpRequest) -> HttpResponse:
        response = super().get(request)
        endpoint = self.provider.authorization_endpoint
        if urlsplit(endpoint).query:
            response["Location"] = f"{endpoint}&{response['Location'].rpartition('?')[2]}"
        return response


class RelyingParty(_Configured, OIDCAuthenticationBackend):
    _refresh_token = ""

    def redeem(self, request: HttpRequest, *, nonce: str, code_verifier: str) -> tuple[Claims, str]:
        """The claims and the refresh token for the code that the browser has brought back."""
        if request.GET.get("iss", self.provider.issuer) != self.provider.issuer:
            raise BadToken("The answer comes from another issuer.")
        try:
            return self.authenticate(request, nonce=nonce, code_verifier=code_verifier), self._refresh_token
        except SuspiciousOperation:
            raise BadToken("The provider's ID token belongs to another sign-in: its nonce is wrong.") from None

    def refresh(self, refresh_token: str) -> tuple[str | None, str]:
        """The new ID token, still unchecked, and the refresh token for next time."""
        client = {"client_id": self.OIDC_RP_CLIENT_ID, "client_secret": self.OIDC_RP_CLIENT_SECRET}
        tokens = self.get_token(client | {"grant_type": "refresh_token", "refresh_token": refresh_token})
        return tokens.get("id_token"), self._refresh_token or refresh_token

    def claims_in(self, id_token: str) -> Claims:
        return Claims.of(self._verify_jws(id_token, self.retrieve_matching_jwk(id_token)))

    def get_or_create_user(self, access_token: str, id_token: str, payload: dict[str, Any]) -> Claims:
        """The library would ask UserInfo, which is unsigned and may lack the groups, and match by e-mail."""
        return Claims.of(payload)

    def get_token(self, payload: dict[str, Any]) -> dict[str, Any]:
        if self.get_settings("OIDC_TOKEN_USE_BASIC_AUTH"):
            payload["client_secret"] = quote(payload["client_secret"], safe="")  # RFC 6749, 2.3.1
        with provider.talking_to(self.provider.token_endpoint):
            tokens = super().get_token(payload)
        self._refresh_token = str(tokens.get("refresh_token") or "")
        return tokens

    def raise_token_response_error(self, response: requests.Response) -> None:
        provider.require_health(response)
        error = provider.json_object(response).get("error")
        if error in _ABOUT_THE_PERSON:
            raise GrantRefused("The provider no longer honours this sign-in. Start again.")
        if error or response.status_code != 200:
            fix = "Check GPUYARD_OIDC_CLIENT_ID and GPUYARD_OIDC_CLIENT_SECRET."
            raise Misconfigured(f"The provider refuses GPUyard with {quoted(error or response.status_code)}. {fix}")

    def retrieve_matching_jwk(self, token: Any) -> list[Any]:
        """The keys that may have signed it. They are fetched every time, so a rollover counts at once, both ways."""
        if not isinstance(token, str):
            raise Misconfigured("The provider sent no ID token. Allow GPUyard the scope openid.")
        try:
            header = jwt.get_unverified_header(token)
        except jwt.PyJWTError:
            raise BadToken("The provider's ID token cannot be read. It must be signed, and not encrypted.") from None
        if (algorithm := header.get("alg")) not in _ALGORITHMS:
            raise BadToken(f"The provider's ID token is signed with {quoted(algorithm)}. Have it use RS256 or ES256.")
        published, keys = provider.fetch(self.provider.jwks_uri).get("keys"), []
        for key in published if isinstance(published, list) else ():
            wanted = {"use": "sig", "alg": algorithm} | ({"kid": header["kid"]} if "kid" in header else {})
            if isinstance(key, dict) and all(key.get(name, value) == value for name, value in wanted.items()):
                try:
                    keys.append(jwt.PyJWK(key, algorithm))
                except (jwt.PyJWTError, ValueError, TypeError):
                    continue  # A key of another type.
        return keys

    def _verify_jws(self, payload: str, key: list[Any]) -> dict[str, Any]:
        for candidate in key:
            try:
                claims = jwt.decode(
                    payload,
                    candidate,
                    algorithms=_ALGORITHMS,
                    audience=self.OIDC_RP_CLIENT_ID,
                    issuer=self.provider.issuer,
                    leeway=_CLOCK_SKEW_S,
                    options={"require": ["iss", "sub", "aud", "exp", "iat"]},
                )
            except jwt.InvalidSignatureError:
                continue
            except jwt.PyJWTError as error:
                raise BadToken(f"The provider's ID token {_FAULTS.get(type(error), 'is malformed')}.") from None
            if claims.get("azp", self.OIDC_RP_CLIENT_ID) != self.OIDC_RP_CLIENT_ID:
                raise BadToken("The provider's ID token was issued to another application.")
            return claims
        raise BadToken("The ID token is signed with none of the provider's keys.")
