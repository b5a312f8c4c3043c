from datetime import datetime, timedelta

_SHARE_OF_AGE = 0.1


def is_due(began: datetime, mark: datetime, until: datetime, *, shortest: timedelta, longest: timedelta) -> bool:
    return until - mark >= period(mark - began, shortest=shortest, longest=longest)


def period(age: timedelta, *, shortest: timedelta, longest: timedelta) -> timedelta:
    """A young holding's cost moves often and an old one's seldom, which keeps the ledger small."""
    return min(max(age * _SHARE_OF_AGE, shortest), longest)
