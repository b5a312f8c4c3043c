from tests.access.expecting import alike, but, socket

_SEES = "ok ok ok ok ok closed"
# Whoever is let in is then told that this is no request.
_NONSENSE = b"\x03?"

ROUTES = [
    socket("ws/jobs/{jobs}/logs", f"{_SEES} ok"),
    socket("ws/jobs/{jobs}/session", but("400 400 400 403 403 404 403", nobody="401"), _NONSENSE),
    socket("ws/changes", "ok ok ok ok ok ok closed", query="topics=pool"),
    socket("ws/changes", f"{_SEES} closed", query="topics=job.{jobs}"),
    socket("ws/nothing", alike("closed")),
]
