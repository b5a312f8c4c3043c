"""Asks the running stack, as a client would, whether it is all there."""

import ssl
from collections.abc import Sequence
from datetime import datetime

import requests


def own_session(ca_file: str) -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # No proxy stands between us and our own server.
    system = ssl.get_default_verify_paths()  # Left alone, requests would not trust what a company has added there.
    session.verify = ca_file or system.cafile or system.capath or True
    return session


def missing_parts(url: str, token: str, nodes: Sequence[str], *, since: datetime, ca_file: str = "") -> str:
    """Says in words what is not ready yet. Empty when everything is."""
    with own_session(ca_file) as session:
        try:
            ready = session.get(f"{url}/readyz", timeout=10)
            if ready.status_code != 200:
                return f"/readyz, which answers {ready.status_code} {ready.text[:200]}"
            absent = set(nodes)
            page_url = f"{url}/api/v1/nodes?limit=1000"
            while page_url:
                reply = session.get(page_url, headers={"Authorization": f"Bearer {token}"}, timeout=60)
                reply.raise_for_status()
                page = reply.json()
                for node in page["results"]:
                    # The database remembers nodes from the last start, which proves nothing about this one.
                    if node["last_seen_at"] and datetime.fromisoformat(node["last_seen_at"]) >= since:
                        absent.discard(node["name"])
                page_url = page["next"]
        except requests.RequestException as error:
            return f"the web server ({error})"
    return f"{len(absent)} of the nodes, such as {min(absent)}" if absent else ""
