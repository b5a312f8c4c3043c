from tests.access.expecting import ANY_USER, ANYONE, OPERATE, api, page

SETTINGS = {"name": "annex", "move_waiting_after_s": "10m", "min_run_s": "1h", "cool_down_s": "2h"}


def prepare(scene):
    scene.values["clusters"] = scene.api.operator.create("/clusters", name="annex")["name"]
    operator = scene.api.operator
    operator.create("/clusters", name="remote")
    scene.add_host("remote-1", cpus=2, memory_gib=4, cluster="remote")
    scene.values["waiting"] = scene.api.owner.submit(placement={"clusters": ["default", "remote"]})


ROUTES = [
    api("GET clusters", ANY_USER),
    api("POST clusters", OPERATE, {"name": "cloud"}),
    api("GET clusters/<str:name>", ANY_USER),
    api("PATCH clusters/<str:name>", OPERATE, {"migrate_at": 90}),
    api("DELETE clusters/<str:name>", OPERATE),
    api("POST clusters/<str:name>/enrolment-tokens", OPERATE),
    api("GET moves", ANYONE),
    api("POST jobs/<int:id>/move", OPERATE, {"cluster": "remote"}, using={"jobs": "waiting"}),
    page("GET move-job", OPERATE),
    page("POST move-job", OPERATE, {"cluster": "remote"}, using={"jobs": "waiting"}),
    page("GET clusters", ANY_USER),
    page("GET one-cluster", ANY_USER),
    page("GET add-cluster", OPERATE),
    page("POST add-cluster", OPERATE, {"name": "cloud"}),
    page("GET change-cluster", OPERATE),
    page("POST change-cluster", OPERATE, SETTINGS),
    page("POST delete-cluster", OPERATE),
    page("GET join-cluster", OPERATE),
    page("POST join-cluster", OPERATE, {"kind": "kubernetes"}),
]
