from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.sign_on.accounts import link, unlink
from portal.sign_on.models import GroupRule, Identity
from portal.sign_on.rules import add_rule, remove_rule
from projects.access import get_project, get_team, require_auditor, require_operator
from projects.errors import NotFound, quoted
from projects.models import User
from projects.scopes import OutOfScope


class GroupRuleSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField(read_only=True)
    group = serializers.CharField(max_length=200)
    role = serializers.CharField(help_text="viewer, member or manager; or operator, finance or auditor.")
    project = serializers.CharField(required=False, allow_null=True)
    team = serializers.CharField(required=False, allow_null=True)


class IdentitySerializer(serializers.ModelSerializer[Identity]):
    user = serializers.CharField(allow_null=True)
    groups = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Identity
        fields = [
            *("id", "issuer", "subject", "user", "name", "email", "email_verified"),
            *("groups", "groups_confirmed_at", "confirmed_at", "lapsed", "problem"),
        ]


class LinkSerializer(serializers.Serializer[Any]):
    subject = serializers.CharField(max_length=255)
    user = serializers.CharField(max_length=150)
    keep_password = serializers.BooleanField(default=False)


class GroupRules(View):
    @extend_schema(summary="List which group has which role", responses=GroupRuleSerializer(many=True))
    def get(self, request: Request) -> Response:
        require_auditor(self.actor)
        return self.page(GroupRule.objects.select_related("project", "team"), GroupRuleSerializer)

    @extend_schema(summary="Give a group a role", request=GroupRuleSerializer, responses={201: GroupRuleSerializer})
    def post(self, request: Request) -> Response:
        require_operator(self.actor)
        given = self.read(GroupRuleSerializer)
        rule = GroupRule(
            group=given["group"],
            role=given["role"],
            project=get_project(self.actor, given["project"]) if given.get("project") else None,
            team=get_team(self.actor, given["team"]) if given.get("team") else None,
        )
        add_rule(actor=self.actor, rule=rule)
        return Response(GroupRuleSerializer(rule).data, status=201)


class OneGroupRule(View):
    @extend_schema(summary="Take a role from a group", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        require_operator(self.actor)
        remove_rule(actor=self.actor, rule=self.one(GroupRule.objects.all(), id))
        return Response(status=204)


class Identities(View):
    @extend_schema(summary="List sign-on identities", responses=IdentitySerializer(many=True))
    def get(self, request: Request) -> Response:
        require_auditor(self.actor)
        return self.page(Identity.objects.select_related("user"), IdentitySerializer)

    @extend_schema(
        summary="Link an identity to an account", request=LinkSerializer, responses={201: IdentitySerializer}
    )
    def post(self, request: Request) -> Response:
        require_operator(self.actor)
        if self.actor.scopes is not None:
            raise OutOfScope("A link lets somebody sign in with no limit, so it takes a token with no scopes.")
        given = self.read(LinkSerializer)
        if (user := User.objects.filter(username=given["user"]).first()) is None:
            raise NotFound(f"There is no user {quoted(given['user'])}.", field="user")
        identity = link(actor=self.actor, user=user, subject=given["subject"], keep_password=given["keep_password"])
        return Response(IdentitySerializer(identity).data, status=201)


class OneIdentity(View):
    @extend_schema(summary="Forget an identity", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        require_operator(self.actor)
        unlink(actor=self.actor, identity=self.one(Identity.objects.all(), id))
        return Response(status=204)
