from django.http import HttpRequest, JsonResponse
from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from portal.api import (
    account_views,
    billing_views,
    catalogue_views,
    job_views,
    node_views,
    notice_views,
    progress_views,
    project_views,
    queue_views,
    quota_views,
    reservation_views,
    service_views,
    task_views,
    telemetry_views,
    upkeep_views,
    webhook_views,
)
from portal.api.problems import problem
from projects.errors import NotFound


@csrf_exempt
def no_such_route(request: HttpRequest) -> JsonResponse:
    hint = "Leave out the trailing slash." if request.path.endswith("/") else "/api/v1/docs lists them."
    return problem(NotFound(f"There is no such route. {hint}"))


app_name = "api"
urlpatterns = [
    path("jobs", job_views.Jobs.as_view()),
    path("jobs/check", job_views.JobCheck.as_view()),
    path("jobs/<int:id>", job_views.OneJob.as_view()),
    path("jobs/<int:id>/cancel", job_views.JobCancel.as_view()),
    path("jobs/<int:id>/progress", progress_views.JobProgress.as_view()),
    path("jobs/<int:id>/checkpoint", progress_views.JobCheckpoint.as_view()),
    path("jobs/<int:id>/events", job_views.JobEvents.as_view()),
    path("jobs/<int:id>/logs", job_views.JobLogs.as_view()),
    path("jobs/<int:id>/logs/download", job_views.JobLogDownload.as_view(), name="log-download"),
    path("jobs/<int:id>/outputs", job_views.JobOutputs.as_view()),
    path("jobs/<int:id>/outputs/<path:path>", job_views.JobOutput.as_view(), name="output"),
    path("jobs/<int:id>/telemetry", telemetry_views.JobTelemetry.as_view()),
    path("jobs/<int:id>/tasks", task_views.JobTasks.as_view()),
    path("jobs/<int:id>/retry", task_views.JobRetry.as_view()),
    path("jobs/<int:id>/service", service_views.OneService.as_view()),
    path("jobs/<int:id>/service/revisions", service_views.ServiceUpdate.as_view()),
    path("jobs/<int:id>/service/revisions/check", service_views.ServiceUpdateCheck.as_view()),
    path("jobs/<int:id>/service/rollback", service_views.ServiceRollback.as_view()),
    path("jobs/<int:id>/again", catalogue_views.JobAgain.as_view()),
    path("uploads", job_views.Uploads.as_view()),
    path("scenarios", catalogue_views.Scenarios.as_view()),
    path("templates", catalogue_views.Templates.as_view()),
    path("templates/<int:id>", catalogue_views.OneTemplate.as_view()),
    path("templates/<int:id>/run", catalogue_views.TemplateRun.as_view()),
    path("nodes", node_views.Nodes.as_view()),
    path("nodes/<str:name>", node_views.OneNode.as_view()),
    path("nodes/<str:name>/cordon", node_views.NodeCordon.as_view()),
    path("nodes/<str:name>/drain", node_views.NodeDrain.as_view()),
    path("nodes/<str:name>/return", node_views.NodeReturn.as_view()),
    # An older driver's MIG UUIDs have slashes in them.
    path("nodes/<str:name>/gpus/<path:uuid>/cordon", node_views.GpuCordon.as_view()),
    path("nodes/<str:name>/gpus/<path:uuid>/return", node_views.GpuReturn.as_view()),
    path("versions", upkeep_views.Versions.as_view()),
    path("recuts", upkeep_views.Recuts.as_view()),
    path("recuts/<int:id>", upkeep_views.OneRecut.as_view()),
    path("rolling-drains", upkeep_views.RollingDrains.as_view()),
    path("rolling-drains/<int:id>", upkeep_views.OneRollingDrain.as_view()),
    path("enrolment-tokens", node_views.EnrolmentTokens.as_view()),
    path("queues", queue_views.Queues.as_view()),
    path("queues/<str:name>", queue_views.OneQueue.as_view()),
    path("policy", queue_views.Policy.as_view()),
    path("quotas", quota_views.Quotas.as_view()),
    path("quotas/<int:id>", quota_views.OneQuota.as_view()),
    path("shares", quota_views.Shares.as_view()),
    path("reservations", reservation_views.Reservations.as_view()),
    path("reservations/<int:id>", reservation_views.OneReservation.as_view()),
    path("maintenance", reservation_views.MaintenanceWindows.as_view()),
    path("maintenance/<int:id>", reservation_views.OneMaintenanceWindow.as_view()),
    path("teams", project_views.Teams.as_view()),
    path("projects", project_views.Projects.as_view()),
    path("projects/<str:slug>", project_views.OneProject.as_view()),
    path("projects/<str:slug>/members", project_views.Members.as_view()),
    path("projects/<str:slug>/members/<str:username>", project_views.OneMember.as_view()),
    path("projects/<str:slug>/secrets", project_views.Secrets.as_view()),
    path("projects/<str:slug>/secrets/<str:name>", project_views.OneSecret.as_view()),
    path("projects/<str:slug>/volumes", project_views.Volumes.as_view()),
    path("projects/<str:slug>/service-accounts", project_views.ServiceAccounts.as_view()),
    path("me", account_views.Me.as_view()),
    path("tokens", account_views.Tokens.as_view()),
    path("tokens/<int:id>", account_views.OneToken.as_view()),
    path("notices", notice_views.Notices.as_view()),
    path("webhooks", webhook_views.Webhooks.as_view()),
    path("webhooks/<int:id>", webhook_views.OneWebhook.as_view()),
    path("webhooks/<int:id>/secret", webhook_views.WebhookSecret.as_view()),
    path("webhooks/<int:id>/test", webhook_views.WebhookTest.as_view()),
    path("webhooks/<int:id>/deliveries", webhook_views.Deliveries.as_view()),
    path("webhooks/<int:id>/deliveries/<int:delivery_id>/resend", webhook_views.DeliveryResend.as_view()),
    path("audit", account_views.Audit.as_view()),
    path("rates", billing_views.Rates.as_view()),
    path("usage", billing_views.Usage.as_view()),
    path("schema", SpectacularJSONAPIView.as_view(), name="schema"),
    path("docs", SpectacularSwaggerSplitView.as_view(url_name="api:schema"), name="docs"),
    re_path("", no_such_route),
]
