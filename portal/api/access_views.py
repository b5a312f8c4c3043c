"""Members of projects and teams, platform roles, and the access review."""

from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.downloads import FILES, as_file, audited_export
from projects.access import get_project, get_team, require_manager
from projects.models import AccessReview, Membership, Project, Team, User
from projects.queries import memberships_of
from projects.review.people import COLUMNS, Person, Scope, accounts, get_scope, people, rows_of
from projects.review.services import finish_review, visible_reviews
from projects.services.accounts import revoke_token
from projects.services.members import add_member, get_user, remove_member, set_active
from projects.services.platform_roles import grant_platform_role, remove_platform_role

_GROUP = "The sign-on group that gives it, or empty if it was given by hand."


class MembershipSerializer(serializers.ModelSerializer[Membership]):
    username = serializers.CharField(source="user.username", read_only=True)
    team = serializers.CharField(
        read_only=True, allow_null=True, help_text="The team that the role comes from, if any."
    )
    group = serializers.CharField(read_only=True, help_text=_GROUP)

    class Meta:
        model = Membership
        fields = ["username", "role", "team", "group"]


class ScopeQuery(serializers.Serializer[Any]):
    project = serializers.CharField(required=False)
    team = serializers.CharField(required=False)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "project" in attrs and "team" in attrs:
            raise serializers.ValidationError("Name either a project or a team.")
        return attrs


class AccessQuery(ScopeQuery):
    text = serializers.CharField(default="", max_length=200, help_text="Part of a username, name or e-mail address.")
    flagged = serializers.BooleanField(
        default=False, help_text="Only stale or deactivated accounts, and unused tokens'."
    )


class AccessExportQuery(AccessQuery):
    format = serializers.ChoiceField(["csv", "json"], default="csv")


class HeldRoleSerializer(serializers.Serializer[Any]):
    role = serializers.CharField()
    project = serializers.CharField(allow_null=True)
    team = serializers.CharField(allow_null=True)
    group = serializers.CharField(help_text=_GROUP)


class ReviewedTokenSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    hint = serializers.CharField()
    scopes = serializers.ListField(child=serializers.CharField(), allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)
    expires_at = serializers.DateTimeField(allow_null=True)
    flags = serializers.ListField(child=serializers.CharField(), help_text="unused, never_expires")


class PersonSerializer(serializers.Serializer[Any]):
    username = serializers.CharField()
    email = serializers.CharField()
    service = serializers.BooleanField()
    active = serializers.BooleanField()
    last_active_at = serializers.DateTimeField(allow_null=True)
    flags = serializers.ListField(child=serializers.CharField(), help_text="stale, deactivated")
    roles = HeldRoleSerializer(many=True)
    tokens = ReviewedTokenSerializer(many=True)


class NewReviewSerializer(ScopeQuery):
    note = serializers.CharField(default="", allow_blank=True, max_length=1000)


class ReviewSerializer(serializers.ModelSerializer[AccessReview]):
    project = serializers.CharField(allow_null=True)
    team = serializers.CharField(allow_null=True)

    class Meta:
        model = AccessReview
        fields = read_only_fields = ["id", "project", "team", "reviewer", "at", "note"]


class UserStandingSerializer(serializers.Serializer[Any]):
    username = serializers.CharField(read_only=True)
    active = serializers.BooleanField(source="is_active")
    roles = serializers.ListField(source="platform_roles", child=serializers.CharField(), read_only=True)


class _OfScope(View):
    ordering = "id"

    def scope_of(self, slug: str) -> Project | Team:
        return get_team(self.actor, slug) if self.kwargs.get("of_team") else get_project(self.actor, slug)


class Members(_OfScope):
    @extend_schema(summary="List the members", responses=MembershipSerializer(many=True))
    def get(self, request: Request, slug: str, **_: Any) -> Response:
        return self.page(memberships_of(self.scope_of(slug)), MembershipSerializer)


class OneMember(_OfScope):
    @extend_schema(summary="Give a user a role", request=MembershipSerializer, responses=MembershipSerializer)
    def put(self, request: Request, slug: str, username: str, **_: Any) -> Response:
        require_manager(self.actor, scope := self.scope_of(slug))
        membership = add_member(actor=self.actor, scope=scope, username=username, **self.read(MembershipSerializer))
        return Response(MembershipSerializer(membership).data)

    @extend_schema(summary="Take a user's role away", responses={204: None})
    def delete(self, request: Request, slug: str, username: str, **_: Any) -> Response:
        remove_member(actor=self.actor, scope=self.scope_of(slug), username=username)
        return Response(status=204)


