from scheduler.models import EgressPolicy, Isolation
from tests.access.expecting import AGENTS, AUDIT, MANAGE, OPERATE, READ, admin, api, page, route


def prepare(scene):
    EgressPolicy.objects.create(project=scene.cast.speech)
    scene.values["members"] = scene.host.member_of(scene.world.job)


ROUTES = [
    api("GET projects/<str:slug>/egress", READ),
    api("PUT projects/<str:slug>/egress", MANAGE, {"mode": "open"}),
    api("GET isolation", AUDIT),
    api("PATCH isolation", OPERATE, {"closed": ["10.0.0.0/8"]}),
    page("GET project-network", READ),
    page("POST project-network", MANAGE, {"mode": "open"}),
    page("GET isolation", AUDIT),
    page("POST isolation", OPERATE, {"floor_mode": "open", "opened": "localhost:3128"}),
    route("POST agent/v1/members/<int:member_id>/key", AGENTS, audited=False),
    admin(EgressPolicy),
    admin(Isolation),
]
