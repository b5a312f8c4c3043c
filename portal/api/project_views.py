from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from projects.access import allowed_projects, get_project, managed_teams, visible_teams
from projects.errors import NotFound, quoted, suggest
from projects.models import Project, Secret, Team
from projects.services.projects import change_project, create_project
from projects.services.records import save_setting
from projects.services.secrets import delete_secret, set_secret


class ProjectChangeSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(required=False, allow_blank=True)
    default_image = serializers.CharField(required=False, allow_blank=True)
    host_network = serializers.BooleanField(required=False, help_text="Only an operator changes this.")


class ProjectSerializer(ProjectChangeSerializer):
    slug = serializers.CharField()
    team = serializers.CharField(required=False, allow_null=True)
    host_network = serializers.BooleanField(read_only=True)


class TeamSerializer(serializers.Serializer[Any]):
    slug = serializers.CharField()
    name = serializers.CharField(required=False, allow_blank=True)


class SecretSerializer(serializers.ModelSerializer[Secret]):
    value = serializers.CharField(write_only=True, trim_whitespace=False)

    class Meta:
        model = Secret
        fields = ["name", "value", "updated_at"]
        read_only_fields = ["name"]


class Teams(View):
    ordering = "slug"

    @extend_schema(summary="List teams", responses=TeamSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(visible_teams(self.actor), TeamSerializer)

    @extend_schema(summary="Create a team", request=TeamSerializer, responses={201: TeamSerializer})
    def post(self, request: Request) -> Response:
        team = Team(**self.read(TeamSerializer))
        save_setting(actor=self.actor, item=team)
        return Response(TeamSerializer(team).data, status=201)


class Projects(View):
    ordering = "slug"

    @extend_schema(summary="List projects", responses=ProjectSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(allowed_projects(self.actor).select_related("team"), ProjectSerializer)

    @extend_schema(summary="Create a project", request=ProjectSerializer, responses={201: ProjectSerializer})
    def post(self, request: Request) -> Response:
        given = self.read(ProjectSerializer)
        team = self._team(slug) if (slug := given.pop("team", None)) else None
        return Response(ProjectSerializer(create_project(actor=self.actor, team=team, **given)).data, status=201)

    def _team(self, slug: str) -> Team:
        teams = {team.slug: team for team in managed_teams(self.actor)}
        if slug not in teams:
            raise NotFound(f"You manage no team {quoted(slug)}. {suggest(slug, teams)}", field="team")
        return teams[slug]


class _ProjectView(View):
    project: Project

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        self.project = get_project(self.actor, kwargs["slug"])


class OneProject(_ProjectView):
    @extend_schema(summary="Show a project", responses=ProjectSerializer)
    def get(self, request: Request, slug: str) -> Response:
        return Response(ProjectSerializer(self.project).data)

    @extend_schema(summary="Change a project", request=ProjectChangeSerializer, responses=ProjectSerializer)
    def patch(self, request: Request, slug: str) -> Response:
        changed = change_project(actor=self.actor, project=self.project, **self.read(ProjectChangeSerializer))
        return Response(ProjectSerializer(changed).data)


class Secrets(_ProjectView):
    ordering = "name"

    @extend_schema(summary="List a project's secrets, by name", responses=SecretSerializer(many=True))
    def get(self, request: Request, slug: str) -> Response:
        return self.page(self.project.secrets.all(), SecretSerializer)


class OneSecret(_ProjectView):
    @extend_schema(summary="Set a secret", request=SecretSerializer, responses=SecretSerializer)
    def put(self, request: Request, slug: str, name: str) -> Response:
        secret = set_secret(actor=self.actor, project=self.project, name=name, **self.read(SecretSerializer))
        return Response(SecretSerializer(secret).data)

    @extend_schema(summary="Delete a secret", responses={204: None})
    def delete(self, request: Request, slug: str, name: str) -> Response:
        delete_secret(actor=self.actor, project=self.project, name=name)
        return Response(status=204)
