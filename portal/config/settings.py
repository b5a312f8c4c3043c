"""Settings come from the environment; docs/settings.md lists them."""

from pathlib import Path

import django_stubs_ext

from portal.config.connections import PATIENCE, application_name, verifying_redis_url
from portal.config.environment import Environment
from portal.config.files import file_storage
from portal.config.keeping import days_by_part, telemetry_days
from portal.config.logs import logging_for

django_stubs_ext.monkeypatch()
env = Environment()

DATA_DIR = Path(env.str("GPUYARD_DATA_DIR", default=".gpuyard")).resolve()
# The one-command stack leaves its addresses and keys here, so that other management commands find it.
if (DATA_DIR / "stack.env").is_file():
    env.read_env(DATA_DIR / "stack.env")

# A wheel carries templates and static files inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parent.parent
_ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

GPUYARD_TRIAL = env.bool("GPUYARD_TRIAL", default=False)
GPUYARD_DEMO = GPUYARD_TRIAL and env.bool("GPUYARD_DEMO", default=False)
GPUYARD_ENCRYPTION_KEYS = env.list("GPUYARD_ENCRYPTION_KEYS", default=[])
GPUYARD_AUDIT_KEYS = env.list("GPUYARD_AUDIT_KEYS", default=[])
GPUYARD_STALE_AFTER_DAYS = env.int("GPUYARD_STALE_AFTER_DAYS", default=90)
GPUYARD_REVIEW_EVERY_DAYS = env.int("GPUYARD_REVIEW_EVERY_DAYS", default=90)
GPUYARD_CA_FILE = env.str("GPUYARD_CA_FILE", default="")
GPUYARD_TLS_CERT = env.str("GPUYARD_TLS_CERT", default="").strip()
GPUYARD_TRUSTED_PROXIES = env.list(
    "GPUYARD_TRUSTED_PROXIES", default=env.list("FORWARDED_ALLOW_IPS", default=["127.0.0.1"])
)
GPUYARD_ACCEPT_RISKS = env.list("GPUYARD_ACCEPT_RISKS", default=[])
GPUYARD_CURRENCY = env.str("GPUYARD_CURRENCY", default="USD")
GPUYARD_CEILING_WATTS = env.int("GPUYARD_CEILING_WATTS", default=1000)
GPUYARD_CEILING_EGRESS_GIB = env.int("GPUYARD_CEILING_EGRESS_GIB", default=10)
GPUYARD_DEFAULT_IMAGE = env.str("GPUYARD_DEFAULT_IMAGE", default="pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime")
GPUYARD_GRACE_S = env.int("GPUYARD_GRACE_S", default=30)
GPUYARD_NODE_LOST_AFTER_S = env.int("GPUYARD_NODE_LOST_AFTER_S", default=90)
GPUYARD_MAX_PROCESSES = env.int("GPUYARD_MAX_PROCESSES", default=8192)
GPUYARD_MAX_LOG_BYTES = env.int("GPUYARD_MAX_LOG_MIB", default=100) * 2**20
GPUYARD_MAX_LOG_LINES = env.int("GPUYARD_MAX_LOG_LINES", default=2_000_000)
GPUYARD_MAX_UPLOAD_BYTES = env.int("GPUYARD_MAX_UPLOAD_MIB", default=500) * 2**20
GPUYARD_MAX_OUTPUT_BYTES = env.int("GPUYARD_MAX_OUTPUT_MIB", default=20_480) * 2**20
GPUYARD_MAX_OUTPUT_FILES = env.int("GPUYARD_MAX_OUTPUT_FILES", default=10_000)
GPUYARD_KEEP_DAYS = days_by_part(env.ENVIRON)
GPUYARD_KEEP_TELEMETRY_DAYS = telemetry_days(env.ENVIRON)
GPUYARD_AGENT_REDIS_ADDRESS = env.str("GPUYARD_AGENT_REDIS_ADDRESS", default="")
GPUYARD_PROVIDER_DIR = env.str("GPUYARD_PROVIDER_DIR", default="")
GPUYARD_PROVIDER_TIMEOUT_S = env.int("GPUYARD_PROVIDER_TIMEOUT_S", default=120)
GPUYARD_PUBLIC_URL = env.str("GPUYARD_PUBLIC_URL", default="").rstrip("/")

