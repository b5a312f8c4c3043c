from tests.access.expecting import ANY_MANAGER, AUDIT, MANAGE, OPERATE, READ, api, but, page

VISION = {"query": "project=vision"}
REVIEWERS = but(ANY_MANAGER, auditor="ok")
REVIEW_VISION = but(MANAGE, auditor="ok")
MANAGE_TEAM = but("ok 403 403 403 403 404 404", team_manager="ok")
REMOVE = {"username": "viewer", "place": "project:vision"}


def prepare(scene):
    scene.values |= {"members/username": "team_viewer", "user_id": scene.cast.team_viewer.pk, "users": "owner"}
    scene.values |= {"tokens": scene.world.token.pk, "of_a_service": scene.world.account.tokens.get().pk}
    scene.values |= {"roles": "finance", "holder": "finance"}


ROUTES = [
    api("GET audit", but(READ, auditor="ok"), **VISION),
    api("GET audit/download", REVIEWERS, audited=True),
    api("GET audit/download", REVIEW_VISION, audited=True, **VISION),
    api("GET audit/verify", AUDIT),
    api("GET access", REVIEWERS),
    api("GET access", but(MANAGE_TEAM, auditor="ok"), query="team=lab"),
    api("GET access/download", REVIEW_VISION, audited=True, **VISION),
    api("GET access/reviews", REVIEWERS),
    api("POST access/reviews", AUDIT, {}),
    api("POST access/reviews", REVIEW_VISION, {"project": "vision"}),
    api("PATCH users/<str:username>", OPERATE, {"active": False}),
    api("PUT users/<str:username>/roles/<str:role>", OPERATE),
    api("DELETE users/<str:username>/roles/<str:role>", OPERATE, using={"users": "holder"}),
    api("DELETE users/<str:username>/tokens/<int:id>", OPERATE),
    api("GET teams/<str:slug>/members", READ),
    api("PUT teams/<str:slug>/members/<str:username>", MANAGE_TEAM, {"role": "member"}),
    api("DELETE teams/<str:slug>/members/<str:username>", MANAGE_TEAM),
    page("GET audit", MANAGE),
    page("GET audit-trail", REVIEWERS),
    page("GET audit-chain", AUDIT),
    page("GET access", REVIEWERS),
    page("POST access", OPERATE, {"username": "viewer", "role": "auditor"}),
    page("POST finish-review", AUDIT),
    page("POST finish-review", REVIEW_VISION, query="scope=project:vision"),
    page("POST remove-access", but(MANAGE, auditor="403"), REMOVE),
    page("POST remove-access", OPERATE, {"username": "finance", "role": "finance"}),
    page("POST deactivate-user", OPERATE, {"username": "viewer"}),
    page("POST revoke-access", but("ok 404 404 404 404 404", auditor="403")),
    page("POST revoke-access", but("ok ok 404 404 404 404", auditor="403"), using={"tokens": "of_a_service"}),
    page("GET teams", "ok ok ok ok ok ok"),
    page("POST teams", OPERATE, {"slug": "new"}),
    page("GET team", READ),
    page("POST team", MANAGE_TEAM, {"username": "outsider", "role": "viewer"}),
    page("POST remove-team-member", MANAGE_TEAM),
]
