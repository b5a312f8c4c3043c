"""Any number of chores workers share the chores, and none begins one that is under way on another."""

from typing import Any

from celery import Task

from scheduler.control.lock import lock_named, only_one


class ChoresRunAlone(Task):
    def __call__(self, *args: Any, **options: Any) -> Any:
        if not self.name.startswith("chores."):
            return self.run(*args, **options)
        with only_one(lock_named(self.name)) as admitted:
            return self.run(*args, **options) if admitted else None
