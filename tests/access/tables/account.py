from tests.access.expecting import ANY_MANAGER, ANY_USER, ANYONE, MANAGE, MANAGERS_SEE, PUBLIC, alike, api, page
from tests.support.receivers import HOOK_URL

ONLY_THE_OWNER = "404 404 ok 404 404 404 404"
NEW_PASSWORD = {"old_password": "owner-password", **dict.fromkeys(["new_password1", "new_password2"], "a long new one")}


def prepare(scene):
    scene.values["tokens"] = scene.world.token.pk
    scene.values["webhooks"], scene.values["delivery_id"] = scene.world.webhook


ROUTES = [
    api("GET me", ANYONE),
    api("GET tokens", ANYONE),
    api("POST tokens", ANY_USER, {"name": "laptop"}),
    api("DELETE tokens/<int:id>", ONLY_THE_OWNER),
    api("GET notices", ANY_USER),
    api("GET webhooks", ANYONE),
    api("POST webhooks", MANAGE, {"project": "vision", "url": HOOK_URL}),
    api("GET webhooks/<int:id>", MANAGERS_SEE),
    api("PATCH webhooks/<int:id>", MANAGERS_SEE, {"enabled": False}),
    api("DELETE webhooks/<int:id>", MANAGERS_SEE),
    api("POST webhooks/<int:id>/secret", MANAGERS_SEE),
    api("POST webhooks/<int:id>/test", MANAGERS_SEE),
    api("GET webhooks/<int:id>/deliveries", MANAGERS_SEE),
    api("POST webhooks/<int:id>/deliveries/<int:delivery_id>/resend", MANAGERS_SEE),
    api("GET schema", PUBLIC),
    api("GET docs", PUBLIC),
    api("GET ", alike("404")),
    page("GET sign-in", PUBLIC),
    page("POST sign-in", PUBLIC, {"username": "viewer", "password": "viewer-password"}),
    page("POST sign-out", ANY_USER),
    page("GET password", ANY_USER),
    page("POST password", "400 400 ok 400 400 400", NEW_PASSWORD),
    page("GET tokens", ANY_USER),
    page("POST tokens", ANY_USER, {"name": "laptop"}),
    page("POST revoke-token", ONLY_THE_OWNER),
    page("GET notices", ANY_USER),
    page("POST notices", ANY_USER, {"jobs": "ended"}),
    page("GET webhooks", ANY_USER),
    page("POST webhooks", ANY_MANAGER, {"scope": "Project vision", "url": HOOK_URL}),
    page("GET webhook", MANAGERS_SEE),
    page("POST webhook", MANAGERS_SEE, {"url": HOOK_URL}),
    page("POST test-webhook", MANAGERS_SEE),
    page("POST replace-webhook-secret", MANAGERS_SEE),
    page("POST delete-webhook", MANAGERS_SEE),
    page("POST resend-failed", MANAGERS_SEE),
    page("POST resend-delivery", MANAGERS_SEE),
]
