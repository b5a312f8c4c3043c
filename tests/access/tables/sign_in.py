from portal.identity.terminal_logins import start_login
from portal.sign_on.models import GroupRule, Identity
from tests.access.expecting import ANY_USER, AUDIT, MANAGE, OPERATE, PUBLIC, admin, alike, api, but, page

ACCOUNT = "projects/<str:slug>/service-accounts/<str:name>"
ITS_TOKEN = {"tokens": "service_token"}


def prepare(scene):
    scene.values |= {
        "service-accounts/name": "ci",
        "user_id": scene.world.account.pk,
        "service_token": scene.world.account.tokens.get().pk,
        "login_code": start_login(address=None, machine="laptop", days=1)[0].code,
        "rules": GroupRule.objects.create(group="/vision", role="member", project=scene.cast.vision).pk,
        "identities": Identity.objects.create(issuer="https://corp.test", subject="waits").pk,
    }


ROUTES = [
    api("GET projects/<str:slug>/service-accounts", MANAGE),
    api(f"DELETE {ACCOUNT}", MANAGE),
    api(f"POST {ACCOUNT}/tokens", MANAGE, {"name": "deploy"}),
    api(f"DELETE {ACCOUNT}/tokens/<int:id>", MANAGE, using=ITS_TOKEN),
    page("GET service-token", MANAGE),
    page("POST retire-account", MANAGE),
    api("POST logins", PUBLIC, {"machine": "laptop"}, audited=False),
    api("POST logins/token", alike("404"), {"secret": "unknown"}),
    page("GET terminal-login", ANY_USER, query="code={login_code}"),
    page("POST terminal-login", "400 400 400 400 400 400", {"code": "BBBB-BBBB", "answer": "approve"}),
    # The scene has no provider. tests/sign_in tries these with one.
    page("GET sign-on", alike("404")),
    page("GET sign-on-return", alike("404")),
    api("POST sign-on/identities", but(OPERATE, operator="400"), {"subject": "waits", "user": "viewer"}),
    api("GET sign-on/identities", AUDIT),
    api("DELETE sign-on/identities/<int:id>", OPERATE),
    api("GET sign-on/rules", AUDIT),
    api("POST sign-on/rules", OPERATE, {"group": "/admins", "role": "operator"}),
    api("DELETE sign-on/rules/<int:id>", OPERATE),
    admin(Identity),
    admin(GroupRule),
]
