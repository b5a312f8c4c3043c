from projects.actor import SYSTEM
from projects.webhooks.models import Destination
from scheduler.scaling.models import Decision, Machine, NodePool, Stage
from scheduler.scaling.services import create_pool
from tests.access.expecting import OPERATE, admin, api, page

TERMS = {"gpus": 0, "cpus": 8, "memory_gib": 32, "hourly_cost": 2, "min_nodes": 0, "max_nodes": 2}
FORM = TERMS | {"mode": "off", "cooldown_s": "2m", "idle_s": "10m", "arrive_within_s": "15m"}
ITS_CLUSTER = {"clusters": "pool_cluster"}
STUCK = {"node-pools": "stuck_pool", "nodes": "stuck_machine"}


def prepare(scene):
    Destination.objects.get_or_create(host="127.0.0.1", port=9, plain_http=True)
    pool, _ = create_pool(actor=SYSTEM, name="burst", url="http://127.0.0.1:9/", **TERMS)
    stuck, _ = create_pool(actor=SYSTEM, name="stuck", **TERMS)
    machine = Machine.objects.create(pool=stuck, name="stuck-1", stage=Stage.RELEASING, hourly_cost=2)
    Decision.objects.create(pool=pool, step="hold", reason="It is at its maximum.")
    scene.values["pool_cluster"] = pool.cluster.name
    scene.values |= {"node-pools": pool.name, "stuck_pool": stuck.name, "stuck_machine": machine.pk}


ROUTES = [
    api("GET node-pools", OPERATE),
    api("POST node-pools", OPERATE, TERMS | {"name": "spot"}),
    api("GET node-pools/<str:name>", OPERATE),
    api("PATCH node-pools/<str:name>", OPERATE, {"max_nodes": 3}),
    api("DELETE node-pools/<str:name>", OPERATE),
    api("POST node-pools/<str:name>/secret", OPERATE),
    api("POST node-pools/<str:name>/retry", OPERATE),
    api("GET node-pools/<str:name>/nodes", OPERATE),
    api("POST node-pools/<str:name>/nodes/<int:id>/gone", OPERATE, using=STUCK),
    api("GET node-pools/<str:name>/decisions", OPERATE),
    page("GET node-pool", OPERATE),
    page("GET add-node-pool", OPERATE, using=ITS_CLUSTER),
    page("POST add-node-pool", OPERATE, FORM | {"name": "spot"}, using=ITS_CLUSTER),
    page("GET change-node-pool", OPERATE),
    page("POST change-node-pool", OPERATE, FORM),
    page("POST replace-node-pool-secret", OPERATE),
    page("POST retry-node-pool", OPERATE),
    page("POST pool-node-gone", OPERATE, using=STUCK),
    page("POST delete-node-pool", OPERATE),
    admin(NodePool),
    admin(Decision),
]
