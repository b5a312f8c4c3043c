"""Answers `POST /generate` with {"prompt": "..."}, and streams the reply as the model writes it."""

import json
import os
import signal
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from model import Model, fetch

MAX_BODY_BYTES = 4096
MAX_TOKENS = 500


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 30

    def do_GET(self):
        self.send_text(200 if self.path in ("/", "/health") else 404, ['POST {"prompt": "..."} to generate.\n'])

    def do_POST(self):
        if self.path != "/generate":
            return self.send_text(404, ["POST to generate.\n"])
        try:
            length = int(self.headers.get("Content-Length", 0))
            asked = json.loads(self.rfile.read(min(max(length, 0), MAX_BODY_BYTES)))
            prompt, max_tokens = str(asked["prompt"]), min(int(asked.get("max_tokens", 100)), MAX_TOKENS)
        except (ValueError, KeyError, TypeError, OverflowError):
            return self.send_text(400, [f'Send JSON such as {{"prompt": "Hello"}}, up to {MAX_BODY_BYTES} bytes.\n'])
        return self.send_text(200, model.reply(prompt, max_tokens))

    def send_text(self, status, pieces):
        with suppress(ConnectionError):  # The caller has heard enough.
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            for piece in filter(None, (piece.encode() for piece in pieces)):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")

    def log_request(self, *details):
        if self.path != "/health":
            super().log_request(*details)


class Server(ThreadingHTTPServer):
    daemon_threads = False  # Closing then waits for the replies that are under way.
    request_queue_size = 128


model = Model(fetch(os.environ["MODEL"]))
with Server(("127.0.0.1", int(os.environ.get("GPUYARD_PORT", 8000))), Handler) as server:
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
    print(f"The model is loaded, and listens on port {server.server_port}.")
    server.serve_forever()
