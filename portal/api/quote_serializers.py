from typing import Any

from rest_framework import serializers

from marketplace.quoting.accuracy import MAX_DAYS
from portal.api.fields import Money


class RangeSerializer(serializers.Serializer[Any]):
    """Four times in five, the real moment falls between `early` and `late`."""

    early = serializers.DateTimeField()
    likely = serializers.DateTimeField()
    late = serializers.DateTimeField()


class ForecastSerializer(serializers.Serializer[Any]):
    start = RangeSerializer(allow_null=True, help_text="Null once it runs.")
    finish = RangeSerializer(allow_null=True, help_text="Null if it runs until it is stopped.")
    learned = serializers.BooleanField(help_text="False where run times fall back on time limits.")
    made_at = serializers.DateTimeField()


class QuotedCostSerializer(serializers.Serializer[Any]):
    expected = Money(allow_null=True, help_text="Null if it runs until it is stopped.")
    ceiling = Money(allow_null=True, help_text="For all its tasks and attempts.")
    per_hour = Money(help_text="Of one task on all its nodes, or of a service's fewest replicas.")
    unpriced = serializers.BooleanField(help_text="Its GPUs have no rate, so these amounts leave them out.")


class QuoteOptionSerializer(serializers.Serializer[Any]):
    key = serializers.CharField(help_text="The `option` with which to order it.")
    label = serializers.CharField()  # type: ignore[assignment]
    summary = serializers.CharField()
    gpu_model = serializers.CharField(allow_null=True, help_text="Null for no GPU, or for any of several models.")
    mig_profile = serializers.CharField(allow_blank=True)
    preemptible = serializers.BooleanField()
    as_asked = serializers.BooleanField(help_text="The job as it is written could run this way.")
    change = serializers.DictField(help_text="To the job file, as a JSON merge patch.")
    cost = QuotedCostSerializer()
    start = RangeSerializer(allow_null=True, help_text="Null if none is in sight; `obstacle` says why.")
    starts_now = serializers.BooleanField()
    finish = RangeSerializer(allow_null=True)
    budget_left = Money(allow_null=True, help_text="Once the expected cost is spent.")
    obstacle = serializers.CharField(allow_blank=True)
    orderable = serializers.BooleanField(help_text="False if a hard budget would refuse it.")
    cheapest = serializers.BooleanField()
    soonest = serializers.BooleanField()
    cluster = serializers.CharField(allow_null=True, help_text="Where it should start, if the pool has several.")


class SuggestionSerializer(serializers.Serializer[Any]):
    text = serializers.CharField()
    change = serializers.DictField()
    option = QuoteOptionSerializer()


class QuoteSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    project = serializers.CharField()
    currency = serializers.CharField()
    simulated = serializers.BooleanField()
    options = QuoteOptionSerializer(many=True)
    as_written = QuoteOptionSerializer(help_text="The job unchanged.")
    suggestions = SuggestionSerializer(many=True)
    budget_left = Money(allow_null=True, help_text="Before this job. Null with no budget.")
    learned = serializers.BooleanField(help_text="False where run times fall back on time limits.")
    notes = serializers.ListField(child=serializers.CharField())
    made_at = serializers.DateTimeField()
    plans_at = serializers.DateTimeField()
    plans_age_s = serializers.FloatField()


class AccuracyQuery(serializers.Serializer[Any]):
    days = serializers.IntegerField(default=30, min_value=1, max_value=MAX_DAYS)
    simulated = serializers.BooleanField(default=None, allow_null=True)


class ScoreSerializer(serializers.Serializer[Any]):
    count = serializers.IntegerField()
    early = serializers.IntegerField()
    inside = serializers.IntegerField()
    late = serializers.IntegerField()
    share_inside = serializers.FloatField(allow_null=True)
    median_error_s = serializers.FloatField(allow_null=True)


class AccuracySerializer(serializers.Serializer[Any]):
    days = serializers.IntegerField()
    simulated = serializers.BooleanField()
    jobs = serializers.IntegerField()
    ordered_from_quotes = serializers.IntegerField()
    immediate_starts = ScoreSerializer(help_text="Of jobs that were to start now.")
    starts = ScoreSerializer(help_text="Of jobs that were to wait.")
    starts_by_limits = ScoreSerializer(help_text="The same, where there was no history.")
    finishes = ScoreSerializer(help_text="Of jobs that succeeded.")
    costs = serializers.IntegerField()
    median_cost_ratio = serializers.FloatField(allow_null=True, help_text="Real over expected.")
    over_ceiling = serializers.IntegerField()
