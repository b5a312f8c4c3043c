"""The small changes that would start a job sooner, or bring it inside its budget."""

from bisect import bisect_left
from datetime import datetime
from functools import cache
from math import inf

from marketplace.quoting import words
from marketplace.quoting.appraisal import Appraised, Appraiser, wait_s
from marketplace.quoting.choices import Choice, Chooser
from marketplace.quoting.timing import limit_of

MAX_SUGGESTIONS = 3
# A smaller gain is lost in a forecast's error.
_LEAST_GAIN, _LEAST_GAIN_S = 0.25, 60


def suggest_changes(
    written: Appraised, chooser: Chooser, appraiser: Appraiser, now: datetime
) -> list[tuple[str, Appraised]]:
    """The best of each kind of change, the soonest first."""

    def wait(appraised: Appraised) -> float:
        seconds = wait_s(appraised.timing, now)
        return seconds if appraised.option.orderable and seconds is not None else inf

    def best(changes: list[tuple[str, Choice]]) -> list[tuple[str, Appraised]]:
        """The smallest change that starts it now, or else the smallest that gains enough. Each try is dear."""
        tried = cache(lambda place: appraiser.appraise(changes[place][1]))
        enough_s = min(wait(written) * (1 - _LEAST_GAIN), wait(written) - _LEAST_GAIN_S)
        last = len(changes) - 1
        if last < 0 or (wait(tried(last)) and wait(tried(last)) >= enough_s):
            return []
        goal_s = enough_s if wait(tried(last)) else 0
        place = bisect_left(range(last), True, key=lambda it: not wait(tried(it)) or wait(tried(it)) < goal_s)
        fits = "" if written.option.orderable else "fits the budget, and "
        return [(f"{changes[place][0]} it {fits}{words.starting(wait(tried(place)))}.", tried(place))]

    if not wait(written):
        return []
    submission, timing = written.choice.submission, written.timing
    # A limit that the job is expected to run into is no advice.
    knows_length = submission.spec.simulate is not None or (timing and timing.learned)
    least_s = timing.run.likely_s if timing and timing.run and knows_length else 0
    limits = [] if submission.spec.serves else list(chooser.shorter_limits(limit_of(submission), least_s))
    found = [suggestion for changes in (limits, *chooser.other_changes()) for suggestion in best(changes)]
    return sorted(found, key=lambda suggestion: wait(suggestion[1]))[:MAX_SUGGESTIONS]
