from django.apps import apps
from django.contrib.contenttypes.models import ContentType

from tests.access.expecting import AUDIT, FINANCE, OPERATE, PUBLIC, admin, but, page

ENTERS = but(OPERATE, finance="ok", auditor="ok")
_FINANCE = "billing.Rate billing.Charge billing.Hardware billing.SiteCost scheduler.Budget"
_AUDITORS = "projects.User projects.ApiToken projects.AuditRecord projects.Team projects.Membership"
_OPERATORS = """projects.Project projects.Storage projects.Volume projects.Destination marketplace.Scenario
    marketplace.Preset scheduler.LimitRequest scheduler.Job scheduler.Recut scheduler.RollingDrain scheduler.Cluster
    scheduler.Agent scheduler.Device scheduler.Node scheduler.Queue scheduler.Quota scheduler.Share scheduler.PoolPolicy
    scheduler.Reservation scheduler.Maintenance"""
_ANY_URL = "admin/(?P<url>.*)$"
_NOT_FOUND = but(OPERATE, operator="404", finance="404", auditor="404")


def prepare(scene):
    scene.values |= {"app_label": "billing", "url": "nothing", "object_id": scene.cast.vision.pk}
    scene.values["content_type_id"] = ContentType.objects.get_for_model(scene.cast.vision).pk


ROUTES = [
    *(admin(apps.get_model(name), finance=True) for name in _FINANCE.split()),
    *(admin(apps.get_model(name), auditor=True) for name in _AUDITORS.split()),
    *(admin(apps.get_model(name)) for name in _OPERATORS.split()),
    page("GET admin:index", ENTERS),
    page("GET admin:login", ENTERS),
    # Django sends all others on to the index.
    page("GET admin:logout", but(PUBLIC, operator="405", finance="405", auditor="405")),
    page("GET admin:password_change", ENTERS),
    page("GET admin:password_change_done", ENTERS),
    page("GET admin:jsi18n", ENTERS),
    page("GET admin:app_list", but(FINANCE, auditor="404")),
    page("GET admin:autocomplete", AUDIT, query="app_label=projects&model_name=membership&field_name=user"),
    page("GET admin:view_on_site", _NOT_FOUND),
    page(f"GET {_ANY_URL}", _NOT_FOUND),
]
