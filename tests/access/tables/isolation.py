from scheduler.models import EgressPolicy, Isolation
from tests.access.expecting import AUDIT, MANAGE, OPERATE, READ, admin, api, page


def prepare(scene):
    EgressPolicy.objects.create(project=scene.cast.speech)


ROUTES = [
    api("GET projects/<str:slug>/egress", READ),
    api("PUT projects/<str:slug>/egress", MANAGE, {"mode": "open"}),
    api("GET isolation", AUDIT),
    api("PATCH isolation", OPERATE, {"closed": ["10.0.0.0/8"]}),
    page("GET project-network", READ),
    page("POST project-network", MANAGE, {"mode": "open"}),
    page("GET isolation", AUDIT),
    page("POST isolation", OPERATE, {"floor_mode": "open"}),
    admin(EgressPolicy),
    admin(Isolation),
]
