"""A server in front of the real registry, for the behaviour that it cannot be told to have."""

import http.client
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.registry import LocalRegistry


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    cut_after: int | None = None
    """Close the connection after this many bytes of the body."""


@dataclass
class Front:
    registry: LocalRegistry
    host: str = ""
    seen: list[Request] = field(default_factory=list)
    # Answers in the registry's place, or returns None to let the request through.
    intercept: Callable[[Request], Reply | None] = lambda request: None
    # Whether to drop the connection halfway through this request's body.
    cuts: Callable[[Request], bool] = lambda request: False

    def forward(self, request: Request) -> Reply:
        context = ssl.create_default_context(cafile=self.registry.certificate)
        connection = http.client.HTTPSConnection(self.registry.host, context=context)
        try:
            headers = request.headers | {"X-Forwarded-Proto": "http"}
            connection.request(request.method, request.path, request.body, headers)
            response = connection.getresponse()
            return Reply(response.status, dict(response.getheaders()), response.read())
        finally:
            connection.close()


@contextmanager
def in_front_of(registry: LocalRegistry) -> Iterator[Front]:
    """Plain HTTP on a free loopback port."""
    front = Front(registry)

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            if (
                self.connection.recv(1, socket.MSG_PEEK) == b"\x16"
            ):  # A TLS greeting: answer as Go's server does.
                self.connection.recv(65536)
                self.connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            else:
                super().handle()

        def respond(self):
            request = Request(self.command, self.path, dict(self.headers), b"")
            front.seen.append(request)
            length = int(self.headers.get("Content-Length", 0))
            if front.cuts(request):
                self.rfile.read(length // 2)
                return
            request.body = self.rfile.read(length)
            if len(request.body) < length:
                return
            reply = front.intercept(request) or front.forward(request)
            self.send_response_only(reply.status)
            for name, value in ({"Content-Length": str(len(reply.body))} | reply.headers).items():
                if name not in ("Transfer-Encoding", "Connection"):
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(reply.body[: reply.cut_after])

        do_GET = do_HEAD = do_POST = do_PATCH = do_PUT = respond

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        front.host = f"127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield front
        finally:
            server.shutdown()
            thread.join()
