"""The demo's second cluster: dearer, and for the jobs that have waited at home."""

from decimal import Decimal

from billing.models import Meter
from billing.services import add_rate
from portal.demo.fleet import CLOUD
from projects.actor import SYSTEM
from scheduler.clusters.services import save_cluster
from scheduler.inventory.models import Cluster
from scheduler.inventory.services import default_cluster


def open_cloud() -> Cluster:
    if known := Cluster.objects.filter(name=CLOUD).first():
        return known
    home = {"description": "Our own servers", "move_waiting_at": 50, "move_waiting_after_s": 300}
    save_cluster(actor=SYSTEM, cluster=default_cluster(), storages=None, **home)
    add_rate(actor=SYSTEM, meter=Meter.GPU, gpu_model="H100", cluster=CLOUD, per_hour=Decimal("3.40"))
    return save_cluster(
        actor=SYSTEM, cluster=Cluster(), name=CLOUD, description="Rented by the hour", overflow=True, migrate_to_save=20
    )
