from datetime import timedelta
from decimal import Decimal

import pytest

from billing.services import add_rate
from marketplace.quotes import apply_change
from marketplace.quoting.keeping import thin_unordered_quotes
from marketplace.quoting.models import KeptQuote
from projects.actor import SYSTEM
from scheduler.control.tick import tick
from tests.server.quoting import A100, H100, HOUR, after_s, ask, fill, slices

pytestmark = pytest.mark.usefixtures("clock")


def order(caller, quote, option="", **job):
    return caller.post(f"/jobs?quote={quote['id']}&option={option}", {"command": "true"} | job)


class TestOptions:
    def test_an_idle_pool_with_no_plans_and_no_history_starts_it_now_and_says_that_it_goes_by_limits(self, api, host):
        quote = ask(api.owner, gpus=1, time_limit="2h")
        option = quote["options"][0]
        assert (option["gpu_model"], option["starts_now"]) == (H100, True)
        assert [after_s(option["start"][key]) for key in ("early", "likely", "late")] == [0, 0, 0]
        assert after_s(option["finish"]["likely"]) == 2 * HOUR
        cost = {key: Decimal(option["cost"][key]) for key in ("expected", "ceiling", "per_hour")}
        assert 0 < 2 * cost["per_hour"] == cost["expected"] < cost["ceiling"]
        assert option["summary"].startswith(f"Starts now, about {cost['expected']:.2f} USD, at most ")
        assert (quote["learned"], quote["suggestions"], quote["budget_left"]) == (False, [], None)
        assert "time limits" in quote["notes"][0]
        assert api.owner.read("/jobs")["results"] == []

    def test_each_model_and_slice_is_there_both_ways_with_the_cheapest_and_soonest_marked(self, api, host, add_host):
        cheap = add_host("a", gpus=1, model=A100)
        add_host("m", gpus=0).sync(inventory=host.inventory | {"gpus": slices("m", "3g.40gb", "1g.10gb")})
        fill(api, cheap, gpus=1, resources={"gpu_models": ["A100"]})
        options = ask(api.owner, gpus=1, resources={"gpu_memory": "20GB"})["options"]
        kinds = [(A100, ""), (H100, ""), (H100, "3g.40gb")]
        assert [(it["gpu_model"], it["mig_profile"], it["preemptible"]) for it in options] == [
            (*kind, preemptible) for preemptible in (False, True) for kind in kinds
        ]
        assert [it["as_asked"] for it in options] == [True, True, False, False, False, False]
        assert [it["starts_now"] for it in options[:3]] == [False, True, True]
        (cheapest,), (soonest,) = ([it for it in options if it[mark]] for mark in ("cheapest", "soonest"))
        assert Decimal(cheapest["cost"]["expected"]) == min(Decimal(it["cost"]["expected"]) for it in options)
        assert soonest is options[1]
        written = ask(api.owner, gpus=1)["as_written"]
        assert (written["gpu_model"], written["cost"]["expected"]) == (None, soonest["cost"]["expected"])

    def test_every_option_orders_what_it_shows_at_its_ceiling_by_key_or_by_change(self, api, host, add_host):
        add_host("a", gpus=8, model=A100)
        add_host("m", gpus=0).sync(inventory=host.inventory | {"gpus": slices("m", "1g.10gb", "1g.10gb")})
        job = {"command": "true", "resources": {"gpus": 1}, "retries": 1}
        quote = api.owner.post("/quotes", job).json()
        assert len(quote["options"]) == 6
        for option in quote["options"]:
            by_key = order(api.owner, quote, option["key"], **job).json()
            by_change = api.owner.post("/jobs", apply_change(job, option["change"])).json()
            assert by_key["spec"] == by_change["spec"]
            asked = by_key["resources"]
            assert (asked["gpu_models"], asked["mig"] or "") == ([option["gpu_model"]], option["mig_profile"])
            assert (by_key["preemptible"], by_key["ceiling"]) == (option["preemptible"], option["cost"]["ceiling"])

    def test_it_cannot_get_ahead_of_a_job_that_the_next_pass_starts(self, api, host):
        api.owner.submit(gpus=8, time_limit="4h")
        quote = ask(api.owner, gpus=8, time_limit="5m")
        assert (quote["as_written"]["starts_now"], quote["suggestions"]) == (False, [])
        assert after_s(quote["as_written"]["start"]["likely"]) == pytest.approx(4 * HOUR, abs=60)

    def test_a_job_with_no_gpu_and_one_that_is_never_rerun(self, api, host):
        assert [(it["label"], it["gpu_model"], it["preemptible"]) for it in ask(api.owner)["options"]] == [
            ("CPU only", None, False),
            ("CPU only", None, True),
        ]
        assert len(ask(api.owner, rerun=False)["options"]) == 1

    def test_a_gang_that_only_a_mix_of_models_can_hold_is_quoted_as_written(self, api, host, add_host):
        add_host("a", gpus=8, model=A100)
        option = ask(api.owner, gpus=8, nodes=2)["options"][0]
        assert (option["label"], option["change"], option["starts_now"]) == ("Any GPU model", {}, True)

    @pytest.mark.parametrize(
        ("keys", "tasks", "waves"),
        [({"array": "1-20"}, 20, 3), ({"array": "1-20%2"}, 20, 10), ({"frames": "1-16"}, 16, 2)],
    )
    def test_an_array_costs_all_its_tasks_and_finishes_with_its_last_wave(self, api, host, keys, tasks, waves):
        one, many = (ask(api.owner, gpus=1, time_limit="1h", **each)["as_written"] for each in ({}, keys))
        assert Decimal(many["cost"]["expected"]) == tasks * Decimal(one["cost"]["expected"])
        assert after_s(many["finish"]["likely"]) == waves * HOUR

    def test_a_quota_narrows_an_array(self, api, host):
        api.operator.create("/quotas", project="vision", ceiling=2)
        option = ask(api.owner, gpus=1, time_limit="1h", array="1-8")["as_written"]
        assert after_s(option["finish"]["likely"]) == 4 * HOUR

    def test_a_simulated_job_is_quoted_on_simulated_nodes_for_its_own_length(self, api, host, add_host):
        add_host("sim", gpus=8, model=A100, runtime="simulated")
        quote = ask(api.owner, gpus=1, simulate="30m")
        option = quote["options"][0]
        assert (quote["simulated"], {it["gpu_model"] for it in quote["options"]}) == (True, {A100})
        assert Decimal(option["cost"]["expected"]) == Decimal(option["cost"]["per_hour"]) / 2
        assert after_s(option["finish"]["likely"]) == HOUR / 2

    def test_a_job_starts_when_the_chain_before_it_ends(self, api, host):
        first = api.owner.submit(time_limit="1h")
        second = api.owner.submit(time_limit="2h", after=first)
        option = ask(api.owner, after=second)["as_written"]
        assert not option["starts_now"]
        assert after_s(option["start"]["likely"]) == pytest.approx(3 * HOUR, abs=120)

    def test_an_open_ended_service_has_a_price_an_hour_and_no_end(self, api, host):
        one = ask(api.owner, gpus=1)["as_written"]["cost"]["per_hour"]
        (option,) = ask(api.owner, gpus=1, service={"replicas": "2-4"})["options"]
        assert (option["cost"]["expected"], option["cost"]["ceiling"], option["finish"]) == (None, None, None)
        assert option["summary"] == f"Starts now, {2 * Decimal(one):.2f} USD an hour"

    def test_a_notebook_is_never_offered_as_preemptible(self, api, host):
        (option,) = ask(api.owner, gpus=1, scenario="notebook")["options"]
        assert option["starts_now"]

    def test_a_job_over_its_whole_quota_has_no_start_and_is_told_what_would_start(self, api, host):
        api.operator.create("/quotas", project="vision", ceiling=2)
        quote = ask(api.owner, gpus=4)
        assert quote["as_written"]["start"] is None
        assert "whole quota" in quote["as_written"]["obstacle"]
        assert [it["text"] for it in quote["suggestions"]] == ["With 2 GPUs it starts now."]


