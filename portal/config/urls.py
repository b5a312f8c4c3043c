from django.urls import include, path

from agents.protocol import URL_PREFIX
from portal.api import agent_views, health_views
from portal.backoffice.site import site
from portal.metrics.views import Metrics
from portal.tls import published

urlpatterns = [
    path("api/v1/", include("portal.api.urls")),
    path(f"{URL_PREFIX.lstrip('/')}/", include(agent_views.urlpatterns)),
    path("gateway/", include("portal.gateway.views")),
    path("ca.pem", published.authority),
    path("healthz", health_views.alive),
    path("readyz", health_views.ready),
    path("metrics", Metrics.as_view()),
    path("admin/", site.urls),
    path("", include("portal.web.urls")),
]

handler400 = "portal.web.errors.bad_request"
handler403 = "portal.web.errors.forbidden"
handler404 = "portal.web.errors.not_found"
handler500 = "portal.web.errors.server_error"
