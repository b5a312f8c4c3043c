import pytest
from django.core.management import call_command

from scheduler.control.tick import tick
from scheduler.models import Job


def test_an_error_is_a_problem_document(api):
    reply = api.owner.post("/jobs", {"command": "x", "resources": {"memory": 64}})
    assert (reply.status_code, reply["Content-Type"]) == (400, "application/problem+json")
    assert reply.json()["errors"] == [
        {"field": "resources.memory", "message": "'64' has no unit. Write it like 64GB or 512MB."}
    ]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "said"),
    [
        ("POST", "/jobs", b"{", 400, "not valid JSON"),
        ("POST", "/jobs", b"\xff\xfe\xfd", 400, "not valid JSON"),
        ("POST", "/jobs", b"[]", 400, "A job is a mapping"),
        ("POST", "/jobs", b'{"command": "a", "command": "b"}', 400, "repeats the key"),
        ("POST", "/jobs", b'{"command": "\\ud800"}', 400, "broken character"),
        ("POST", "/jobs", b'{"command": "a", "\\ud800": 1}', 400, ""),
        ("POST", "/jobs", b'{"command": "a", "max_cost": NaN}', 400, "max_cost"),
        pytest.param("POST", "/jobs", b"[" * 100_000, 400, "nested more than 8", id="deep"),
        pytest.param("POST", "/jobs", b" " * (2**20 + 1), 413, "1 MiB", id="large"),
        ("POST", "/projects", {"slug": "Big Name"}, 400, "slug: Use lower-case"),
        ("POST", "/projects", {"slug": "vision"}, 409, "slug: 'vision' is taken"),
        ("POST", "/projects", {"slgu": "x"}, 400, "Did you mean 'slug'?"),
        ("POST", "/projects", [], 400, "Expected a dictionary"),
        ("PUT", "/projects/vision/secrets/GPUYARD_URL", {"value": "x"}, 400, "set by GPUyard"),
        ("GET", "/projects/%00", None, 404, "no project"),
        ("GET", "/jobs?state=runing", None, 400, "Did you mean 'running'?"),
        ("GET", "/jobs?search=%00", None, 400, "search"),
        ("GET", "/jobs?cursor=cD14", None, 400, "cursor"),
        ("GET", "/jobs/99999999999999999999999", None, 404, "no job"),
        ("GET", "/jobs/", None, 404, "trailing slash"),
        ("GET", "/usage?from=yesterday", None, 400, "from: 'yesterday' is not a time"),
        ("GET", "/usage?from=2030-02-01&to=2030-01-01", None, 400, "to: This is before"),
        ("DELETE", "/jobs", None, 405, "DELETE"),
        ("OPTIONS", "/jobs", None, 405, "OPTIONS"),
        ("GET", "/jobs?cursor=x", None, 400, "cursor"),
    ],
)
def test_bad_input(api, method, path, body, status, said):
    reply = api.operator.request(method, path, body)
    assert (reply.status_code, reply.json()["status"]) == (status, status)
    assert said in reply.json()["detail"]


def test_a_body_sent_as_curl_does_by_default_gets_the_fix(api):
    reply = api.owner.post("/jobs", {"command": "x"}, content_type="application/x-www-form-urlencoded")
    assert reply.status_code == 415
    assert "Content-Type: application/json" in reply.json()["detail"]


def test_a_viewer_who_submits_is_told_which_role_it_takes(api):
    reply = api.viewer.post("/jobs", {"command": "x"})
    assert (reply.status_code, "member role" in reply.json()["detail"]) == (403, True)


def test_a_repeated_post_acts_once(api, host):
    key = {"Idempotency-Key": "abc"}
    first, second = (api.owner.post("/jobs", {"command": "x"}, headers=key) for _ in range(2))
    assert (second.status_code, second.json(), Job.objects.count()) == (201, first.json(), 1)
    assert api.owner.post("/jobs", {"command": "y"}, headers=key).json()["code"] == "idempotency_conflict"
    assert api.teammate.post("/jobs", {"command": "x"}, headers=key).json()["id"] != first.json()["id"]


def test_lists_page_and_filter(api, host):
    jobs = [api.owner.submit(name=f"run-{number}") for number in range(5)]
    api.owner.post(f"/jobs/{jobs[1]}/cancel")
    found, url = [], "/jobs?limit=2&state=queued,running&project=vision"
    while url:
        page = api.owner.read(url)
        found += [job["id"] for job in page["results"]]
        url = page["next"]
    assert found == [jobs[4], jobs[3], jobs[2], jobs[0]]
    assert [job["id"] for job in api.owner.read("/jobs?search=N-3&owner=owner")["results"]] == [jobs[3]]


@pytest.mark.parametrize("count", [1, 8])
def test_list_queries_stay_flat(api, host, django_assert_num_queries, count):
    for _ in range(count):
        api.owner.submit(gpus=1)
    tick()
    with django_assert_num_queries(6):
        assert len(api.owner.read("/jobs")["results"]) == count


def test_nodes_show_what_is_free(api, host):
    host.start(api.owner.submit(gpus=2))
    [node] = api.outsider.read("/nodes")["results"]
    assert (node["name"], node["state"], node["simulated"], node["cpus_free"]) == ("gpu-1", "ready", False, 48)
    assert sorted(gpu["claimed"] for gpu in node["gpus"]) == [0] * 6 + [1] * 2


def test_the_schema_is_valid_and_has_a_browser(api, tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")
    schema = api.nobody.read("/schema")
    assert "resources" in schema["components"]["schemas"]["JobSpecRequest"]["properties"]
    assert b"/static/drf_spectacular_sidecar/" in api.nobody.get("/docs").content


def test_ready_means_a_scheduler_and_a_node(clock, client, add_host):
    assert (client.get("/healthz").status_code, client.get("/readyz").status_code) == (200, 503)
    tick()
    assert client.get("/readyz").json()["detail"] == "No node is reporting."
    add_host("a")
    assert client.get("/readyz").status_code == 200
    clock.advance(60)
    assert client.get("/readyz").json()["detail"] == "The scheduler is not ticking."