class TestWaiting:
    def test_it_sees_a_job_of_a_moment_ago_and_says_nothing_of_it(self, api, host):
        ask(api.owner, gpus=8)
        api.outsider.submit(gpus=8, time_limit="3h", name="secret-plan")
        response = api.owner.post("/quotes", {"command": "true", "resources": {"gpus": 8}})
        assert after_s(response.json()["as_written"]["start"]["likely"]) == pytest.approx(3 * HOUR, abs=60)
        assert not [word for word in ("secret-plan", "speech", "outsider") if word in response.content.decode()]

    def test_the_longest_limit_that_fits_the_gap_is_suggested_and_really_starts_now(self, api, host):
        fill(api, host, gpus=6, time_limit="150m")
        api.operator.create("/queues", name="urgent", priority=10)
        api.outsider.submit(gpus=8, queue="urgent")
        tick()
        job = {"resources": {"gpus": 2}, "time_limit": "8h"}
        quote = ask(api.owner, **job)
        assert not quote["as_written"]["starts_now"]
        (shorter,) = (it for it in quote["suggestions"] if "time_limit" in it["change"])
        assert (shorter["text"], shorter["change"]) == ("With a 2 h limit it starts now.", {"time_limit": "2h"})
        ordered = order(api.owner, quote, shorter["option"]["key"], **job).json()
        tick()
        assert api.owner.job(ordered["id"])["state"] == "starting"

    def test_another_model_is_suggested_but_is_no_option_of_a_job_that_names_one(self, api, host, add_host):
        fill(api, host, gpus=8)
        add_host("a", gpus=8, model=A100)
        quote = ask(api.owner, gpus=1, resources={"gpu_models": "h100"})
        assert {it["gpu_model"] for it in quote["options"]} == {H100}
        assert quote["suggestions"][0]["text"] == f"On {A100} it starts now."


