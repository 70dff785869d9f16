"""The job's hold on a server, with small real processes in an engine's place."""

import os
import sys

import pytest

from rlbake.smoke.job.server import Server, free_port
from rlbake.smoke.job.steps import Failed

SERVING = """
import http.server, os, sys, traceback

class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, body=b""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/echo":
            return self.answer(200, body)
        try:
            [][0]
        except IndexError:
            traceback.print_exc()
        os._exit(1)

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.fixture
def start(tmp_path):
    servers = []

    def start(code):
        port = free_port()
        (tmp_path / "engine.py").write_text(code)
        command = [sys.executable, str(tmp_path / "engine.py"), str(port)]
        servers.append(Server(command, port, os.environ, tmp_path / "server.log"))
        servers[-1].wait_until_healthy()
        return servers[-1]

    yield start
    for server in servers:
        server.process.kill()
        server.process.wait()


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("raise ValueError('no kernel')", r"^ValueError: no kernel \(the server exited with code 1\)"),
        ("import os; os.kill(os.getpid(), 9)", "killed by SIGKILL .* memory runs out"),
    ],
)
def test_a_server_that_dies_as_it_starts_fails_with_the_cause_first(start, code, reason):
    with pytest.raises(Failed, match=reason) as failure:
        start(code)
    assert failure.value.log == "server.log"


def test_a_server_that_dies_in_a_request_fails_with_its_own_error_not_the_clients(start):
    server = start(SERVING)
    assert server.post("/echo", text="hello") == {"text": "hello"}
    for _ in range(2):
        with pytest.raises(Failed, match=r"^IndexError: list index out of range"):
            server.post("/generate")
