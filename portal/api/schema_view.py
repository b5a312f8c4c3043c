from typing import Any, ClassVar

from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.request import Request
from rest_framework.response import Response


class SchemaView(SpectacularJSONAPIView):
    """Drawn once in each process: it takes long, never changes, and anyone may ask for it."""

    _drawn: ClassVar[list[Response]] = []

    @extend_schema(exclude=True)
    def get(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        if not self._drawn:
            self._drawn.append(super().get(request, *args, **kwargs))
        first = self._drawn[0]
        return Response(first.data, headers={"Content-Disposition": first["Content-Disposition"]})