class TestBudgets:
    def budget(self, api, amount):
        api.manager.change("/projects/vision/budget", "PUT", amount=amount, period="month", hard=True)

    def test_an_option_over_a_hard_budget_is_shown_with_a_change_that_fits(self, api, host):
        self.budget(api, "12")
        job = {"resources": {"gpus": 1}, "time_limit": "8h"}
        quote = ask(api.owner, **job)
        option, fitting = quote["as_written"], quote["suggestions"][0]
        assert (option["orderable"], option["cheapest"], Decimal(quote["budget_left"])) == (False, False, 12)
        assert "has 12.00 USD left" in option["obstacle"]
        assert Decimal(fitting["option"]["budget_left"]) == 12 - Decimal(fitting["option"]["cost"]["expected"])
        assert order(api.owner, quote, **job).json()["code"] == "budget_exceeded"
        assert order(api.owner, quote, fitting["option"]["key"], **job).status_code == 201

    def test_a_job_that_only_holds_are_in_the_way_of_starts_when_one_is_settled(self, api, host):
        ceiling = Decimal(ask(api.owner, gpus=1, time_limit="1h")["as_written"]["cost"]["ceiling"])
        self.budget(api, f"{ceiling * 3 / 2:.2f}")
        host.start(api.owner.submit(gpus=1, time_limit="1h"))
        option = ask(api.owner, gpus=1, time_limit="1h")["as_written"]
        assert option["orderable"]
        assert "budget" in option["obstacle"]
        assert after_s(option["start"]["likely"]) == pytest.approx(HOUR, abs=60)


