import json

import pytest
from aiosmtpd.controller import Controller

from portal.local.ports import free_port
from tests.support.receivers import Receiver
from tests.support.stack import wait_until


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope.content.decode())
        return "250 OK"


@pytest.mark.drill
def test_a_stall_is_mailed_and_posted_while_beat_and_both_workers_are_frozen(new_stack, request):
    mailbox, receiver = Mailbox(), Receiver()
    smtp = Controller(mailbox, hostname="127.0.0.1", port=free_port(), ready_timeout=60)
    for server in (smtp, receiver):
        server.start()
        request.addfinalizer(server.stop)
    stack = new_stack(env={"GPUYARD_EMAIL_URL": f"smtp://127.0.0.1:{smtp.port}"}).start()
    script = f"""from projects.models import Destination, User
User.objects.update(email="operator@example.com")
Destination.objects.create(host="127.0.0.1", port={receiver.port}, plain_http=True)"""
    assert stack.manage("shell", "-c", script).returncode == 0
    stack.api("POST", "webhooks", {"url": receiver.url, "events": ["alert.*"]})
    stack.api("PATCH", "alert-rules/scheduler_stalled", {"threshold": 15, "clear_s": 0})

    def events():
        return [(it["type"], it["data"]["kind"]) for it in (json.loads(post.body) for post in receiver.received)]

    frozen = [stack.children()[name] for name in ("beat", "scheduler", "chores")]
    for process in frozen:
        process.suspend()
    try:
        wait_until(lambda: mailbox and events(), "the mail and the event")
    finally:
        for process in frozen:
            process.resume()
    assert "The scheduler has stalled" in mailbox[0]
    wait_until(lambda: len(events()) > 1, "the alert's end")
    assert events() == [("alert.fired", "scheduler_stalled"), ("alert.resolved", "scheduler_stalled")]
