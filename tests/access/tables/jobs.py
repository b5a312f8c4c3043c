from io import BytesIO

from PIL import Image

from scheduler.jobs.models import Output
from tests.access.expecting import ANY_USER, ANYONE, OWN, READ, READ_JOB, SUBMIT, api, but, page

JOB = {"command": "x", "project": "vision"}
ONLY_ITSELF = "403 403 403 403 403 404 ok"
SERVICE = {"using": {"jobs": "service"}}
CHANGE_SERVICE = "ok ok ok 403 403 404 404"
REVISION = {"command": "y", "scenario": "inference"}
SEE_TEMPLATE = but(READ, job="403")
ORDER = "ok ok ok ok 403 400"


def prepare(scene):
    service = scene.api.owner.submit(scenario="inference")
    scene.api.owner.post(f"/jobs/{service}/service/revisions", {"command": "x", "scenario": "inference"})
    Image.new("RGB", (1, 1)).save(picture := BytesIO(), "PNG")
    scene.host.put_output(scene.world.job, "frame.png", picture.getvalue())
    scene.values |= {"service": service, "templates": scene.world.template, "outputs": "model.pt"}
    scene.values |= {"catalogue": "batch", "revisions": 1, "pictures": Output.objects.get(path="frame.png").pk}


ROUTES = [
    api("GET jobs", ANYONE),
    api("POST jobs", SUBMIT, JOB),
    api("POST jobs/check", SUBMIT, JOB, audited=False),
    api("POST quotes", SUBMIT, JOB, audited=False),
    api("GET quotes/accuracy", ANY_USER),
    api("GET jobs/<int:id>", READ_JOB),
    api("POST jobs/<int:id>/cancel", OWN),
    api("POST jobs/<int:id>/progress", ONLY_ITSELF, {"done": 1}, audited=False),
    api("POST jobs/<int:id>/checkpoint", ONLY_ITSELF, audited=False),
    api("GET jobs/<int:id>/events", READ_JOB),
    api("GET jobs/<int:id>/logs", READ_JOB),
    api("GET jobs/<int:id>/logs/download", READ_JOB),
    api("GET jobs/<int:id>/outputs", READ_JOB),
    api("GET jobs/<int:id>/outputs/<path:path>", READ_JOB),
    api("GET jobs/<int:id>/telemetry", READ_JOB),
    api("GET jobs/<int:id>/tasks", READ_JOB),
    api("POST jobs/<int:id>/retry", "409 409 409 409 403 404 403"),
    api("GET jobs/<int:id>/service", READ, **SERVICE),
    api("PATCH jobs/<int:id>/service", CHANGE_SERVICE, {"replicas": 2}, **SERVICE),
    api("POST jobs/<int:id>/service/revisions", CHANGE_SERVICE, REVISION, **SERVICE),
    api("POST jobs/<int:id>/service/revisions/check", CHANGE_SERVICE, REVISION, audited=False, **SERVICE),
    api("POST jobs/<int:id>/service/rollback", CHANGE_SERVICE, {"revision": 1}, **SERVICE),
    api("GET jobs/<int:id>/endpoints", READ_JOB),
    api("POST jobs/<int:id>/keep", "409 409 409 403 403 404 403"),
    api("POST jobs/<int:id>/reopen", "400 400 400 400 400 404 400"),
    api("POST jobs/<int:id>/extend", "409 409 409 403 403 404 403", {"by": "1h"}),
    api("POST jobs/<int:id>/again", SUBMIT),
    api("POST uploads", "400 400 400 400 403 404 404", b"no archive", query="project=vision"),
    api("GET scenarios", ANY_USER),
    api("GET templates", ANY_USER),
    api("POST templates", SUBMIT, {"name": "new", "job": {"command": "x"}, "project": "vision"}),
    api("GET templates/<int:id>", SEE_TEMPLATE),
    api("PATCH templates/<int:id>", OWN, {"name": "other"}),
    api("DELETE templates/<int:id>", OWN),
    api("POST templates/<int:id>/run", SUBMIT),
    page("GET overview", ANY_USER),
    page("GET catalogue", ANY_USER),
    page("GET order", ANY_USER),
    page("POST order", ORDER, {"project": "vision", "action": "launch"}),
    page("GET submit", ANY_USER),
    page("POST submit", ORDER, {"project": "vision", "command": "true"}),
    page("POST share-template", OWN),
    page("POST delete-template", OWN),
    page("GET jobs", ANY_USER),
    page("GET job", READ),
    page("GET outputs", READ),
    page("GET attempts", READ),
    page("GET tasks", READ),
    page("GET picture", READ),
    page("POST retry", SUBMIT, audited=False),
    page("POST cancel", OWN),
    page("GET shell", OWN),
    page("GET quote-accuracy", ANY_USER),
    page("GET scale-service", OWN, **SERVICE),
    page("POST scale-service", OWN, {"replicas": "2", "target_load": "1", "max_unavailable": "0"}, **SERVICE),
    page("GET update-service", OWN, **SERVICE),
    page("POST update-service", OWN, {"job_file": "command: z\nscenario: inference"}, **SERVICE),
    page("POST roll-back-service", OWN, **SERVICE),
]
