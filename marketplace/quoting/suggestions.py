"""The small changes that would start a job sooner, or bring it inside its budget."""

from datetime import datetime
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
        found, to_beat = [], wait(written)
        for text, choice in changes:
            if not to_beat:
                break
            seconds = wait(appraised := appraiser.appraise(choice))
            if not seconds or seconds < min(to_beat * (1 - _LEAST_GAIN), to_beat - _LEAST_GAIN_S):
                fits = "" if written.option.orderable else "fits the budget, and "
                found, to_beat = [(f"{text} it {fits}{words.starting(seconds)}.", appraised)], seconds
        return found

    if not wait(written):
        return []
    submission, timing = written.choice.submission, written.timing
    # A limit that the job is expected to run into is no advice.
    knows_length = submission.spec.simulate is not None or (timing and timing.learned)
    least_s = timing.run.likely_s if timing and timing.run and knows_length else 0
    limits = [] if submission.spec.serves else list(chooser.shorter_limits(limit_of(submission), least_s))
    found = [suggestion for changes in (limits, *chooser.other_changes()) for suggestion in best(changes)]
    return sorted(found, key=lambda suggestion: wait(suggestion[1]))[:MAX_SUGGESTIONS]
