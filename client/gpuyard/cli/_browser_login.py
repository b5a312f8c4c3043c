"""Gets a token by a code that its person confirms in the portal, from any machine's browser."""

import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from urllib.parse import urlencode

from gpuyard import ConfigError, NotFoundError
from gpuyard._http import Api
from gpuyard.cli._terminal import can_ask, note, status


def token_from_browser(url: str, authority: str | None, *, scopes: Sequence[str] | None, days: int) -> str:
    with closing(Api(url, "", authority)) as api:
        try:
            machine = socket.gethostname()[:64] or "unnamed"
            started = api.send("POST", "/logins", {"machine": machine, "scopes": scopes, "days": days})
        except NotFoundError:
            raise ConfigError(f"{url} is too old for a login through the browser. Give a token instead.") from None
        if not {"code", "secret", "interval_s"} <= started.keys():
            raise api.not_gpuyard()
        link = f"{url}/login/?{urlencode({'code': started['code']})}"
        note(f"Open this in a browser, on any machine: {link}")
        note(f"Go on there only if it shows the code {started['code']}.")
        if can_ask() and _has_desktop():
            import webbrowser

            webbrowser.open(link)
        status("Waiting for you to confirm it")
        # The server ends the wait, once the code is denied or has expired.
        while not (token := api.send("POST", "/logins/token", {"secret": started["secret"]}).get("token")):
            time.sleep(started["interval_s"])
        status("")
        return token


def _has_desktop() -> bool:
    """Without one, Python would start a text browser in this very terminal."""
    if os.environ.get("SSH_CONNECTION"):
        return False
    return sys.platform in ("darwin", "win32") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
