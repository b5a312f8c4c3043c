"""What a new pool starts with: an administrator, a project, example rates, and a way in for the client."""

import json
import secrets
import tomllib
from itertools import chain, count
from pathlib import Path

from django.db.models import Q
from django.utils import timezone

from billing.models import Rate
from billing.services import add_example_rates
from portal.local.files import write_private
from projects.actor import SYSTEM
from projects.authority import authority_pem
from projects.crypto import digest
from projects.models import ApiToken, Project, Role, User
from projects.services.accounts import create_token, create_user
from projects.services.projects import create_project
from projects.services.roles import set_role

ADMINISTRATOR = "admin"
PROJECT = "default"


def first_operator() -> User | None:
    return User.objects.filter(is_superuser=True, is_active=True).order_by("id").first()


def new_password() -> str:
    """Without look-alike letters or punctuation, as it is read off a terminal."""
    return "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(20))


def found_pool(password: str) -> User:
    """A pool whose last operator was switched off comes here too, and gets a new one."""
    names = chain([ADMINISTRATOR], (f"{ADMINISTRATOR}-{number}" for number in count(2)))
    name = next(name for name in names if not User.objects.filter(username__iexact=name).exists())
    administrator = create_user(actor=SYSTEM, username=name, password=password, operator=True)
    project = Project.objects.filter(slug=PROJECT).first() or create_project(actor=SYSTEM, slug=PROJECT)
    set_role(actor=SYSTEM, user=administrator, scope=project, role=Role.MANAGER)
    if not Rate.objects.exists():
        add_example_rates(actor=SYSTEM)
    return administrator


def write_client_config(user: User, path: Path, url: str) -> str:
    """Returns its token, which is the one that the file held if that still works."""
    try:
        token = str(tomllib.loads(path.read_text(errors="replace")).get("token", ""))
    except (FileNotFoundError, tomllib.TOMLDecodeError):
        token = ""
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    if not ApiToken.objects.filter(unexpired, user=user, digest=digest(token), revoked_at=None).exists():
        token = create_token(actor=SYSTEM, user=user, name="client.toml")[1]
    values = {"url": url, "token": token, "project": PROJECT}
    values |= {"ca": authority} if url.startswith("https://") and (authority := authority_pem()) else {}
    write_private(path, "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return token
