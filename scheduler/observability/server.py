"""Serves /metrics and /health-check."""

import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from ebbtide.settings.validation import host_and_port

log = logging.getLogger(__name__)


def serve(address: str, metrics: Collector, trouble: Callable[[], str]) -> None:
    """Answers in the background for as long as the process lives."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(HTTPStatus.OK, generate_latest(metrics), CONTENT_TYPE_PLAIN_0_0_4)
            elif path != "/health-check":
                self._reply(HTTPStatus.NOT_FOUND, b"There are /metrics and /health-check")
            elif why := trouble():
                self._reply(HTTPStatus.INTERNAL_SERVER_ERROR, f"Error: {why}".encode())
            else:
                self._reply(HTTPStatus.OK, b"OK")

        def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes would fill the log."""

    host, port = host_and_port(address)
    both_families = not host and socket.has_dualstack_ipv6()

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if both_families or ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True
        request_queue_size = 64

        def server_bind(self) -> None:
            if both_families:
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            super().server_bind()

        def handle_error(self, *_: object) -> None:
            if not isinstance(sys.exception(), OSError):
                log.exception("cannot answer on %s", address)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        log.error("cannot listen on %s: %s; give another --address", address, error.strerror)
        return
    threading.Thread(target=server.serve_forever, args=(3600,), name="http", daemon=True).start()
