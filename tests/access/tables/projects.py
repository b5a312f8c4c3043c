from tests.access.expecting import ANY_USER, ANYONE, MANAGE, OPERATE, READ, SUBMIT, api, but, page


def prepare(scene):
    account = scene.world.account
    scene.values |= {"username": "viewer", "user_id": account.pk, "tokens": account.tokens.get().pk}


ROUTES = [
    api("GET teams", ANYONE),
    api("POST teams", OPERATE, {"slug": "new"}),
    api("GET projects", ANYONE),
    api("POST projects", OPERATE, {"slug": "new"}),
    api("POST projects", but("ok 404 404 404 404 404 404", team_manager="ok"), {"slug": "new", "team": "lab"}),
    api("GET projects/<str:slug>", READ),
    api("PATCH projects/<str:slug>", MANAGE, {"name": "Vision"}),
    api("GET projects/<str:slug>/members", READ),
    api("PUT projects/<str:slug>/members/<str:username>", MANAGE, {"role": "member"}),
    api("DELETE projects/<str:slug>/members/<str:username>", MANAGE),
    api("GET projects/<str:slug>/secrets", READ),
    api("PUT projects/<str:slug>/secrets/<str:name>", MANAGE, {"value": "x"}),
    api("DELETE projects/<str:slug>/secrets/<str:name>", MANAGE),
    api("GET projects/<str:slug>/volumes", READ),
    api("POST projects/<str:slug>/volumes", but(SUBMIT, job="404"), {"name": "data"}),
    api("POST projects/<str:slug>/service-accounts", MANAGE, {"name": "nightly", "role": "member"}),
    page("GET projects", ANY_USER),
    page("POST projects", but(OPERATE, team_manager="ok"), {"slug": "new", "team": "lab"}),
    page("GET project", READ),
    page("POST project", MANAGE, {"name": "Vision"}),
    page("GET members", READ),
    page("POST members", MANAGE, {"username": "outsider", "role": "viewer"}),
    page("POST remove-member", MANAGE),
    page("GET service-accounts", MANAGE),
    page("POST service-accounts", MANAGE, {"name": "nightly", "role": "member"}),
    page("POST service-token", MANAGE),
    page("POST revoke-service-token", MANAGE),
    page("GET secrets", READ),
    page("POST secrets", MANAGE, {"name": "KEY", "value": "x"}),
    page("POST delete-secret", MANAGE),
    page("GET volumes", READ),
    page("POST volumes", SUBMIT, {"name": "results"}),
]