GPUYARD_GATEWAY_URL = env.str("GPUYARD_GATEWAY_URL", default="").rstrip("/")
GPUYARD_GATEWAY_DOMAIN = env.str("GPUYARD_GATEWAY_DOMAIN", default="").lower().strip("*. ")
GPUYARD_GATEWAY_HOST = env.str("GPUYARD_GATEWAY_HOST", default="").lower().strip()
GPUYARD_GATEWAY_PORTS = env.list("GPUYARD_GATEWAY_PORTS", cast=int, default=[])
GPUYARD_NOTEBOOK_IDLE_S = env.int("GPUYARD_NOTEBOOK_IDLE_S", default=3600)

GPUYARD_OIDC_ISSUER = env.str("GPUYARD_OIDC_ISSUER", default="").strip()
GPUYARD_OIDC_CLIENT_ID = env.str("GPUYARD_OIDC_CLIENT_ID", default="").strip()
GPUYARD_OIDC_CLIENT_SECRET = env.str("GPUYARD_OIDC_CLIENT_SECRET", default="").strip()
GPUYARD_OIDC_NAME = env.str("GPUYARD_OIDC_NAME", default="") or "single sign-on"
GPUYARD_OIDC_SCOPES = env.str("GPUYARD_OIDC_SCOPES", default="")
GPUYARD_OIDC_CA_FILE = env.str("GPUYARD_OIDC_CA_FILE", default="")
GPUYARD_OIDC_USERNAME_CLAIM = env.str("GPUYARD_OIDC_USERNAME_CLAIM", default="preferred_username")
GPUYARD_OIDC_GROUPS_CLAIM = env.str("GPUYARD_OIDC_GROUPS_CLAIM", default="groups")
GPUYARD_OIDC_ALLOWED_GROUPS = [group.strip() for group in env.list("GPUYARD_OIDC_ALLOWED_GROUPS", default=[])]
GPUYARD_OIDC_RECHECK_S = env.int("GPUYARD_OIDC_RECHECK_S", default=600)
GPUYARD_OIDC_LAPSE_AFTER_S = env.int("GPUYARD_OIDC_LAPSE_AFTER_S", default=24 * 3600)
GPUYARD_REQUESTS_PER_MINUTE = env.int("GPUYARD_REQUESTS_PER_MINUTE", default=12_000)
GPUYARD_DEAR_REQUESTS_PER_MINUTE = env.int("GPUYARD_DEAR_REQUESTS_PER_MINUTE", default=600)

GPUYARD_SENDS_EMAIL = bool(env.str("GPUYARD_EMAIL_URL", default=""))
if GPUYARD_SENDS_EMAIL:
    vars().update(env.mail_server("GPUYARD_EMAIL_URL"))
DEFAULT_FROM_EMAIL = env.str("GPUYARD_EMAIL_FROM", default="GPUyard <gpuyard@localhost>")
EMAIL_TIMEOUT = 15

# Left empty, these fail on first use, so that `up` and other commands that need none of them can start.
SECRET_KEY = env.str("GPUYARD_SECRET_KEY", default="")
REDIS_URL = verifying_redis_url(env.redis("REDIS_URL", default="redis://127.0.0.1:6379/0"), GPUYARD_CA_FILE)
DATABASES = {"default": env.database("DATABASE_URL", default="postgresql:///gpuyard")}
DATABASES["default"] |= {"ENGINE": "portal.config.database", "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
DATABASES["default"]["OPTIONS"] = PATIENCE | DATABASES["default"].get("OPTIONS", {})
DATABASES["default"]["OPTIONS"]["fallback_application_name"] = application_name(GPUYARD_ENCRYPTION_KEYS)

DEBUG = False
ALLOWED_HOSTS = env.list("GPUYARD_ALLOWED_HOSTS", default=["127.0.0.1", "localhost", "[::1]"])
TIME_ZONE = env.time_zone("GPUYARD_TIME_ZONE")
USE_I18N = False
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
ROOT_URLCONF = "portal.config.urls"
DATA_UPLOAD_MAX_MEMORY_SIZE = 2**20

INSTALLED_APPS = [
    "portal",
    "marketplace",
    "scheduler",
    "billing",
    "projects",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "channels",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "guardian",
    "rest_framework",
]

MIDDLEWARE = [
    "portal.config.request_ids.identify_requests",
    "portal.metrics.requests.count_requests",
    "portal.identity.headers.security_headers",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "portal.identity.refusals.audit_refusals",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "portal.demo.label.demo",
            ],
            "libraries": {"portal": "portal.web.tags", "idle": "portal.web.idle_tags"},
        },
    }
]

