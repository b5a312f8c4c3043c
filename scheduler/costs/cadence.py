from datetime import datetime, timedelta

_SHARE_OF_AGE = 0.1


def is_due(began: datetime, mark: datetime, until: datetime, *, shortest: timedelta, longest: timedelta) -> bool:
    """A young holding's cost moves often and an old one's seldom, which keeps the ledger small."""
    return until - mark >= min(max((mark - began) * _SHARE_OF_AGE, shortest), longest)
