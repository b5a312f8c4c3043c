"""A row holds all the readings of one node or member at one time, laid out as `layout` says."""

from django.contrib.postgres.fields import ArrayField
from django.db import models

from scheduler.jobs.models import Member


class RealField(models.FloatField):
    """Seven digits are more than any sensor has, and take half the room."""

    def db_type(self, connection: object) -> str:
        return "real"


class Sample(models.Model):
    """The means over `step_s` from `at`. It has no foreign key, so that writing it locks no node and no member."""

    pk = models.CompositePrimaryKey("subject", "step_s", "at", "devices")
    subject = models.BigIntegerField()
    at = models.DateTimeField()
    step_s = models.IntegerField()
    devices = ArrayField(models.BigIntegerField())
    readings = ArrayField(RealField(null=True))

    class Meta:
        abstract = True
        indexes = [models.Index(fields=["step_s", "at"], name="%(class)s_by_age")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.at}"


class NodeSample(Sample):
    pass


class MemberSample(Sample):
    pass


class SampleMark(models.Model):
    """The samples of this step are complete up to `until`. Whoever writes some locks the row."""

    step_s = models.IntegerField(primary_key=True)
    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.step_s} s until {self.until}"


class MemberSummary(models.Model):
    """What outlasts a member's samples. It holds those from before `until`."""

    member = models.OneToOneField(Member, primary_key=True, on_delete=models.CASCADE, db_constraint=False)
    until = models.DateTimeField()
    devices = ArrayField(models.BigIntegerField())
    counts = ArrayField(models.IntegerField())
    sums = ArrayField(models.FloatField(null=True))
    peaks = ArrayField(RealField(null=True))

    def __str__(self) -> str:
        return f"summary of member:{self.pk}"