# WhiteNoise indexes the files where they lie, so there is no collectstatic step to forget.
STATIC_URL = "/static/"
STATICFILES_DIRS = [_ASSETS / "static"]
WHITENOISE_USE_FINDERS = True
MEDIA_ROOT = Path(env.str("GPUYARD_FILES_DIR", default="").strip() or DATA_DIR / "files").absolute()
STORAGES = {
    "default": file_storage(env.ENVIRON),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
FILE_UPLOAD_PERMISSIONS = 0o600
FILE_UPLOAD_DIRECTORY_PERMISSIONS = 0o700

AUTH_USER_MODEL = "projects.User"
AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend", "guardian.backends.ObjectPermissionBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
ANONYMOUS_USER_NAME = None
LOGIN_URL = "/sign-in/"
LOGIN_REDIRECT_URL = "/"
CSRF_COOKIE_HTTPONLY = True
GPUYARD_HSTS_S = env.int("GPUYARD_HSTS_S", default=180 * 24 * 3600)
CSRF_FAILURE_VIEW = "portal.web.errors.stale_form"
SESSION_ENGINE = "portal.identity.sessions"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = not GPUYARD_TRIAL
if GPUYARD_GATEWAY_DOMAIN and not GPUYARD_TRIAL:
    # A browser lets no other host set such a cookie, not even a job's page under the same parent domain.
    SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "__Host-sessionid", "__Host-csrftoken"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "portal.api.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    # `portal.api.base.View` demands an actor, and the services check its rights.
    "DEFAULT_PERMISSION_CLASSES": [],
    "DEFAULT_PARSER_CLASSES": ["portal.api.parsers.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "portal.api.parsers.AlwaysJson",
    "DEFAULT_PAGINATION_CLASS": "portal.api.pagination.Pages",
    "DEFAULT_SCHEMA_CLASS": "portal.api.schema.Schema",
    "EXCEPTION_HANDLER": "portal.api.problems.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "GPUyard API",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_NAME_OVERRIDES": {
        "JobState": "scheduler.jobs.states.State",
        "WindowState": "portal.api.reservation_views.WINDOW_STATES",
        "Span": ["rack", "fabric", "cluster"],
        "MoveState": "scheduler.clusters.models.MoveState",
        "RecutState": "scheduler.inventory.models.RecutState",
        "DeliveryState": "projects.webhooks.models.DeliveryState",
        "IdleAction": "scheduler.idle.models.IdleAction",
        "PoolMode": "scheduler.scaling.models.Mode",
        "EgressMode": "scheduler.isolation.models.Egress",
        "NodeState": "scheduler.inventory.models.NodeState",
    },
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

# The socket timeout must outlast channels_redis's five-second blocking read, or an idle socket crashes.
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.core.RedisChannelLayer",
        "CONFIG": {"hosts": [{"address": REDIS_URL, "socket_timeout": 15, "socket_connect_timeout": 2}]},
    }
}

LOGGING = logging_for(
    env.str("GPUYARD_LOG_FORMAT", default="text"),
    env.str("GPUYARD_LOG_LEVEL", default="INFO"),
    secrets=[SECRET_KEY, GPUYARD_OIDC_CLIENT_SECRET, *GPUYARD_ENCRYPTION_KEYS, *GPUYARD_AUDIT_KEYS],
)
