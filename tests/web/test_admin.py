from decimal import Decimal

import pytest
from django.urls import reverse

from billing.models import Charge, Rate
from billing.queries import gpu_prices
from portal.backoffice.base import ReadOnlyAdmin, SettingAdmin
from portal.backoffice.site import site
from portal.sign_on.models import GroupRule, Identity
from projects.crypto import encrypt
from projects.models import ApiToken, AuditRecord, DataSet, Membership, Project, Secret, Storage, Team, User, Volume
from scheduler.inventory.models import Agent, Cluster, Device, Node, Recut, RollingDrain
from scheduler.jobs.models import Job, Queue
from scheduler.models import EgressPolicy, IdlePolicy, Isolation
from scheduler.scaling.models import NodePool
from scheduler.sharing.models import Maintenance, PoolPolicy, Quota, Reservation, Share
from tests.web.reading import SECRET_VALUE, Page, text_of

PASSWORDS = dict.fromkeys(["password1", "password2"], "a long new one")


def url(model, view="changelist", *args):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}", args=args)


@pytest.fixture
def write(web):
    """Sends a form as the operator, and gives the actions that it left in the audit trail."""

    def write(address, **data):
        last = AuditRecord.objects.latest("id").pk
        response = web.operator.post(address, data)
        assert response.status_code == 302, Page(response).text
        written = AuditRecord.objects.filter(pk__gt=last, actor="operator").order_by("id")
        return list(written.values_list("action", flat=True))

    return write


def test_every_model_is_read_only_or_written_through_a_service():
    assert all(isinstance(page, ReadOnlyAdmin | SettingAdmin) for page in site._registry.values())


def test_every_page_opens_and_none_shows_a_secret_or_a_hash(cast, web, host, world):
    host.finish(world.job)
    GroupRule.objects.create(group="/vision", role="member", project=cast.vision)
    Identity.objects.create(issuer="https://corp.test", subject="someone", refresh_ciphertext=encrypt(SECRET_VALUE))
    EgressPolicy.objects.create(project=cast.vision)
    Isolation.objects.get_or_create()
    DataSet.objects.create(name="corpus", storage=world.storage)
    IdlePolicy.objects.create(queue=Job.objects.get(pk=world.job).queue)
    size = {"cpus": 1, "memory_gib": 1, "hourly_cost": 1, "max_nodes": 1}
    pool = NodePool.objects.create(name="p", cluster=Cluster.objects.first(), ciphertext=encrypt(SECRET_VALUE), **size)
    pool.decisions.create(step="hold", reason="It is at its maximum.")
    hidden = [SECRET_VALUE, Secret.objects.get().ciphertext, *ApiToken.objects.values_list("digest", flat=True)]
    hidden += [*Agent.objects.values_list("token_digest", "broker_digest").get(), "md5"]
    hidden += [Identity.objects.get().refresh_ciphertext, pool.ciphertext]
    for model, page in site._registry.items():
        listing = web.operator.get(url(model), {"q": "1 x"})
        addresses = [url(model), url(model, "change", model.objects.order_by("pk").first().pk)]
        if page.has_add_permission(listing.wsgi_request):
            addresses.append(url(model, "add"))
        for response in [listing, *(web.operator.get(address, follow=True) for address in addresses)]:
            assert response.status_code == 200, response.request
            assert not [value for value in hidden if value.encode() in response.content], response.request
    for model, field in [(User, "password"), (ApiToken, "digest"), (Agent, "token_digest")]:
        assert web.operator.get(url(model), {f"{field}__startswith": "a"}).status_code == 400


def test_only_operators_get_in_and_they_sign_in_at_the_portal(web, cast):
    User.objects.filter(pk=cast.manager.pk).update(is_staff=True)
    for address in ["/admin/", *map(url, site._registry)]:
        assert web.manager.get(address, follow=True).status_code == 403
        assert web.nobody.get(address, follow=True).redirect_chain[-1][0] == f"/sign-in/?next={address}"
    assert web.operator.get("/admin/password_change/").url == "/password/"


def test_records_cannot_be_added_changed_or_deleted(web, host, world):
    host.finish(world.job)
    for model in (Charge, AuditRecord, Job, ApiToken, Rate):
        pk = model.objects.order_by("pk").first().pk
        addresses = [url(model, "change", pk), url(model, "delete", pk)] + [url(model, "add")] * (model is not Rate)
        assert {web.operator.post(address, {"post": "yes"}).status_code for address in addresses} == {403}, model


