"""The stack's web process. SIGHUP makes it read its certificate again, and no connection breaks."""

import signal
import sys

import uvicorn


def main(host: str, port: str, certificate_file: str = "") -> None:
    config = uvicorn.Config(
        "portal.config.asgi:application",
        host=host,
        port=int(port),
        workers=1,
        ssl_certfile=certificate_file or None,
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
        access_log=False,
        proxy_headers=False,  # GPUYARD_TRUSTED_PROXIES decides.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
        ws_ping_timeout=300,  # A pong waits behind input that a job does not read yet.
    )

    def read_again(*_: object) -> None:
        if context := getattr(config, "ssl", None):  # Until the configuration is loaded, there is none.
            context.load_cert_chain(certificate_file)

    signal.signal(signal.SIGHUP, read_again)
    uvicorn.Server(config).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
