from scheduler.inventory.models import Device
from tests.access.expecting import ANY_USER, OPERATE, page


def prepare(scene):
    scene.values["device_id"] = Device.objects.get(uuid="GPU-gpu-1-5").pk


ROUTES = [
    page("GET cluster", ANY_USER),
    page("GET node", ANY_USER),
    page("GET node", ANY_USER, query="glance"),
    page("POST cordon-node", OPERATE),
    page("POST degrade-node", OPERATE, {"degraded": ""}),
    page("POST withdraw-gpu", OPERATE),
    page("POST return-gpu", OPERATE),
]