@pytest.mark.parametrize(
    ("model", "values", "change"),
    [
        (Team, {"slug": "lab"}, {"name": "The lab"}),
        (Queue, {"name": "urgent", "priority": 5, "service_priority": 50, "default_time_limit_s": 60}, {"priority": 9}),
        (Storage, {"name": "fast", "path": "/mnt/a"}, {"path": "/mnt/b"}),
        (Cluster, {"name": "east"}, {"name": "west"}),
    ],
)
def test_a_plain_setting_is_audited_from_start_to_end(write, model, values, change):
    name = model._meta.model_name
    assert write(url(model, "add"), **values) == [f"{name}.created"]
    pk = model.objects.get(**values).pk
    assert write(url(model, "change", pk), **values | change) == [f"{name}.changed"]
    assert AuditRecord.objects.latest("id").details["values"] == {key: str(value) for key, value in change.items()}
    assert write(url(model), action="delete_selected", _selected_action=pk, post="yes") == [f"{name}.deleted"]
    assert not model.objects.filter(pk=pk).exists()


def test_a_user_from_joining_to_leaving(web, write, cast):
    assert write(url(User, "add"), username="ada", is_superuser="on", **PASSWORDS) == ["user.created"]
    ada = User.objects.get(username="ada")
    assert web.nobody.login(username="ada", password=PASSWORDS["password1"])
    assert web.nobody.get("/admin/").status_code == 200
    assert write(url(User, "change", ada.pk), is_active="on") == ["user.changed"]
    assert web.nobody.get("/admin/", follow=True).status_code == 403
    assert write(f"{url(User)}{ada.pk}/password/", **PASSWORDS) == ["user.password_changed"]
    assert write(url(User, "change", ada.pk)) == ["user.changed"]
    assert not web.nobody.login(username="ada", password=PASSWORDS["password1"])


def test_an_operator_cannot_lock_themselves_out_or_promote_a_service_account(web, write, cast, world):
    assert write(url(User, "change", cast.operator.pk)) == []
    assert write(url(User, "change", world.account.pk), is_active="on", is_superuser="on") == []
    assert list(User.objects.filter(is_superuser=True, is_active=True)) == [cast.operator]
    assert web.operator.post(f"{url(User)}{world.account.pk}/password/", PASSWORDS).status_code == 403


def test_roles_and_teams_take_effect_at_once(web, write, cast):
    def outsider_gets():
        return web.outsider.get("/projects/robots/audit/").status_code

    team = Team.objects.create(slug="lab")
    assert write(url(Project, "add"), slug="robots", mapped_uid=4242) == ["project.created", "project.changed"]
    robots = Project.objects.get(slug="robots", mapped_uid=4242)
    assert write(url(Membership, "add"), user=cast.outsider.pk, team=team.pk, role="viewer") == ["role.set"]
    assert outsider_gets() == 404
    assert write(url(Project, "change", robots.pk), team=team.pk, mapped_uid=4242) == ["project.changed"]
    assert outsider_gets() == 403
    role = team.memberships.get()
    assert write(url(Membership, "change", role.pk), role="manager") == ["role.set"]
    assert outsider_gets() == 200
    assert write(url(Membership, "delete", role.pk), post="yes") == ["role.removed"]
    assert outsider_gets() == 404


def test_deleting_a_team_never_opens_its_queue_to_everyone(web, write, api):
    team = Team.objects.create(slug="lab")
    api.operator.create("/queues", name="urgent", priority=10, teams=["lab"])
    for response in (
        web.operator.post(url(Team, "delete", team.pk), {"post": "yes"}),
        web.operator.post(url(Team), {"action": "delete_selected", "_selected_action": team.pk, "post": "yes"}),
    ):
        assert [queue["name"] for queue in api.outsider.read("/queues")["results"]] == ["normal"]
        assert "The queue urgent would be open to everyone" in Page(response).text

    api.operator.change("/queues/urgent", projects=["vision"])
    assert write(url(Team, "delete", team.pk), post="yes") == ["team.deleted"]


def test_a_membership_needs_exactly_one_scope(web, cast):
    response = web.operator.post(url(Membership, "add"), {"user": cast.outsider.pk, "role": "viewer"})
    assert "Choose either a project or a team" in text_of(response)


