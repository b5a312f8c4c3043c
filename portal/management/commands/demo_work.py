import logging
import time
from random import Random
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import Error as DatabaseError
from django.db import close_old_connections

from portal.demo.arrivals import play_a_round

log = logging.getLogger(__name__)


class Command(BaseCommand):
    help = "Keeps simulated work arriving. `up --demo` starts it."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        if not settings.GPUYARD_DEMO:
            raise CommandError("This is a part of the demo. Start that with ./run --demo.")
        dice = Random()
        while True:
            try:
                close_old_connections()
                play_a_round(dice)
            except DatabaseError as error:
                log.warning("The database cannot be reached: %s", error)
            time.sleep(dice.uniform(10, 25))
