from datetime import datetime
from decimal import Decimal
from typing import Any

from rest_framework import serializers

from projects.errors import quoted
from scheduler.jobs.units import MAX_DURATION_S, parse_whole_seconds


class Money(serializers.DecimalField):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_digits=26, decimal_places=10, **options)

    def validate_precision(self, value: Decimal) -> Decimal:
        """A caller's arithmetic, such as a third of a cost, gives more decimals than are kept."""
        return super().validate_precision(round(value, 10) if value.adjusted() < 16 else value)


class Moment(serializers.DateTimeField):
    """A time: RFC 3339, or a date, which means its midnight."""

    def to_internal_value(self, value: Any) -> datetime:
        value = str(value)
        # An unescaped + in a query arrives as a space.
        text = f"{value[:-6]}+{value[-5:]}" if "T" in value and value[-6:-5] == " " else value
        try:
            moment = super().to_internal_value(text)
        except (serializers.ValidationError, ValueError):
            moment = None
        if moment is None or not 1970 <= moment.year < 9000:
            raise serializers.ValidationError(f"{quoted(value)} is not a time like 2026-03-01 or 2026-03-01T09:00:00Z.")
        return moment


class Seconds(serializers.IntegerField):
    """A number of seconds, or a duration as a job file spells it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=0, max_value=MAX_DURATION_S, **options)

    def to_internal_value(self, data: Any) -> int:
        if not isinstance(data, str):
            return super().to_internal_value(data)
        try:
            return parse_whole_seconds(data)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


class PeriodQuery(serializers.Serializer[Any]):
    project = serializers.CharField(required=False)
    to = Moment(required=False, help_text="The end, which is left out.")

    def get_fields(self) -> dict[str, Any]:
        return {**super().get_fields(), "from": Moment(required=False)}  # `from` cannot be an attribute's name.

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "from" in attrs and "to" in attrs and attrs["to"] < attrs["from"]:
            raise serializers.ValidationError({"to": "This is before `from`."})
        return attrs
