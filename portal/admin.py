"""Django imports this module at start-up. Importing the others registers their models."""

from portal.backoffice import accounts, catalogue, fleet, jobs, money, pool, projects, sharing, upkeep, webhooks  # noqa: F401
