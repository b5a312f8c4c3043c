from projects.actor import SYSTEM
from projects.data_sets import publish_data_set
from projects.models import DataSet, Storage
from tests.access.expecting import ANY_USER, MANAGE, OPERATE, READ, SUBMIT, admin, alike, api, but, page, route

VOLUME, DATA_SET = "projects/<str:slug>/volumes/<str:name>", "datasets/<str:name>"
# No host serves files here, so whoever may gets as far as hearing that. tests/volumes has them succeed.
USE_FILES = "409 409 409 409 403 404 404"
SEE_DATA_SET = "ok ok ok ok 404 404 403"
READ_DATA_SET = "409 409 409 409 404 404 403"
FILL_DATA_SET = "409 403 403 403 404 404 403"
CHANGE_DATA_SET = "ok 403 403 403 404 404 403"
A_FILE = {"query": "path=a"}


def prepare(scene):
    vision, storage = scene.cast.vision, Storage.objects.order_by("id").first()
    publish_data_set(actor=SYSTEM, data_set=DataSet(name="corpus", storage=storage), projects=[vision])
    scene.values |= {"datasets": "corpus"}


ROUTES = [
    api(f"GET {VOLUME}", READ),
    api(f"PATCH {VOLUME}", MANAGE, {"quota": "1GB"}),
    api(f"DELETE {VOLUME}", MANAGE),
    api(f"GET {VOLUME}/files", USE_FILES),
    api(f"GET {VOLUME}/download", USE_FILES, **A_FILE),
    api(f"DELETE {VOLUME}/files", USE_FILES, **A_FILE),
    api(f"PUT {VOLUME}/upload", USE_FILES, **A_FILE),
    api(f"PUT {VOLUME}/folders", USE_FILES, {"path": "a"}),
    api("GET datasets", ANY_USER),
    api("POST datasets", OPERATE, {"name": "another"}),
    api(f"GET {DATA_SET}", SEE_DATA_SET),
    api(f"PATCH {DATA_SET}", CHANGE_DATA_SET, {"everyone": True}),
    api(f"DELETE {DATA_SET}", CHANGE_DATA_SET),
    api(f"GET {DATA_SET}/files", READ_DATA_SET),
    api(f"GET {DATA_SET}/download", READ_DATA_SET, **A_FILE),
    api(f"DELETE {DATA_SET}/files", FILL_DATA_SET, **A_FILE),
    api(f"PUT {DATA_SET}/upload", FILL_DATA_SET, **A_FILE),
    api(f"PUT {DATA_SET}/folders", FILL_DATA_SET, {"path": "a"}),
    route(
        "POST agent/v1/members/<int:member_id>/volumes/<slug:name>/key",
        but(alike("401"), agent="404"),
        using={"members": "jobs"},
    ),
    page("GET volume", READ),
    page("POST volume", MANAGE, {"quota_mib": "1GB"}),
    page("POST delete-volume", MANAGE),
    page("POST volume-files", SUBMIT, {"name": "a"}, audited=False),
    page("GET data-sets", ANY_USER),
    page("GET data-set", SEE_DATA_SET),
    page("POST data-set-files", CHANGE_DATA_SET, {"name": "a"}, audited=False),
    admin(DataSet),
]
