from django.apps import AppConfig
from django.db.models.signals import post_migrate

from marketplace.catalogue.stock import stock_catalogue


class Marketplace(AppConfig):
    name = "marketplace"

    def ready(self) -> None:
        post_migrate.connect(stock_catalogue, sender=self)