def test_a_new_rate_applies_now_and_a_refusal_lands_on_its_field(web, write):
    rate = {"meter": "gpu", "gpu_model": "H100", "per_hour": "9.5"}
    refused = web.operator.post(url(Rate, "add"), rate | {"effective_from_0": "2020-01-01", "effective_from_1": "9:00"})
    assert "cannot change the past" in refused.context["adminform"].form.errors["effective_from"][0]
    assert Page(refused).find("input", name="per_hour", value="9.5")
    assert write(url(Rate, "add"), **rate) == ["rate.added"]
    assert gpu_prices([("NVIDIA H100", "default")]) == {("NVIDIA H100", "default"): Decimal("9.5")}
    listed = web.operator.get(url(Rate), {"standing": "now", "q": "H100"}).context["cl"].result_list
    assert [rate.per_hour for rate in listed] == [Decimal("9.5")]


def test_volumes_and_an_agents_storage_are_audited(write, cast, world):
    agent, storage = world.node.agent, world.storage
    assert write(url(Volume, "add"), name="more", project=cast.vision.pk, storage=storage.pk) == ["volume.created"]
    assert write(url(Agent, "change", agent.pk), cluster=agent.cluster_id, storages=storage.pk) == ["agent.changed"]
    assert AuditRecord.objects.latest("id").details == {"values": {"storages": ["shared"]}}
    assert list(agent.storages.all()) == [storage]


def test_actions_call_their_services_and_the_final_ones_ask_first(web, write, world):
    for action, audited, draining in [("drain", "node.drained", True), ("return", "node.returned", False)]:
        assert write(url(Node), action=action, _selected_action=world.node.pk) == [audited]
        assert Node.objects.get().draining == draining
    for model, pk, action, audited in [
        (Job, world.job, "cancel", "job.cancelled"),
        (ApiToken, world.token.pk, "revoke", "token.revoked"),
        (Reservation, world.reservation, "cancel", "reservation.cancelled"),
        (Maintenance, world.maintenance, "cancel", "maintenance.cancelled"),
        (Agent, world.node.agent_id, "revoke", "agent.revoked"),
    ]:
        question = Page(web.operator.post(url(model), {"action": action, "_selected_action": pk, "index": 0}))
        assert not AuditRecord.objects.filter(action=audited).exists()
        answer = {field["name"]: field["value"] for field in question.find("input") if "name" in field}
        assert write(url(model), **answer) == [audited]
    assert Job.objects.get().state == "stopping"


def test_cancelling_several_goes_past_one_that_has_ended(web, api, host, world):
    waiting = api.owner.submit()
    host.finish(world.job)
    chosen = {"action": "cancel", "_selected_action": [waiting, world.job], "confirmed": "yes"}
    text = text_of(web.operator.post(url(Job), chosen, follow=True))
    assert "has already succeeded" in text
    assert "Cancelled 1 job." in text


def test_a_new_default_queue_takes_over_and_its_access_is_audited(write, cast):
    queue = {"name": "spot", "priority": -1, "default_time_limit_s": 60, "preemptible": "on", "is_default": "on"}
    queue["service_priority"] = 100
    assert write(url(Queue, "add"), projects=cast.vision.pk, **queue) == ["queue.created", "queue.changed"]
    assert AuditRecord.objects.latest("id").details == {"values": {"projects": ["vision"]}}
    assert list(Queue.objects.filter(is_default=True).values_list("name", "preemptible")) == [("spot", True)]


def test_quotas_weights_and_the_policy_are_checked_and_audited(web, write, cast, host):
    quota = {"project": cast.vision.pk, "resource": "gpus", "guarantee": 2}
    assert "No GPU is a 'TPU'" in text_of(web.operator.post(url(Quota, "add"), quota | {"gpu_model": "TPU"}))
    assert write(url(Quota, "add"), **quota) == ["quota.created"]
    assert write(url(Quota, "change", Quota.objects.get().pk), guarantee=2, ceiling=4) == ["quota.changed"]
    assert write(url(Quota, "delete", Quota.objects.get(ceiling=4).pk), post="yes") == ["quota.deleted"]

    share = {"project": cast.vision.pk, "weight": 2}
    assert "has no role in" in text_of(web.operator.post(url(Share, "add"), share | {"user": cast.outsider.pk}))
    assert "Choose a team" in text_of(web.operator.post(url(Share, "add"), {"weight": 2}))
    assert write(url(Share, "add"), **share) == ["share.set"]
    assert write(url(Share, "change", Share.objects.get().pk), weight=3) == ["share.set"]
    assert write(url(Share, "delete", Share.objects.get(weight=3).pk), post="yes") == ["share.deleted"]

    defaults = web.operator.get(url(PoolPolicy)).context["adminform"].form.initial
    assert write(url(PoolPolicy), **defaults | {"min_run_s": 5}) == ["poolpolicy.created"]
    assert write(url(PoolPolicy), **defaults | {"min_run_s": 6}) == ["poolpolicy.changed"]
    assert PoolPolicy.objects.get().min_run_s == 6


