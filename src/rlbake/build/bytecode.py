"""Compiles sources on all cores with the image's own Python, without writing them to disk."""

import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rlbake.base.errors import MachineError
from rlbake.base.machine import cores
from rlbake.build import earlier_bytecode
from rlbake.build.earlier_bytecode import Known, identity
from rlbake.build.inside import finish
from rlbake.oci.image import Layer
from rlbake.packages.archives import Entry

SCRIPT = Path(finish.__file__)
_BATCH_BYTES = 1 << 20


@dataclass(frozen=True)
class Source:
    path: str
    """In the image, without the leading slash."""
    size: int
    read: Callable[[], bytes]


def _field(data: bytes) -> bytes:
    return len(data).to_bytes(8, "little") + data


class Compiler:
    """A pool of compile servers. `python` is asked for only when there is something to compile."""

    def __init__(self, python: Callable[[], Path], version: str) -> None:
        self._python = python
        self._tag = "cpython-" + "".join(version.split(".")[:2])
        self._pool = ThreadPoolExecutor(cores())
        self._servers: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        self._pool.shutdown()
        for server in self._servers.values():
            server.communicate()

    def cancel(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def known_from(self, layer: Layer | None, sources: Iterable[Source]) -> Known:
        """What `layer` holds that may spare the compiling of `sources`."""
        return earlier_bytecode.read(layer, self._tag, sum(source.size for source in sources))

    def start(self, sources: Sequence[Source], known: Known | None = None) -> Iterator[Entry]:
        """Begin compiling now. The iterator gives the .pyc files, in the order of `sources`."""
        batches: list[list[Source]] = []
        room = 0
        for source in sources:
            if room <= 0:
                batches.append([])
                room = _BATCH_BYTES
            batches[-1].append(source)
            room -= source.size
        return self._results([self._pool.submit(self._entries, batch, known or {}) for batch in batches])

    @staticmethod
    def _results(futures: list[Future[list[Entry]]]) -> Iterator[Entry]:
        while futures:
            yield from futures.pop(0).result()

    def _entries(self, batch: Sequence[Source], known: Known) -> list[Entry]:
        texts = {source.path: source.read() for source in batch}
        found = {path: known.pop(identity(path, text), b"") if known else b"" for path, text in texts.items()}
        if lacking := {path: text for path, text in texts.items() if not found[path]}:
            found |= self._compile(lacking)
        return [Entry(finish.cache_path(path, self._tag), data=data) for path, data in found.items() if data]

    def _compile(self, batch: Mapping[str, bytes]) -> dict[str, bytes]:
        server = self._servers.get(thread := threading.get_ident())
        if server is None:
            server = self._servers[thread] = subprocess.Popen(
                [self._python(), "-Ss", "-X", "utf8", "-c", SCRIPT.read_text(encoding="utf-8"), "serve"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={"PYTHONHASHSEED": "0", "PYTHONSAFEPATH": "1"},
                cwd="/",
                process_group=0,  # Ctrl-C is for rlbake; a server ends when its stdin does.
            )
            # A check that runs beside the build cannot be shared between cores, so it goes first.
            os.setpriority(os.PRIO_PROCESS, server.pid, os.getpriority(os.PRIO_PROCESS, 0) + 5)
        assert server.stdin and server.stdout
        request = b"".join(
            _field(f"/{path}".encode(errors="surrogateescape")) + _field(text) for path, text in batch.items()
        )
        compiled = {}
        try:
            server.stdin.write(request + _field(b""))
            server.stdin.flush()
            for path in batch:
                prefix = server.stdout.read(8)
                data = server.stdout.read(size := int.from_bytes(prefix, "little"))
                if len(prefix) != 8 or len(data) != size:
                    raise BrokenPipeError
                compiled[path] = data
        except BrokenPipeError:
            raise MachineError(
                f"The image's Python died while compiling /{next(iter(batch))} and the files after it.",
                "It may have run out of memory. Run the command again: finished layers are kept.",
            ) from None
        return compiled
