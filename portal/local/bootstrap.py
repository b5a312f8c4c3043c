"""Migrates the database and fills it, as a process of its own. Reads a request, and prints the reply."""

import sys

import django
from django.db import OperationalError, connection

from portal.local.errors import StackError
from portal.local.handover import BootstrapRequest
from portal.roles import database
from portal.roles.options import RoleError
from portal.safety.verdict import require_safety
from projects.errors import Refusal


def main() -> None:
    request = BootstrapRequest.model_validate_json(sys.stdin.read())
    django.setup()
    from portal.local import contents  # Models can be imported only now.

    require_safety()
    try:
        connection.ensure_connection()
    except OperationalError as error:
        sys.exit(f"Cannot reach the database that DATABASE_URL names: {error}")
    try:
        with database.only_setup():
            database.migrate()
            print(contents.provide(request).model_dump_json())
    except (StackError, RoleError, Refusal) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
