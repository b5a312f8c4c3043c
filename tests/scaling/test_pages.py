from decimal import Decimal

from django.test import Client

from projects.webhooks.models import Destination
from scheduler.scaling.models import NodePool
from tests.web.reading import Page

FORM = {"name": "burst", "mode": "automatic", "gpus": 8, "gpu_model": "H100", "cpus": 64, "memory_gib": 512}
FORM |= {"hourly_cost": "30.5", "min_nodes": 0, "max_nodes": 4, "waiting_jobs": 1}
FORM |= {"cooldown_s": "0", "idle_s": "10m", "arrive_within_s": "15m"}


def browser_of(user):
    client = Client()
    client.force_login(user)
    return client


def test_a_failing_provider_is_on_the_cluster_s_page_with_cause_and_fix(api, cast, cloud, host):
    cloud.pool()
    cloud.fail("add", "<b>No capacity</b> in account 1234")
    job = api.owner.submit(gpus=8, nodes=2)
    cloud.round(1, host)
    cloud.round(1, host)
    assert api.owner.job(job)["message"].endswith("the node pool burst, whose provider has been failing.")
    for path in ("/clusters/default/", "/node-pools/burst/"):
        shown = browser_of(cast.operator).get(path)
        assert "exited with 3. It said: <b>No capacity</b> in account 1234" in Page(shown).text
        assert "Mend what it reports." in Page(shown).text
        assert "It has asked for nodes for 1 job, but its provider has been failing." in Page(shown).text
        assert "<b>No" not in shown.text
    shown = Page(browser_of(cast.owner).get("/clusters/default/")).text
    assert ("Provider failing" in shown, "account 1234" in shown) == (True, False)


def test_a_pool_is_added_and_changed_in_the_portal(cast, cloud, host):
    Destination.objects.create(host="127.0.0.1", port=9, plain_http=True)
    operator = browser_of(cast.operator)
    refused = operator.post("/clusters/default/node-pools/new/", FORM | {"min_nodes": 5})
    assert (refused.status_code, "The minimum is above the maximum." in refused.text) == (400, True)
    made = operator.post("/clusters/default/node-pools/new/", FORM | {"url": "http://127.0.0.1:9/"})
    assert ("whsec_" in made.text, "whsec_" in operator.get("/node-pools/burst/").text) == (True, False)

    form = operator.get("/node-pools/burst/settings/").context["form"]
    as_shown = {field.name: "" if field.value() is None else field.value() for field in form}
    changed = {"program": "recorder", "url": "", "forecast_wait_s": "1h", "waiting_jobs": ""}
    assert operator.post("/node-pools/burst/settings/", as_shown | changed).status_code == 302
    pool = NodePool.objects.get()
    assert (pool.program, pool.ciphertext, pool.forecast_wait_s, pool.waiting_jobs) == ("recorder", "", 3600, None)
    assert (pool.hourly_cost, pool.cooldown_s, pool.idle_s) == (Decimal("30.5"), 0, 600)
