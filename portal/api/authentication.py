from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from portal.identity.tokens import actor_for_token, address_of, bearer_token
from projects.actor import Actor
from projects.errors import Unauthenticated
from projects.models import User


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User | None, Actor] | None:
        if "Authorization" not in request.headers:
            return None
        token = bearer_token(request.headers["Authorization"])
        if token is None:
            raise Unauthenticated("Write the header as `Authorization: Bearer TOKEN`.")
        if actor := actor_for_token(token, address_of(request)):
            return actor.user, actor
        raise Unauthenticated(
            "The token is wrong, expired or revoked. Make a new one on the portal's Tokens page. "
            "With single sign-on, signing in to the portal again may be enough."
        )

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
