"""A webhook that runs a provider's program on another machine, so that the server never holds its credentials.

    pip install standardwebhooks
    WEBHOOK_SECRET=whsec_... python receiver.py ./ec2 8700

It listens on loopback. Put a proxy with TLS before it, since requests hold enrolment tokens.
"""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from standardwebhooks import Webhook, WebhookVerificationError

VARIABLES = {"id": "REQUEST_ID", "size": "POOL_SIZE"}
MOST_BYTES = 65_536


def receiver(program: Path, secret: str, port: int) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            self.send_response(self.answer())
            self.end_headers()

        def answer(self) -> int:
            try:
                body = self.rfile.read(min(abs(int(self.headers["Content-Length"] or 0)), MOST_BYTES))
                asked = Webhook(secret).verify(body, dict(self.headers))["data"]
            except (WebhookVerificationError, ValueError):
                return 401
            variables = {f"GPUYARD_{VARIABLES.get(key, key.upper())}": str(value) for key, value in asked.items()}
            done = subprocess.run([program, asked["action"]], cwd=program.parent, env=os.environ | variables)
            return 502 if done.returncode else 204

    return HTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    receiver(Path(sys.argv[1]).resolve(), os.environ.pop("WEBHOOK_SECRET"), int(sys.argv[2])).serve_forever()
