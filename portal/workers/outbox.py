"""Sending waits on other people's servers, so it has threads of its own and never holds up metering."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from portal.sign_on.standing import ask_provider_again, due_identities
from portal.workers.aside import work_alone
from projects import changes
from projects.notices.mail import send_mail_that_is_due
from projects.webhooks.outbox import send_due, webhooks_with_work

_senders = ThreadPoolExecutor(8, thread_name_prefix="outbox")
_under_way: set[str] = set()
_lock = threading.Lock()


def start_webhooks() -> None:
    for webhook_id in webhooks_with_work():
        start_once(f"webhook:{webhook_id}", partial(_send, webhook_id))


def _send(webhook_id: int) -> None:
    send_due(webhook_id)
    changes.announce(changes.webhook_topic(webhook_id))


def start_mail() -> None:
    start_once("mail", send_mail_that_is_due)


def start_sign_on_checks() -> None:
    if due_identities().exists():
        start_once("sign-on", ask_provider_again)


def start_once(name: str, work: Callable[[], None], threads: ThreadPoolExecutor = _senders) -> None:
    """A receiver has at most one thread, so a slow one cannot take them all."""
    with _lock:
        if name not in _under_way:
            _under_way.add(name)
            threads.submit(_run, name, work)


def _run(name: str, work: Callable[[], None]) -> None:
    try:
        work_alone(name, work)
    finally:
        with _lock:
            _under_way.discard(name)
