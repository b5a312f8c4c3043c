from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from marketplace.quotes import quote
from marketplace.quoting.accuracy import accuracy
from portal.api import quote_serializers as shapes
from portal.api.base import View
from portal.api.job_serializers import ProjectQuery
from portal.api.parsers import JobFileParser, JsonParser
from scheduler.jobs.spec import JobSpec


class Quotes(View):
    parser_classes = [JsonParser, JobFileParser]

    @extend_schema(
        summary="Quote a job's cost and start without submitting it",
        parameters=[ProjectQuery],
        request=JobSpec,
        responses=shapes.QuoteSerializer,
    )
    def post(self, request: Request) -> Response:
        given = quote(actor=self.actor, document=request.data, **self.read_query(ProjectQuery))
        return Response(shapes.QuoteSerializer(given).data)


class QuoteAccuracy(View):
    @extend_schema(
        summary="Show how accurate quotes have been",
        parameters=[shapes.AccuracyQuery],
        responses=shapes.AccuracySerializer,
    )
    def get(self, request: Request) -> Response:
        return Response(shapes.AccuracySerializer(accuracy(self.actor, **self.read_query(shapes.AccuracyQuery))).data)
