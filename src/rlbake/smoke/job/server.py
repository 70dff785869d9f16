"""An engine's HTTP server as a child process, on loopback."""

import contextlib
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import causes
from .steps import Failed

_HOST = "127.0.0.1"


def free_port() -> int:
    """Not one that the kernel picks: SGLang adds 10,000 for another port, which must not overflow."""
    while True:
        with socket.socket() as listener, contextlib.suppress(OSError):
            listener.bind((_HOST, port := random.randrange(20000, 30000)))
            return port


class Server:
    """No call here has a time limit of its own: the supervisor holds one over the whole step."""

    def __init__(self, command: Sequence[str], port: int, env: Mapping[str, str], log: Path) -> None:
        self.port = port
        self.log = log
        with log.open("w") as file:
            print("$", *command, file=file, flush=True)
            self.process = subprocess.Popen(
                command, stdout=file, stderr=subprocess.STDOUT, env=env, start_new_session=True
            )

    def _failure(self, symptom: str, since: int) -> Failed:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(3)  # It may still be writing its traceback.
        if self.process.returncode is not None:
            symptom = f"the server {causes.ending(self.process.returncode)}"
        return Failed(causes.cause_first(causes.tail(self.log, since), symptom), log=self.log.name)

    def _call(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        # http.client, unlike urllib, never sends loopback traffic to the user's proxy.
        with contextlib.closing(http.client.HTTPConnection(_HOST, self.port)) as connection:
            payload = None if body is None else json.dumps(body)
            connection.request(method, path, payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait_until_healthy(self) -> None:
        while self.process.poll() is None:
            with contextlib.suppress(OSError, http.client.HTTPException):
                if self._call("GET", "/health")[0] == 200:
                    return
            time.sleep(0.25)
        raise self._failure("the server did not start", 0)

    def post(self, path: str, **body: Any) -> Any:
        since = self.log.stat().st_size if self.process.poll() is None else 0
        try:
            status, answer = self._call("POST", path, body)
        except (OSError, http.client.HTTPException) as error:
            raise self._failure(f"{path}: {error}", since) from None
        if status != 200:
            raise self._failure(f"{path} answered {status}: {answer.decode(errors='replace')[:400]}", since)
        return json.loads(answer) if answer.startswith((b"{", b"[")) else None
