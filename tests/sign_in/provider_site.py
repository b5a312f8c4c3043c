"""django-oauth-toolkit as an OpenID provider: `python provider_site.py FOLDER PORT`.

The protocol is all the toolkit's. FOLDER/state.json says who exists, which claims they get, and which key signs.
"""

import json
import sys
import time
from pathlib import Path

import django
from django.conf import settings

FOLDER, PORT = Path(sys.argv[1]), int(sys.argv[2])
LOGIN_PAGE = """<!doctype html><html lang="en"><title>Provider</title><link rel="icon" href="data:,">
<form method="post">{% csrf_token %}{{ form.as_p }}<button>Continue</button></form>"""


def state():
    return json.loads((FOLDER / "state.json").read_text())


settings.configure(
    SECRET_KEY="for-tests-only",
    ALLOWED_HOSTS=["localhost"],
    ROOT_URLCONF=__name__,
    LOGIN_URL="/login",
    SESSION_COOKIE_NAME="provider",
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")] + ["oauth2_provider"],
    MIGRATION_MODULES=dict.fromkeys(["auth", "contenttypes", "sessions", "oauth2_provider"]),
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": FOLDER / "db",
            "OPTIONS": {"init_command": "PRAGMA synchronous=OFF", "transaction_mode": "IMMEDIATE", "timeout": 60},
        }
    },
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    MIDDLEWARE=[
        f"{__name__}.follow_state",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {
                "loaders": [("django.template.loaders.locmem.Loader", {"registration/login.html": LOGIN_PAGE})]
            },
        }
    ],
    OAUTH2_PROVIDER={
        "OIDC_ENABLED": True,
        "OIDC_RSA_PRIVATE_KEY": state()["key"],
        "PKCE_REQUIRED": True,
        "OAUTH2_VALIDATOR_CLASS": f"{__name__}.Validator",
        "SCOPES": {scope: scope for scope in ("openid", "profile", "email", "groups")},
    },
)
django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.contrib.auth.views import LoginView  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.core.servers.basehttp import run  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.http import HttpResponse, JsonResponse  # noqa: E402
from django.urls import include, path  # noqa: E402
from oauth2_provider.models import Application, RefreshToken  # noqa: E402
from oauth2_provider.oauth2_validators import OAuth2Validator  # noqa: E402
from oauth2_provider.settings import oauth2_settings  # noqa: E402


class Validator(OAuth2Validator):
    def get_id_token_dictionary(self, token, token_handler, request):
        claims, expiry = super().get_id_token_dictionary(token, token_handler, request)
        return claims | state()["people"][request.user.username], expiry


def follow_state(respond):
    def middleware(request):
        while (now := state())["hangs"]:
            time.sleep(0.2)
        if now["refuses_with"] and request.path.startswith("/o/token"):
            return JsonResponse({"error": now["refuses_with"]}, status=400)
        if now["down"]:
            return HttpResponse(status=503)
        signs = request.path.startswith("/o/token") and now["forged_key"]
        oauth2_settings.OIDC_RSA_PRIVATE_KEY = signs or now["key"]
        for name in now["people"].keys() - set(User.objects.values_list("username", flat=True)):
            User.objects.create_user(name, password=f"{name}-at-the-provider")
        RefreshToken.objects.exclude(user__username__in=now["people"]).delete()
        Application.objects.update(redirect_uris=" ".join(now["returns"]))
        return respond(request)

    return middleware


urlpatterns = [path("o/", include("oauth2_provider.urls")), path("login", LoginView.as_view())]

call_command("migrate", run_syncdb=True, verbosity=0)
Application.objects.create(
    **state()["client"],
    client_type="confidential",
    authorization_grant_type="authorization-code",
    algorithm="RS256",
    skip_authorization=True,
)
run("127.0.0.1", PORT, get_wsgi_application(), threading=True)
