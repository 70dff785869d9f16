"""Runs one container to its end, and removes it whatever happens."""

import codecs
import contextlib
import os
import signal
import socket
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from docker import APIClient
from docker.errors import APIError, DockerException, NotFound
from docker.utils.socket import STDERR, frames_iter

from rlbake.engine.failures import trying_to

LINES_KEPT = 50_000
_LONGEST_LINE = 1 << 24


@dataclass(frozen=True)
class RunResult:
    exit_code: int
    output: str
    """Both streams, interleaved: the last 50,000 lines."""
    stdout: str
    timed_out: bool = False
    out_of_memory: bool = False


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back a second Ctrl-C until the clean-up from the first is done."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _create(api: APIClient, spec: dict[str, Any], name: str) -> None:
    try:
        api.create_container_from_config(spec, name=name)
    except APIError as error:
        # Podman's init is a package of its own, which a host may lack.
        if "init binary" not in str(error.explanation):
            raise
        api.create_container_from_config(
            spec | {"HostConfig": spec["HostConfig"] | {"Init": False}}, name=name
        )


@contextlib.contextmanager
def container(api: APIClient, spec: dict[str, Any]) -> Iterator[str]:
    """A created container. It is named here, so it can be removed even if its creation is interrupted."""
    name = f"rlbake-{uuid.uuid4().hex[:12]}"
    try:
        with trying_to(f"create a container of {spec['Image']}"):
            _create(api, spec, name)
        yield name
    finally:
        with _uninterrupted(), trying_to(f"remove the container {name}"), contextlib.suppress(NotFound):
            _kill(api, name)  # Podman's forced removal would first wait ten seconds.
            api.remove_container(name, force=True, v=True)


def _kill(api: APIClient, name: str, number: int = signal.SIGKILL) -> None:
    with contextlib.suppress(DockerException, OSError):  # It may have just ended.
        api.kill(name, int(number))


@contextlib.contextmanager
def _started(api: APIClient, name: str, *, stdin: bool = False) -> Iterator[Any]:
    """The container's streams, attached before it starts so that no output is missed."""
    with trying_to("start the container"):
        stream = api.attach_socket(name, {"stream": 1, "stdout": 1, "stderr": 1, "stdin": int(stdin)})
    with contextlib.closing(stream):
        with trying_to("start the container"):
            api.start(name)
        yield stream


@contextlib.contextmanager
def _killed_after(api: APIClient, name: str, seconds: float | None) -> Iterator[threading.Event]:
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _kill(api, name)

    timer = threading.Timer(seconds or 0, expire)
    timer.daemon = True
    if seconds is not None:
        timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


def _lines(frames: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, str]]:
    """Whole lines of each stream. A frame can end anywhere, even inside a character."""
    decoders: dict[int, codecs.IncrementalDecoder] = {}
    pending: dict[int, str] = {}
    for stream, data in frames:
        decoder = decoders.setdefault(stream, codecs.getincrementaldecoder("utf-8")("replace"))
        *whole, pending[stream] = (pending.get(stream, "") + decoder.decode(data)).split("\n")
        if len(pending[stream]) > _LONGEST_LINE:
            whole.append(pending.pop(stream))
        yield from ((stream, line) for line in whole)
    yield from ((stream, rest) for stream, rest in pending.items() if rest)


def _final_state(api: APIClient, name: str) -> dict[str, Any]:
    with trying_to("wait for the container"):
        api.wait(name)
        state: dict[str, Any] = api.inspect_container(name)["State"]
    return state


def run(
    api: APIClient, spec: dict[str, Any], time_limit: float | None, on_output: Callable[[str], None] | None
) -> RunResult:
    kept: deque[tuple[int, str]] = deque(maxlen=LINES_KEPT)
    with (
        container(api, spec) as name,
        _started(api, name) as stream,
        _killed_after(api, name, time_limit) as expired,
    ):
        for number, line in _lines(frames_iter(stream, tty=False)):
            kept.append((number, line))
            if on_output:
                on_output(line)
        state = _final_state(api, name)
    return RunResult(
        exit_code=state["ExitCode"],
        output="".join(f"{line}\n" for _, line in kept),
        stdout="".join(f"{line}\n" for number, line in kept if number != STDERR),
        timed_out=expired.is_set(),
        out_of_memory=bool(state.get("OOMKilled")),
    )


def _forward_stdin(stream: Any) -> None:
    connection = getattr(stream, "_sock", stream)  # The SDK wraps a plain socket, but not a TLS or SSH one.
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            connection.sendall(data)
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def _handling(number: int, handler: Callable[[], None]) -> Iterator[None]:
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextlib.contextmanager
def _raw_terminal(api: APIClient, name: str) -> Iterator[None]:
    """Hand every key, Ctrl-C included, to the container's terminal, and keep its size in step."""
    import termios
    import tty

    def resize() -> None:
        with contextlib.suppress(DockerException, OSError):
            size = os.get_terminal_size(1)
            api.resize(name, height=size.lines, width=size.columns)

    saved = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        resize()
        with _handling(signal.SIGWINCH, resize):
            yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)


@contextlib.contextmanager
def signals_passed_on(send: Callable[[int], None]) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM is the job's, so that it can save a checkpoint. The second ends it."""
    passed: list[int] = []

    def pass_on(number: int) -> None:
        if passed or number == signal.SIGHUP:
            raise KeyboardInterrupt
        passed.append(number)
        send(number)

    with (
        _handling(signal.SIGINT, lambda: pass_on(signal.SIGINT)),
        _handling(signal.SIGTERM, lambda: pass_on(signal.SIGTERM)),
        contextlib.ExitStack() as hangup,
    ):
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks to outlive the terminal.
            hangup.enter_context(_handling(signal.SIGHUP, lambda: pass_on(signal.SIGHUP)))
        yield


def run_attached(api: APIClient, spec: dict[str, Any], time_limit: float | None) -> int:
    terminal = os.isatty(0) and os.isatty(1)
    spec = {**spec, "Tty": terminal, "OpenStdin": True, "StdinOnce": True, "AttachStdin": True}
    with (
        container(api, spec) as name,
        _started(api, name, stdin=True) as stream,
        _killed_after(api, name, time_limit),
        signals_passed_on(lambda number: _kill(api, name, number)),
        _raw_terminal(api, name) if terminal else contextlib.nullcontext(),
    ):
        threading.Thread(target=_forward_stdin, args=(stream,), daemon=True).start()
        # A container that ends with input unread resets the connection.
        with contextlib.suppress(ConnectionResetError):
            for number, data in frames_iter(stream, tty=terminal):
                sink = sys.stderr.buffer if number == STDERR else sys.stdout.buffer
                sink.write(data)
                sink.flush()
        exit_code: int = _final_state(api, name)["ExitCode"]
    return exit_code
