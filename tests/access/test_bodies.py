"""A route that answers must not carry more than its reader may see. Tried on every GET of the tables."""

import re

from django.db import transaction

from projects.actor import SYSTEM
from projects.services.projects import change_project
from tests.access.expecting import outcomes_of
from tests.access.offered import TABLES
from tests.access.trying import url_of
from tests.web.reading import SECRET_VALUE

CONTENT = ("canary-command", "canary-variable", "canary-line")
NAMES = ("canary-job", "canary-project", "teammate", "HF_TOKEN", "ci@vision")
HIDDEN_FROM = {
    "outsider": (*CONTENT, *NAMES, "vision"),
    "finance": (*CONTENT, "HF_TOKEN"),
    "auditor": CONTENT,
    "job": (*CONTENT, *NAMES),  # The token is another job's, of the same project.
    "operator": (),
}


def test_nobody_reads_beyond_their_role(scene):
    change_project(actor=SYSTEM, project=scene.cast.vision, name="canary-project")
    job = scene.api.owner.submit(name="canary-job", command="canary-command", env={"A": "canary-variable"}, gpus=1)
    scene.host.start(job)
    scene.host.print(job, "canary-line")
    scene.api.teammate.submit(name="canary-job", command="canary-command", gpus=8)
    leaks, shown, start = [], set(), dict(scene.values)
    for table in TABLES.values():
        scene.values = dict(start)
        with transaction.atomic():
            getattr(table, "prepare", id)(scene)
            for route in filter(_reads_records, table.ROUTES):
                for who, hidden in HIDDEN_FROM.items():
                    if outcomes_of(route.expected).get(who) == "ok" and (who, route.kind) != ("job", "page"):
                        scene.values["jobs"] = scene.world.job if who == "job" else job
                        body = _read(scene, route, who)
                        leaks += [f"{route} shows {who} {it}" for it in (*hidden, SECRET_VALUE) if _has(body, it)]
                        shown |= {it for it in (*CONTENT, *NAMES) if _has(body, it)}
            transaction.set_rollback(True)
    assert not leaks, "\n".join(leaks)
    assert shown == {*CONTENT, *NAMES}


def _reads_records(route):
    return route.method == "GET" and route.kind in ("token", "page") and outcomes_of(route.expected)["nobody"] != "ok"


def _has(body, word):
    return re.search(rf"\b{word}", body)


def _read(scene, route, who):
    headers = {"authorization": f"Bearer {getattr(scene.api, who).token}"} if route.kind == "token" else {}
    visitor = scene.web.nobody if route.kind == "token" else getattr(scene.web, who)
    response = visitor.get(url_of(scene, route), headers=headers)
    return b"".join(response).decode(errors="replace")