class OneUser(View):
    @extend_schema(
        summary="Deactivate a user, or undo that", request=UserStandingSerializer, responses=UserStandingSerializer
    )
    def patch(self, request: Request, username: str) -> Response:
        user = get_user(self.actor, username)
        set_active(actor=self.actor, user=user, active=self.read(UserStandingSerializer)["is_active"])
        return Response(UserStandingSerializer(user).data)


class PlatformRoleOfUser(View):
    @extend_schema(summary="Make a user operator, finance or auditor", request=None, responses=UserStandingSerializer)
    def put(self, request: Request, username: str, role: str) -> Response:
        grant_platform_role(actor=self.actor, user=(user := get_user(self.actor, username)), role=role)
        return Response(UserStandingSerializer(user).data)

    @extend_schema(summary="Take a platform role away", responses={204: None})
    def delete(self, request: Request, username: str, role: str) -> Response:
        remove_platform_role(actor=self.actor, user=get_user(self.actor, username), role=role)
        return Response(status=204)


class TokenOfUser(View):
    @extend_schema(summary="Revoke another user's token", responses={204: None})
    def delete(self, request: Request, username: str, id: int) -> Response:
        revoke_token(actor=self.actor, token=self.one(get_user(self.actor, username).tokens.all(), id))
        return Response(status=204)


class _Reviewing(View):
    def chosen(self, query: dict[str, Any]) -> Scope:
        return get_scope(self.actor, query.get("project"), query.get("team"))

    def accounts(self, query: dict[str, Any]) -> QuerySet[User]:
        return accounts(self.actor, self.chosen(query), text=query["text"], flagged=query["flagged"])


class Access(_Reviewing):
    ordering = "username"

    @extend_schema(summary="List who can do what", parameters=[AccessQuery], responses=PersonSerializer(many=True))
    def get(self, request: Request) -> Response:
        users = self.paginate_queryset(self.accounts(self.read_query(AccessQuery))) or ()
        return self.get_paginated_response([_shown(person) for person in people(self.actor, users)])


class AccessDownload(_Reviewing):
    @extend_schema(summary="Export who can do what", parameters=[AccessExportQuery], responses=FILES)
    def get(self, request: Request) -> StreamingHttpResponse:
        query = self.read_query(AccessExportQuery)
        rows = rows_of(people(self.actor, self.accounts(query).iterator(chunk_size=500)))
        file = as_file("access", query["format"], COLUMNS, rows)
        return audited_export(request, self.actor, "access.exported", file, self.chosen(query), query)


class Reviews(_Reviewing):
    @extend_schema(summary="List finished reviews", parameters=[ScopeQuery], responses=ReviewSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(visible_reviews(self.actor, self.chosen(self.read_query(ScopeQuery))), ReviewSerializer)

    @extend_schema(summary="Mark a review as done", request=NewReviewSerializer, responses={201: ReviewSerializer})
    def post(self, request: Request) -> Response:
        given = self.read(NewReviewSerializer)
        review = finish_review(actor=self.actor, scope=self.chosen(given), note=given["note"])
        return Response(ReviewSerializer(review).data, status=201)


def _shown(person: Person) -> Any:
    user = person.user
    account = {"username": user.username, "email": user.email, "service": bool(user.service_of_id)}
    facts = {"active": user.is_active, "last_active_at": person.last_active_at, "flags": person.flags}
    tokens = [vars(token) | {"flags": flags} for token, flags in person.tokens]
    return PersonSerializer(account | facts | {"roles": person.roles, "tokens": tokens}).data


routes = [
    path("projects/<str:slug>/members", Members.as_view()),
    path("projects/<str:slug>/members/<str:username>", OneMember.as_view()),
    path("teams/<str:slug>/members", Members.as_view(), {"of_team": True}),
    path("teams/<str:slug>/members/<str:username>", OneMember.as_view(), {"of_team": True}),
    path("users/<str:username>", OneUser.as_view()),
    path("users/<str:username>/roles/<str:role>", PlatformRoleOfUser.as_view()),
    path("users/<str:username>/tokens/<int:id>", TokenOfUser.as_view()),
    path("access", Access.as_view()),
    path("access/download", AccessDownload.as_view(), name="access-download"),
    path("access/reviews", Reviews.as_view()),
]
