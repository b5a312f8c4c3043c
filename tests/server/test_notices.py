import email
import email.policy

import pytest
from aiosmtpd.controller import Controller

from portal.local.ports import free_port
from projects.actor import Actor
from projects.notices.mail import send_mail_that_is_due
from projects.notices.services import choose_notices, notify
from scheduler.control.tick import tick


class MailServer:
    def __init__(self):
        self.controller = Controller(self, hostname="127.0.0.1", port=free_port(), ready_timeout=60)
        self.messages = []

    async def handle_DATA(self, server, session, envelope):
        if envelope.rcpt_tos == ["full@example.com"]:
            return "552 The mailbox is full"
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mail(cast, settings):
    server = MailServer()
    settings.GPUYARD_SENDS_EMAIL, settings.GPUYARD_PUBLIC_URL = True, "https://gpuyard.example.com"
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.controller.port
    cast.owner.email = "owner@example.com"
    cast.owner.save()
    yield server
    server.controller.stop(no_assert=True)


def titles(caller):
    return [notice["title"] for notice in caller.read("/notices")["results"]]


@pytest.mark.parametrize(("wish", "expected"), [(None, ["failed"]), ("never", []), ("ended", ["failed", "succeeded"])])
def test_an_owner_hears_of_the_ends_that_they_chose(api, cast, host, wish, expected):
    if wish:
        choose_notices(actor=Actor.of(cast.owner), by_email=True, jobs=wish)
    for exit_code in (0, 1):
        job = api.owner.submit()
        host.start(job)
        host.finish(job, exit_code)
    api.owner.post(f"/jobs/{api.owner.submit()}/cancel")
    assert [title.split()[2].rstrip(":") for title in titles(api.owner)] == expected
    assert titles(api.teammate) == []


def test_a_key_is_told_once_to_each_person(api, cast):
    notify([cast.owner, cast.owner], "first", key="budget:1")
    notify([cast.owner, cast.manager], "second", key="budget:1")
    assert (titles(api.owner), titles(api.manager)) == (["first"], ["second"])


def test_mail_waits_for_its_server_and_then_comes_once_as_one_message(cast, mail, clock):
    notify([cast.owner, cast.manager], "Job 1 failed: naïve\nBcc: other@example.com", "Why.", "/jobs/1/")
    for number in range(2, 31):
        notify([cast.owner], f"Job {number} failed")
    send_mail_that_is_due()
    mail.controller.start()
    for _ in range(2):
        clock.advance(601)
        send_mail_that_is_due()

    (message,) = mail.messages
    assert (message["To"], message["Bcc"]) == ("owner@example.com", None)
    assert message["Subject"].strip() == "[GPUyard] Job 1 failed: naïve Bcc: other@example.com (and 29 more)"
    assert "https://gpuyard.example.com/jobs/1/" in message.get_content()
    assert "And 10 more." in message.get_content()


def test_one_who_wants_no_mail_still_has_the_notice(api, cast, mail):
    mail.controller.start()
    choose_notices(actor=Actor.of(cast.owner), by_email=False, jobs="failed")
    notify([cast.owner], "A budget is spent")
    send_mail_that_is_due()
    assert (mail.messages, titles(api.owner)) == ([], ["A budget is spent"])


def test_a_message_that_the_server_refuses_holds_up_no_other(cast, mail):
    mail.controller.start()
    cast.manager.email = "full@example.com"
    cast.manager.save()
    for user in (cast.manager, cast.owner):
        notify([user], "A budget is spent")
    send_mail_that_is_due()
    assert [message["To"] for message in mail.messages] == ["owner@example.com"]


def test_a_service_whose_dependency_fails_is_told_of_once(api, host):
    first = api.owner.submit()
    service = api.owner.submit(after=first, scenario="inference")
    api.owner.post(f"/jobs/{first}/cancel")
    tick()
    assert [title.partition(":")[0] for title in titles(api.owner)] == [f"Job {service} was cancelled"]
