"""Sessions are stored under a digest of their key, so that a dump of the database signs nobody in.

The portal has no asynchronous view, so Django's asynchronous methods are left as they are, and find no session.
"""

from typing import Any

from django.contrib.sessions.backends import db
from django.utils import timezone

from projects.crypto import digest


class SessionStore(db.SessionStore):
    def _get_session_from_db(self) -> Any:
        live = self.model.objects.filter(expire_date__gt=timezone.now())
        if (session := live.filter(pk=_stored(self.session_key)).first()) is None:
            self._session_key = None
        return session

    def exists(self, session_key: str | None) -> bool:
        return super().exists(_stored(session_key))

    def create_model_instance(self, data: dict[str, Any]) -> Any:
        session = super().create_model_instance(data)
        session.session_key = _stored(session.session_key)
        return session

    def delete(self, session_key: str | None = None) -> None:
        if key := session_key or self.session_key:
            super().delete(_stored(key))


def _stored(key: str | None) -> str:
    return digest(key or "")[:40]  # The column's width.
