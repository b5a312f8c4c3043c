"""A webhook's receiver, on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from portal.local.ports import free_port
from projects.webhooks.models import Destination

_PORT = free_port()
HOOK_URL = f"http://127.0.0.1:{_PORT}/hook"  # Saved by tests that send nothing.


def a_webhook(api):
    """The ids of a webhook of `vision`, and of a delivery that waits."""
    Destination.objects.create(host="127.0.0.1", port=_PORT, plain_http=True)
    webhook = api.manager.create("/webhooks", project="vision", url=HOOK_URL)["id"]
    return webhook, api.manager.create(f"/webhooks/{webhook}/test")["id"]


class Receiver:
    """It is down until `start`. It gives the `replies`, each a status and headers, and after them 204."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook"
        self.received, self.replies, self.server = [], [], None

    def start(self, tls=None):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.received.append(SimpleNamespace(path=self.path, headers=dict(self.headers), body=body))
                reply = receiver.replies.pop(0) if receiver.replies else (204, {})
                if callable(reply):
                    return reply(self.wfile)
                self.send_response(reply[0])
                for name, value in reply[1].items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        if self.server:
            self.server.shutdown()
            self.server.server_close()
