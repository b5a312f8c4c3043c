"""Django imports this module at start-up. Importing the others registers their models."""

from portal.backoffice import (  # noqa: F401
    accounts,
    budgets,
    catalogue,
    fleet,
    idle,
    isolation,
    jobs,
    money,
    pool,
    projects,
    scaling,
    sharing,
    sign_on,
    upkeep,
    volumes,
    webhooks,
)
