"""Tokens: one's own, those of a project's service accounts, and the one that `gpuyard login` fetches."""

from typing import Any

from django.urls import reverse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal.api.base import View
from portal.identity import terminal_logins
from portal.identity.tokens import address_of
from projects.access import get_managed_project, get_project, require_user
from projects.errors import NotFound, quoted
from projects.models import ApiToken, Role, User, slug_rule
from projects.queries import own_tokens, service_accounts_of
from projects.scopes import Scope, require_scope
from projects.services.accounts import create_service_account, create_token, retire_service_account, revoke_token


def _scopes_field(**options: Any) -> serializers.ListField:
    return serializers.ListField(
        child=serializers.ChoiceField(Scope.values),
        required=False,
        allow_null=True,
        max_length=20,
        help_text="What the token may be used for. Null is all that its account may do.",
        **options,
    )


class TokenSerializer(serializers.ModelSerializer[ApiToken]):
    scopes = _scopes_field()

    class Meta:
        model = ApiToken
        fields = ["id", "name", "hint", "scopes", "created_at", "expires_at", "last_used_at", "last_used_from"]


class NewTokenSerializer(TokenSerializer):
    token = serializers.CharField(read_only=True, help_text="Shown only this once.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "token"]


class ServiceAccountSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(max_length=40, validators=[slug_rule])
    role = serializers.ChoiceField(Role.choices)
    scopes = _scopes_field()
    expires_at = serializers.DateTimeField(required=False, allow_null=True, help_text="Of its first token.")
    username = serializers.CharField(read_only=True)
    token = serializers.CharField(read_only=True, help_text="Shown only this once.")


class ListedAccountSerializer(serializers.Serializer[User]):
    name = serializers.SerializerMethodField()
    username = serializers.CharField()
    role = serializers.SerializerMethodField()
    active = serializers.BooleanField(source="is_active")
    tokens = TokenSerializer(many=True)

    def get_name(self, account: User) -> str:
        return account.username.partition("@")[0]

    def get_role(self, account: User) -> str | None:
        return next((membership.role for membership in account.memberships.all()), None)


class LoginSerializer(serializers.Serializer[Any]):
    machine = serializers.CharField(max_length=64, write_only=True, help_text="Shown to whoever confirms the code.")
    scopes = _scopes_field(write_only=True)
    days = serializers.IntegerField(min_value=1, max_value=365, default=90, write_only=True)
    code = serializers.CharField(read_only=True)
    path = serializers.CharField(read_only=True, help_text="The page that confirms the code.")
    secret = serializers.CharField(read_only=True, help_text="Collects the token.")
    interval_s = serializers.IntegerField(read_only=True)
    expires_at = serializers.DateTimeField(read_only=True)


class CollectSerializer(serializers.Serializer[Any]):
    secret = serializers.CharField(max_length=100, write_only=True)
    token = serializers.CharField(read_only=True, allow_null=True, help_text="Null until the code is confirmed.")


def _shown_once(token: ApiToken, value: str) -> Response:
    return Response({**TokenSerializer(token).data, "token": value}, status=201)


class Tokens(View):
    @extend_schema(summary="List the caller's tokens", responses=TokenSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(own_tokens(self.actor), TokenSerializer)

    @extend_schema(summary="Create a token", request=TokenSerializer, responses={201: NewTokenSerializer})
    def post(self, request: Request) -> Response:
        return _shown_once(*create_token(actor=self.actor, user=require_user(self.actor), **self.read(TokenSerializer)))


class OneToken(View):
    any_scope = True  # Any token may revoke itself.

    @extend_schema(summary="Revoke a token", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        if id != self.actor.token_id:
            require_scope(self.actor, Scope.MANAGE)
        token = own_tokens(self.actor).filter(pk=id).first()
        if token is None:
            raise NotFound(f"You have no token {id}.")
        revoke_token(actor=self.actor, token=token)
        return Response(status=204)


class _AccountsView(View):
    def account(self, slug: str, name: str) -> User:
        project = get_managed_project(self.actor, slug)
        names = [name, f"{name}@{project.slug}.service"]
        if "\0" not in name and (account := project.service_accounts.filter(username__in=names).first()):
            return account
        raise NotFound(f"{project} has no service account {quoted(name)}.")


class ServiceAccounts(_AccountsView):
    ordering = "username"

    @extend_schema(summary="List service accounts and their tokens", responses=ListedAccountSerializer(many=True))
    def get(self, request: Request, slug: str) -> Response:
        return self.page(service_accounts_of(get_managed_project(self.actor, slug)), ListedAccountSerializer)

    @extend_schema(
        summary="Create a service account", request=ServiceAccountSerializer, responses={201: ServiceAccountSerializer}
    )
    def post(self, request: Request, slug: str) -> Response:
        project, given = get_project(self.actor, slug), self.read(ServiceAccountSerializer)
        account, value = create_service_account(actor=self.actor, project=project, **given)
        token = account.tokens.get()
        made = {"username": account.username, "token": value, "scopes": token.scopes, "expires_at": token.expires_at}
        return Response(ServiceAccountSerializer(given | made).data, status=201)


class OneServiceAccount(_AccountsView):
    @extend_schema(summary="Retire a service account, and revoke its tokens", responses={204: None})
    def delete(self, request: Request, slug: str, name: str) -> Response:
        retire_service_account(actor=self.actor, account=self.account(slug, name))
        return Response(status=204)


class ServiceTokens(_AccountsView):
    @extend_schema(
        summary="Create a service account's token", request=TokenSerializer, responses={201: NewTokenSerializer}
    )
    def post(self, request: Request, slug: str, name: str) -> Response:
        return _shown_once(*create_token(actor=self.actor, user=self.account(slug, name), **self.read(TokenSerializer)))


class OneServiceToken(_AccountsView):
    @extend_schema(summary="Revoke a service account's token", responses={204: None})
    def delete(self, request: Request, slug: str, name: str, id: int) -> Response:
        revoke_token(actor=self.actor, token=self.one(self.account(slug, name).tokens.filter(revoked_at=None), id))
        return Response(status=204)


class _OpenView(APIView):
    """For a terminal that has no token yet."""

    authentication_classes = ()
    metadata_class = None

    def read(self, serializer: type[serializers.Serializer[Any]]) -> dict[str, Any]:
        self.request.body  # noqa: B018 - Reading it holds the parser to Django's limit on its size.
        given = serializer(data=self.request.data)
        given.is_valid(raise_exception=True)
        return dict(given.validated_data)


class Logins(_OpenView):
    @extend_schema(
        summary="Start a login through the browser", request=LoginSerializer, responses={201: LoginSerializer}
    )
    def post(self, request: Request) -> Response:
        login, secret = terminal_logins.start_login(address=address_of(request), **self.read(LoginSerializer))
        started = {"code": login.shown_code, "path": reverse("terminal-login"), "secret": secret}
        times = {"interval_s": terminal_logins.ASK_EVERY_S, "expires_at": login.expires_at}
        return Response(LoginSerializer(started | times).data, status=201)


class LoginToken(_OpenView):
    @extend_schema(summary="Collect a confirmed login's token", request=CollectSerializer, responses=CollectSerializer)
    def post(self, request: Request) -> Response:
        made = terminal_logins.collect_token(self.read(CollectSerializer)["secret"], address_of(request))
        return Response({"token": made[1] if made else None})
