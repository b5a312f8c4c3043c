"""The `gpuyard-server` command, which is `manage.py` in a checkout."""

import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.db import OperationalError

# Django's own list has no descriptions, and buries these among its tools for developers.
OVERVIEW = """\
Usage: gpuyard-server COMMAND [OPTIONS]

Start
  up                   Run everything on this machine, as ./run does
  configure            Write an install's settings, keys and certificates
  setup                Migrate the database, and make the first operator
  serve                Run one role of the control plane

Check
  check_safety         List the settings that are unsafe for real work
  verify_pool          Check jobs, claims, logs and the ledger against each other
  verify_audit         Check that the audit trail is intact

Keep
  backup               Write the database, files and keys to one file
  verify_backup        Check a backup without restoring it
  restore              Fill an empty pool from a backup
  retention            Show what a retention period would delete, or delete it
  rotate_keys          Encrypt what is stored under the newest key
  issue_certificate    Make a certificate with the built-in authority
  issue_metrics_token  Make a token for Prometheus
  changepassword       Set a user's password

Plan
  export_trace         Write the pool's nodes and past jobs as a trace
  simulate             Replay a trace under other rules

`gpuyard-server COMMAND --help` tells more, and `gpuyard-server help` adds Django's own commands."""


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(OVERVIEW)
        return
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.config.settings")
    try:
        execute_from_command_line(sys.argv)
    except ImproperlyConfigured as error:
        print(error, file=sys.stderr)
        sys.exit(2 if sys.argv[1] == "verify_pool" else 1)  # Its 1 would say that the pool is damaged.
    except OperationalError as error:
        if sys.argv[1] == "serve" or "--traceback" in sys.argv:  # A role logs its crash, in its log's format.
            raise
        sys.exit(f"The database failed: {error}")
