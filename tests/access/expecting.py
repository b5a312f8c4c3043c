"""The words of the tables. A module in `tables` has a list ROUTES, and may have `prepare(scene)`.

An expectation names the outcome for: operator, manager, owner, teammate, viewer, outsider, and a job's token. A page
takes no token, so there the last may be left out. Unless `but` says otherwise, a role on the project's team fares as
that role on the project, finance and the auditor as the outsider, and a host's token as nobody, who gets 401.
"""

from dataclasses import dataclass, field

_COLUMNS = ("operator", "manager", "owner", "teammate", "viewer", "outsider", "job")
_LIKE = {
    "team_manager": "manager",
    "team_member": "teammate",
    "team_viewer": "viewer",
    "finance": "outsider",
    "auditor": "outsider",
    "agent": "nobody",
}
PEOPLE = (*_COLUMNS[:-1], *list(_LIKE)[:-1])
EVERYONE = (*PEOPLE, "job", "agent", "nobody")


def but(expected, **outcomes):
    """`but(MANAGE, finance="ok")`"""
    assert set(outcomes) <= set(EVERYONE), outcomes
    stated = dict(zip(_COLUMNS, expected.split(), strict=False)) if isinstance(expected, str) else expected
    return stated | outcomes


def outcomes_of(expected):
    stated = {"nobody": "401"} | but(expected)
    return {who: stated[like] for who, like in _LIKE.items()} | stated


def alike(outcome):
    return dict.fromkeys(EVERYONE, outcome)


PUBLIC = alike("ok")
ANYONE = "ok ok ok ok ok ok ok"
ANY_USER = "ok ok ok ok ok ok 403"
READ_JOB = "ok ok ok ok ok 404 ok"
READ = "ok ok ok ok ok 404 404"
SUBMIT = "ok ok ok ok 403 404 403"
OWN = "ok ok ok 403 403 404 403"
MANAGE = "ok ok 403 403 403 404 404"
MANAGERS_SEE = "ok ok 404 404 404 404 404"
ANY_MANAGER = "ok ok 403 403 403 403 403"
OPERATE = "ok 403 403 403 403 403 403"
FINANCE = but(OPERATE, finance="ok")
AUDIT = but(OPERATE, auditor="ok")
READ_MONEY = but(READ, finance="ok")
AGENTS = but(alike("401"), agent="ok")


@dataclass(frozen=True)
class Route:
    """A placeholder is filled from `scene.values`, by "SEGMENT/NAME", the segment before it, or its name."""

    kind: str
    method: str
    address: str
    expected: object
    body: object = None
    query: str = ""  # It may hold a {key} of `scene.values`.
    using: dict = field(default_factory=dict)  # {"jobs": "service"} fills jobs/<id> with values["service"].
    audited: bool | None = None  # Whether an "ok" leaves a record. Unless given, all but a GET do.
    headers: dict = field(default_factory=dict)

    def __str__(self):
        return " ".join(map(str, filter(None, [self.kind, self.method, self.address, self.query, self.using])))


def api(line, expected, body=None, **options):
    """`api("POST projects/<str:slug>/volumes", SUBMIT, {"name": "data"})`"""
    method, _, pattern = line.partition(" ")
    return Route("token", method, f"api/v1/{pattern}", expected, body, **options)


def route(line, expected, body=None, **options):
    """Like `api`, for a whole pattern: `route("GET healthz", PUBLIC)`"""
    return Route("token", *line.split(), expected, body, **options)


def page(line, expected, body=None, **options):
    """By the URL's name: `page("POST members", MANAGE, {"username": "outsider", "role": "viewer"})`"""
    return Route("page", *line.split(), expected, body or {}, **options)


def socket(path, expected, first_message=None, **options):
    """By a path that the route matches, as in "ws/jobs/{jobs}/logs". A refused handshake is "closed"."""
    return Route(
        "socket", "GET", path, but(expected, nobody=but(expected).get("nobody", "closed")), first_message, **options
    )


def admin(model, *, finance=False, auditor=False):
    """All of a model's URLs in the admin. Finance may use them, or the auditor may read them, if so stated."""
    return Route("admin", "GET", model._meta.label_lower, {"finance": finance, "auditor": auditor}, model)
