from django.utils import timezone

from projects.actor import SYSTEM
from scheduler.idle.services import set_policy
from scheduler.models import Alert, IdlePolicy, Job, Queue, Task
from tests.access.expecting import ANY_USER, ANYONE, MANAGE, OPERATE, OWN, READ, READ_JOB, SUBMIT, admin, api, but, page

SEE_ALERT = but(READ, job="403")
ANSWER = but(MANAGE, job="403")
OPERATORS_SEE = "ok 404 404 404 404 404 403"
STOPPED, OF_THE_POOL, OF_MONEY = {"jobs": "stopped_idle"}, {"alerts": "pool_alert"}, {"alerts": "budget_alert"}
DURATIONS = dict.fromkeys(["flag_after_s", "warn_after_s", "stop_after_s", "startup_s", "extension_s"], "5m")
RULE = {"kind": "node_lost", "node_lost-for_s": "0", "node_lost-clear_s": "1m"}


def prepare(scene):
    def alert(kind, project=None):
        now = timezone.now()
        return Alert.objects.create(kind=kind, subject="x", project=project, began_at=now, fired_at=now).pk

    set_policy(actor=SYSTEM, queue=Queue.objects.get())
    stopped = scene.api.owner.submit(gpus=1)
    Job.objects.filter(pk=stopped).update(state="failed", reason="gpus_idle", ended_at=timezone.now())
    Task.objects.filter(job=stopped).update(state="failed", reason="gpus_idle")
    vision = scene.cast.vision
    scene.values |= {"alerts": alert("idle_rising", vision), "budget_alert": alert("budget_burn", vision)}
    scene.values |= {"pool_alert": alert("node_lost"), "alert-rules": "gpu_hot"}
    scene.values |= {"stopped_idle": stopped, "policies": "normal", "queues": "normal"}


ROUTES = [
    api("GET jobs/<int:id>/telemetry/history", READ_JOB),
    api("GET jobs/<int:id>/telemetry/summary", READ_JOB),
    api("GET nodes/<str:name>/history", ANY_USER),
    api("GET idle", ANYONE),
    api("GET idle/savings", ANY_USER),
    api("GET idle/policies", ANY_USER),
    api("PUT queues/<str:name>/idle-policy", OPERATE, {"action": "warn"}),
    api("DELETE queues/<str:name>/idle-policy", OPERATE),
    api("POST jobs/<int:id>/idle/keep", OWN, {}),
    api("POST jobs/<int:id>/resume", but(SUBMIT, job="404"), using=STOPPED),
    api("GET alerts", ANY_USER),
    api("GET alerts/<int:id>", SEE_ALERT),
    api("GET alerts/<int:id>", OPERATORS_SEE, using=OF_THE_POOL),
    api("POST alerts/<int:id>/acknowledge", ANSWER),
    api("POST alerts/<int:id>/acknowledge", but(ANSWER, finance="ok"), using=OF_MONEY),
    api("POST alerts/<int:id>/silence", ANSWER, {"for_s": "1h"}),
    api("GET alert-rules", ANY_USER),
    api("PATCH alert-rules/<str:kind>", OPERATE, {"threshold": 90}),
    page("GET alerts", ANY_USER),
    page("GET alert-history", ANY_USER),
    page("GET alert-rules", ANY_USER),
    page("POST alert-rules", OPERATE, RULE),
    page("GET control-plane", OPERATE),
    page("GET alert", READ),
    page("POST answer-alert", MANAGE),
    page("GET idle", ANY_USER),
    page("GET idle-policy", OPERATE),
    page("POST idle-policy", OPERATE, {"action": "warn", "max_extensions": 1} | DURATIONS),
    page("POST keep-idle", OWN),
    page("POST resume-job", SUBMIT, using=STOPPED),
    admin(IdlePolicy),
]
