import pytest

from projects.actor import SYSTEM
from projects.models import Team, User
from projects.services.accounts import create_service_account, save_user
from projects.services.group_roles import GroupRole, set_group_roles
from tests.support.ledger import a_statement
from tests.web.reading import Page


def test_a_group_s_roles_come_and_go_beside_those_given_by_hand(api, cast):
    def standing(*roles):
        set_group_roles(actor=SYSTEM, user=cast.viewer, roles=roles)
        me = api.viewer.read("/me")
        return me["roles"], me["projects"], api.viewer.get("/access?project=vision").status_code

    User.objects.filter(pk=cast.viewer.pk).update(is_finance=True)  # As the admin does.
    roles = [GroupRole("ml", role, cast.vision) for role in ("manager", "member")]
    roles += [GroupRole("ml", "viewer", cast.speech), GroupRole("money", "finance")]
    assert standing(*roles) == (["finance"], ["speech", "vision"], 200)
    assert standing(GroupRole("it", "operator"))[0] == ["operator", "finance"]
    assert standing() == (["finance"], ["vision"], 403)


def test_unticking_a_role_in_the_admin_ends_its_grants(cast):
    cast.finance.is_finance = False
    save_user(actor=SYSTEM, user=cast.finance)
    set_group_roles(actor=SYSTEM, user=cast.finance, roles=[GroupRole("audit", "auditor")])
    assert User.objects.get(username="finance").platform_roles == ["auditor"]


def test_an_operator_cannot_shut_themselves_out(api):
    assert api.operator.request("DELETE", "/users/operator/roles/operator").status_code == 400
    assert api.operator.request("PATCH", "/users/operator", {"active": False}).status_code == 400


def test_finance_has_every_project_s_money_and_none_of_its_jobs(api, cast, host):
    api.owner.submit()
    number = a_statement(cast.vision)
    assert [it["number"] for it in api.finance.read("/statements")["results"]] == [number]
    assert api.finance.read("/jobs")["results"] == api.auditor.read("/statements")["results"] == []
    api.finance.change("/projects/vision/budget", "PUT", amount=5)
    assert api.manager.put("/projects/vision/budget", {"amount": 9}).status_code == 403
    asked = api.owner.create("/requests", more=1, reason="A deadline")
    assert "asks for" in api.finance.read("/notices")["results"][0]["title"]
    assert api.finance.post(f"/requests/{asked['id']}/approve").json()["state"] == "approved"


@pytest.mark.parametrize("route", ["/usage", "/usage/report", "/usage/download"])
def test_a_report_s_filters_do_not_tell_which_names_exist(api, route):
    Team.objects.create(slug="hidden")
    for key, name in [("user", "outsider"), ("team", "hidden")]:
        real, made_up = (api.owner.get(f"{route}?{key}={it}&from=2020-01-01&to=2021-01-01") for it in (name, "made-up"))
        assert (real.status_code, made_up.status_code, real.getvalue()) == (200, 200, made_up.getvalue())
        assert api.finance.get(f"{route}?{key}=made-up").status_code == 404
        assert api.finance.get(f"{route}?{key}={name}").status_code == 200
    assert api.owner.get(f"{route}?user=teammate").status_code == 200


def test_a_manager_learns_of_a_name_only_by_adding_it_which_its_owner_hears_of(api, web, cast):
    def answers(name):
        path = f"/projects/vision/members/{name}"
        replies = [api.manager.put(path, {"role": role}) for role in ("viewer", "king")]
        replies.append(api.manager.request("DELETE", path))
        forms = [
            web.manager.post("/projects/vision/members/", {"username": name, "role": role}) for role in ("viewer", "")
        ]
        texts = [it.content.decode() for it in replies] + [Page(it).text for it in forms]
        return [it.status_code for it in replies + forms], [text.replace(name, "") for text in texts]

    create_service_account(actor=SYSTEM, project=cast.speech, name="ci", role="viewer")
    api.operator.change("/users/finance", active=False)
    assert answers("made-up") == answers("ci@speech.service") == answers("finance")
    assert len(api.auditor.read("/audit?action=role.refused")["results"]) == 6
    api.manager.change("/projects/vision/members/outsider", "PUT", role="viewer")
    assert api.outsider.read("/notices")["results"][0]["title"] == "manager made you a viewer of the project vision"
