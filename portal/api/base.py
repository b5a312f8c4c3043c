"""What every API view shares: the actor, paging, checked input and idempotency."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from rest_framework.exceptions import NotAuthenticated
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from portal.api.limits import count_request
from portal.api.scopes import scope_for
from portal.idempotency import once
from portal.identity.rates import Allowance
from portal.identity.tokens import session_actor
from projects.actor import Actor
from projects.crypto import digest
from projects.errors import Invalid, NotFound, quoted, suggest
from projects.scopes import Scope, require_scope

_Item = TypeVar("_Item", bound=Model)


class View(GenericAPIView[Any]):
    actor: Actor
    metadata_class = None  # OPTIONS would want one serializer for each view. The schema describes them.
    ordering = "-id"  # of a list's pages
    streams_body = False  # True where the body is a file, which must not be read into memory
    scope: Scope | None = None  # that a token needs here, in place of what `scope_for` says
    any_scope = False
    _allowance: Allowance | None = None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if not self.streams_body and settings.SESSION_COOKIE_NAME in request.COOKIES:
            request.body  # noqa: B018 - A session's CSRF check would use the body up, and with no limit on its size.
        if request.successful_authenticator is None:
            raise NotAuthenticated
        self.actor = request.auth if isinstance(request.auth, Actor) else session_actor(request)
        route = request.resolver_match.route if request.resolver_match else ""
        self._allowance = count_request(self.actor, route)
        if not self.any_scope:
            require_scope(self.actor, self.scope or scope_for(request.method or "", route))
        super().initial(request, *args, **kwargs)
        length = content_length(request)
        # Reading the body here holds every parser to Django's limit on its size.
        body = b"" if self.streams_body else request.body
        key = request.headers.get("Idempotency-Key")
        if key and request.method == "POST" and self.actor.user and (post := getattr(self, "post", None)):
            fingerprint = f"{request.get_full_path()} {length} {digest(body.hex())}"
            if self.actor.scopes is not None:  # Or it could replay a wider token's reply, which may hold a token.
                fingerprint += f" {sorted(self.actor.scopes)}"
            vars(self)["post"] = partial(self._post_once, post, key, fingerprint)

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        if self._allowance:
            response["RateLimit-Limit"] = self._allowance.per_minute
            response["RateLimit-Remaining"] = self._allowance.left
        return super().finalize_response(request, response, *args, **kwargs)

    def read(self, serializer: type[Serializer[Any]], *, partial: bool = False) -> dict[str, Any]:
        """The request's body, checked. An unknown key is refused, as it is most likely a misspelt one."""
        given = serializer(data=self.request.data, partial=partial)
        writable = [name for name, field in given.fields.items() if not field.read_only]
        for key in self.request.data if isinstance(self.request.data, dict) else ():
            if key not in writable:
                raise Invalid(f"The key {quoted(key)} cannot be set here. {suggest(key, writable)}")
        given.is_valid(raise_exception=True)
        return dict(given.validated_data)

    def apply(self, serializer: type[Serializer[Any]], item: Model) -> list[str]:
        """Set the request's keys on the item, and give their names."""
        given = self.read(serializer, partial=True)
        for field, value in given.items():
            setattr(item, field, value)
        return list(given)

    def one(self, items: QuerySet[_Item], id: int) -> _Item:
        if item := items.filter(pk=id).first():
            return item
        raise NotFound(f"There is no {items.model._meta.verbose_name} {id} that you can see.")

    def read_query(self, serializer: type[Serializer[Any]]) -> dict[str, Any]:
        given = serializer(data={key: value for key, value in self.request.query_params.items() if value})
        given.is_valid(raise_exception=True)
        return dict(given.validated_data)

    def page(self, items: QuerySet[Any], serializer: type[Serializer[Any]]) -> Response:
        shown = serializer(
            self.paginate_queryset(items), many=True, context={"request": self.request, "actor": self.actor}
        )
        return self.get_paginated_response(shown.data)

    def _post_once(
        self, post: Callable[..., Response], key: str, fingerprint: str, *args: Any, **kwargs: Any
    ) -> Response:
        def act() -> list[Any]:
            response = post(*args, **kwargs)
            return [response.status_code, response.data]

        assert self.actor.user is not None
        status, data = once(self.actor.user, key=key, fingerprint=fingerprint, act=act)
        return Response(data, status=status)


def content_length(request: HttpRequest) -> int:
    length = request.META.get("CONTENT_LENGTH") or "0"
    if "Transfer-Encoding" in request.headers or not (length.isdecimal() and len(length) < 19):
        raise Invalid("Send the body with a Content-Length, not in chunks.")
    return int(length)
