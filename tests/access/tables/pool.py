from datetime import UTC, datetime, timedelta

from tests.access.expecting import ANY_MANAGER, ANY_USER, ANYONE, MANAGE, OPERATE, READ, api, page

UNTIL = {"ends_at": (datetime.now(UTC) + timedelta(days=2)).isoformat()}
GRANT = "ok 403 403 403 403 404 404"


def prepare(scene):
    operator, world = scene.api.operator, scene.world
    scene.add_host("spare", mig_cards=[{"uuid": f"GPU-{name}", "index": 0, "model": "A100"} for name in "ab"])
    scene.values |= {
        "recuts": operator.create("/recuts", node="spare", card="GPU-a", layout="whole")["id"],
        "rolling-drains": operator.create("/rolling-drains", nodes=["spare"])["id"],
        "queues": operator.create("/queues", name="unused")["name"],
        "quotas": operator.create("/quotas", project="vision", ceiling=8)["id"],
        "reservations": world.reservation,
        "maintenance": world.maintenance,
        "gpus": "GPU-gpu-1-6",
    }


ROUTES = [
    api("GET nodes", ANY_USER),
    api("GET nodes/<str:name>", ANY_USER),
    api("PATCH nodes/<str:name>", OPERATE, {"rack": "r1"}),
    api("POST nodes/<str:name>/cordon", OPERATE),
    api("POST nodes/<str:name>/drain", OPERATE),
    api("POST nodes/<str:name>/return", OPERATE),
    api("POST nodes/<str:name>/gpus/<path:uuid>/cordon", OPERATE),
    api("POST nodes/<str:name>/gpus/<path:uuid>/return", OPERATE),
    api("GET versions", OPERATE),
    api("GET recuts", OPERATE),
    api("POST recuts", OPERATE, {"node": "spare", "card": "GPU-b", "layout": "whole"}),
    api("GET recuts/<int:id>", OPERATE),
    api("DELETE recuts/<int:id>", OPERATE),
    api("GET rolling-drains", OPERATE),
    api("POST rolling-drains", OPERATE, {"nodes": ["gpu-1"]}),
    api("GET rolling-drains/<int:id>", OPERATE),
    api("DELETE rolling-drains/<int:id>", OPERATE),
    api("POST enrolment-tokens", OPERATE),
    api("GET queues", ANY_USER),
    api("POST queues", OPERATE, {"name": "urgent"}),
    api("PATCH queues/<str:name>", OPERATE, {"priority": 3}),
    api("DELETE queues/<str:name>", OPERATE),
    api("GET policy", ANY_USER),
    api("PATCH policy", OPERATE, {"share_gpus": False}),
    api("GET quotas", READ, query="project=vision"),
    api("POST quotas", OPERATE, {"project": "vision", "ceiling": 4}),
    api("PATCH quotas/<int:id>", GRANT, {"ceiling": 5}),
    api("DELETE quotas/<int:id>", GRANT),
    api("GET shares", ANYONE),
    api("PUT shares", MANAGE, {"project": "vision", "user": "owner", "weight": 2}),
    api("GET reservations", READ, query="project=vision"),
    api("POST reservations", MANAGE, {"project": "vision", "resources": {"gpus": 1}, "duration": "1h"}),
    api("GET reservations/<int:id>", READ),
    api("DELETE reservations/<int:id>", MANAGE),
    api("GET maintenance", ANY_USER),
    api("POST maintenance", OPERATE, {"nodes": ["spare"], "duration": "1h"}),
    api("DELETE maintenance/<int:id>", OPERATE),
    page("GET nodes", ANY_USER),
    page("GET add-host", OPERATE),
    page("POST add-host", OPERATE),
    page("POST drain-node", OPERATE),
    page("POST return-node", OPERATE),
    page("GET queue", ANY_USER),
    page("GET quotas", ANY_USER),
    page("POST quotas", ANY_MANAGER, {"owner": "project:vision", "user": "owner", "weight": 2}),
    page("GET reservations", ANY_USER),
    page("GET book", ANY_MANAGER),
    page("POST book", ANY_MANAGER, {"project": "vision", **UNTIL}),
    page("POST cancel-reservation", MANAGE),
    page("GET plan-maintenance", OPERATE),
    page("POST plan-maintenance", OPERATE, {"nodes": "gpu-1", **UNTIL}),
    page("POST cancel-maintenance", OPERATE),
]
