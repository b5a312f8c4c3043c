"""A Celery task's log lines carry the id of the request that asked for it, or one of its own."""

from typing import Any

from celery.signals import task_postrun, task_prerun

from agents import journal
from portal.config.request_ids import ids_for


@task_prerun.connect
def _begin(task: Any, **_: Any) -> None:
    ids = ids_for(str((task.request.headers or {}).get("request_id") or ""), "") | {"celery_task": task.name}
    task.request.ids_token = journal.ids.set(ids)


@task_postrun.connect
def _end(task: Any, **_: Any) -> None:
    journal.ids.reset(task.request.ids_token)
