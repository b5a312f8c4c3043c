"""Forecasts for the hand-played pools of the core's tests."""

from dataclasses import fields

from scheduler.core.types import Request
from scheduler.forecast.experience import Experience
from scheduler.forecast.plans import Plans, plan_forward
from scheduler.forecast.quoting import Quoter
from tests.core.world import HOUR, shape


def request(gpus=1, *, at_s=0, project="p", user="u", hours=1, **settings):
    own = {field.name: settings.pop(field.name) for field in fields(Request) if field.name in settings}
    return Request(0, project, user, shape(gpus, **settings), at_s, hours * HOUR, **own)


def taught(*parts, **settings):
    """Experience of jobs that ran for those parts of their limit, thirty times over."""
    experience, past = Experience(), request(**settings)
    for part in parts * 30:
        experience.note_ended(past, part * past.limit_s)
    return experience


def plans_of(world, experience=None, progress=None):
    """They pass through their stored form, as they do between processes."""
    plans = plan_forward(world.snapshot(), world.policy, experience or Experience(), progress)
    return Plans.from_bytes(plans.to_bytes())


def of_job(world, name, experience=None, progress=None):
    number = world.names.index(name)
    return plans_of(world, experience, progress and {number: progress}).jobs.get(number)


def quote(world, gpus=1, *, experience=None, **settings):
    return Quoter(plans_of(world, experience)).forecast(request(gpus, at_s=world.now_s, **settings))