def test_a_node_s_place_and_a_gpu_s_service_are_all_that_can_be_edited(web, write, world):
    address = url(Node, "change", world.node.pk)
    hidden = {
        it["name"]: it["value"] for it in Page(web.operator.get(address)).find("input", type="hidden") if "value" in it
    }
    assert write(address, **hidden, rack="r1", degraded="on", name="renamed") == ["node.changed"]
    assert Node.objects.values_list("name", "rack", "degraded").get() == ("gpu-1", "r1", True)
    gpu = Device.objects.filter(claimed_milli=0).first()
    assert write(url(Device, "change", gpu.pk), out_of_service="It runs hot.") == ["gpu.withdrawn"]
    assert Device.objects.exclude(out_of_service="").get() == gpu
    assert write(url(Device, "change", gpu.pk)) == ["gpu.returned"]

    closed = [url(model, "add") for model in (Node, Device, PoolPolicy)]
    closed += [url(model, "change", model.objects.get().pk) for model in (Reservation, Maintenance)]
    for model in (Node, Device, PoolPolicy, Reservation, Maintenance):
        closed.append(url(model, "delete", model.objects.first().pk))
    assert {web.operator.post(address, {"post": "yes"}).status_code for address in closed} == {403}
    assert web.operator.post(url(Reservation, "add")).url == "/reservations/new/"


def test_a_cordon_and_a_drain_with_a_deadline_ask_for_their_details(web, write, world):
    chosen = {"_selected_action": world.node.pk, "confirmed": "yes"}
    assert write(url(Node), action="cordon", reason="<b>Fans</b>", **chosen) == ["node.cordoned"]
    assert "<b>Fans</b>" in text_of(web.viewer.get("/nodes/"))
    assert "0 of 8 free" in text_of(web.viewer.get("/"))
    assert "soon" in text_of(web.operator.post(url(Node), {"action": "vacate", "within_s": "soon", **chosen}))
    assert write(url(Node), action="vacate", within_s="0", **chosen) == ["node.drained"]
    assert Node.objects.get().drain_by

    gpu = Device.objects.last()
    assert write(url(Device), action="cordon", _selected_action=gpu.pk, confirmed="yes") == ["gpu.withdrawn"]
    listing = text_of(web.operator.get(url(Device), {"service": "out"}))
    assert (gpu.uuid in listing, Device.objects.first().uuid in listing) == (True, False)
    assert write(url(Device), action="return", _selected_action=gpu.pk) == ["gpu.returned"]


def test_a_recut_and_a_rolling_drain_are_ordered_by_form(web, write, world):
    gpu = "gpu-1 GPU-gpu-1-7"
    assert "is not a MIG profile" in text_of(web.operator.post(url(Recut, "add"), {"gpu": gpu, "layout": "half"}))
    assert write(url(Recut, "add"), gpu=gpu, layout="2 x 3g.40gb") == ["recut.created"]
    assert "is being re-cut" in text_of(web.operator.post(url(Recut, "add"), {"gpu": gpu, "layout": "whole"}))
    recut = Recut.objects.latest("id")
    assert (recut.layout, recut.state) == (["3g.40gb"] * 2, "draining")
    assert write(url(Recut), action="cancel", _selected_action=recut.pk) == ["recut.cancelled"]
    assert write(url(Recut, "add"), gpu=gpu, layout="whole") == ["recut.created"]

    assert write(url(RollingDrain, "add"), nodes=world.node.pk, at_once=2, within_s="2h") == ["rolling_drain.created"]
    roll = RollingDrain.objects.latest("id")
    assert (roll.out, roll.at_once, roll.within_s) == (["gpu-1"], 2, 7_200)


def test_a_form_that_was_opened_earlier_brings_back_no_access(cast, web):
    address = url(User, "change", cast.finance.pk)
    inputs = Page(web.operator.get(address)).find("input")
    sent = {it["name"]: it.get("value", "on") for it in inputs if it["type"] == "hidden" or "checked" in it}
    assert sent["is_finance"] == sent["is_active"] == "on"
    User.objects.filter(pk=cast.finance.pk).update(is_finance=False, is_active=False)

    assert web.operator.post(address, sent | {"first_name": "Fi", "is_auditor": "on"}).status_code == 302
    saved = User.objects.get(pk=cast.finance.pk)
    assert (saved.first_name, saved.is_auditor, saved.is_finance, saved.is_active) == ("Fi", True, False, False)