class TestOrdering:
    def test_an_order_that_could_cost_more_than_was_shown_is_refused(self, api, host, clock):
        job = {"resources": {"gpus": 1}, "time_limit": "1h"}
        quote = ask(api.owner, **job)
        assert order(api.owner, quote, **job | {"time_limit": "2h"}).json()["code"] == "quote_outdated"
        assert order(api.owner, quote, **job | {"time_limit": "30m"}).status_code == 201
        add_rate(actor=SYSTEM, meter="gpu", gpu_model="H100 80GB", per_hour=Decimal(99))
        clock.advance(1)
        assert order(api.owner, quote, **job).json()["code"] == "quote_outdated"
        assert len(api.owner.read("/jobs")["results"]) == 1

    def test_a_wrong_quote_or_option_is_named(self, api, host):
        quote = ask(api.owner)
        for response, status, field in [
            (order(api.teammate, quote), 404, "quote"),
            (order(api.owner, {"id": "soon"}), 404, "quote"),
            (order(api.owner, quote, "preemptable"), 404, "option"),
            (order(api.owner, {"id": ""}, "preemptible"), 400, "option"),
        ]:
            assert (response.status_code, response.json()["errors"][0]["field"]) == (status, field)

    def test_typing_in_a_form_keeps_one_quote_and_only_ordered_ones_stay_whole(self, api, host, clock):
        assert len({ask(api.owner, command="python train.py"[:end])["id"] for end in range(1, 6)}) == 1
        ordered = ask(api.owner, gpus=1)
        assert order(api.owner, ordered, resources={"gpus": 1}).status_code == 201
        clock.advance(timedelta(days=31).total_seconds())
        thin_unordered_quotes()
        assert {str(it.pk) == ordered["id"]: bool(it.offers) for it in KeptQuote.objects.all()} == {
            True: True,
            False: False,
        }
        assert (
            order(api.owner, {"id": KeptQuote.objects.get(offers__isnull=True).pk}).json()["code"] == "quote_outdated"
        )


class TestNearest:
    @pytest.mark.parametrize(
        ("job", "change"),
        [
            ({"resources": {"gpus": 12}}, {"gpus": 8}),
            ({"resources": {"gpus": 16}, "framework": "pytorch"}, {"gpus": 8, "nodes": 2}),
            ({"resources": {"gpus": 8, "nodes": 5}}, {"nodes": 2}),
            ({"resources": {"gpus": 1, "gpu_models": "H200"}}, {"gpu_models": [H100]}),
            ({"resources": {"gpus": 1, "gpu_memory": "141GB"}}, {"gpu_memory": "80GB"}),
            ({"resources": {"gpus": 1, "cuda": "13.0"}}, {"cuda": "12.4"}),
            ({"resources": {"cpus": 100, "memory": "1TB"}}, {"cpus": 64, "memory": "512GiB"}),
            ({"resources": {"mig": "1g.10gb"}}, {"mig": None, "gpus": 1}),
        ],
    )
    def test_a_quote_and_a_submit_both_offer_it_and_it_is_taken(self, api, host, add_host, job, change):
        add_host("a", gpus=8, model=A100)
        job = job | {"command": "true"}
        for route in ("/quotes", "/jobs"):
            refusal = api.owner.post(route, job).json()
            assert (refusal["code"], refusal["nearest"]["change"]) == ("never_fits", {"resources": change})
            assert refusal["detail"].endswith(refusal["nearest"]["text"])
        assert api.owner.post("/jobs", apply_change(job, {"resources": change})).status_code == 201

    def test_a_pool_with_no_gpu_offers_none_and_one_with_no_such_node_offers_nothing(self, api, add_host):
        add_host("cpu")
        nearest = api.owner.post("/quotes", {"command": "true", "resources": {"gpus": 1}}).json()["nearest"]
        assert nearest == {"text": "The nearest that can run has no GPU.", "change": {"resources": {"gpus": None}}}
        assert "nearest" not in api.owner.post("/quotes", {"simulate": "1m"}).json()

    def test_a_limit_beyond_the_queues_gets_the_queues(self, api, host):
        api.operator.change("/queues/normal", max_time_limit_s="1d")
        refusal = api.owner.post("/quotes", {"command": "true", "time_limit": "3d"}).json()
        assert refusal["nearest"]["change"] == {"time_limit": "1d"}
