from django.utils.crypto import salted_hmac

from scheduler.jobs.models import Member


def sealing_key(member: Member) -> str:
    """Derived, so that a node that has rebooted can be given it again, and it is stored nowhere."""
    subject = f"{member.pk}:{member.attempt.started_at.timestamp()}"
    return salted_hmac("gpuyard.member-seal", subject, algorithm="sha256").hexdigest()
