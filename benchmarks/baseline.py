"""The baseline's side: baseline.Dockerfile, built with BuildKit's defaults up to compressed layers."""

import contextlib
import functools
import json
import os
import subprocess
import threading
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.direct import Figures
from benchmarks.measuring import measure
from benchmarks.subjects import Subject
from rlbake.engine.buildkit import buildx

DOCKERFILE = Path(__file__).with_name("baseline.Dockerfile")
IMAGE = "baseline"


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def _serving(folder: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def _lay_out(subject: Subject, context: Path, index: Path) -> None:
    """The subject's system archives and requirements in `context`, and its wheels in `index`."""
    measure(subject.command("context", context))
    for wheel in context.glob("wheels/*/*.whl"):
        if not (index / wheel.name).exists():
            os.link(wheel, index / wheel.name)
    requirements = "".join(path.read_text() for path in sorted(context.glob("wheels/*/order.txt")))
    (context / "requirements.txt").write_text(requirements)


def _docker(*arguments: str) -> str:
    return subprocess.run(["docker", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def _prune(*kinds: str) -> None:
    for kind in kinds:
        measure([*buildx(), "prune", "--all", "--force", f"--filter=type={kind}"])


def _size(name: str) -> int:
    """Of an image that is not unpacked, this is the size of its compressed layers."""
    return int(json.loads(_docker("image", "inspect", name))[0]["Size"])


def builds(subject: Subject, changed: Subject, folder: Path) -> Figures:
    """Needs an empty engine with the containerd store, where an image is compressed as it is built."""
    context, index = folder / "context", folder / "index"
    index.mkdir(parents=True)
    with _serving(index) as address:
        # The host's network is for reaching the index on loopback.
        build = [*buildx(), "build", "--progress=plain", "--network=host", "--provenance=false"]
        build += [f"--file={DOCKERFILE}", f"--build-arg=INDEX={address}", str(context)]
        warm = [*build, "--target=warm", "--output=type=cacheonly"]

        def pushable(name: str) -> list[str]:
            return [*build, f"--output=type=image,name={name},unpack=false"]

        _lay_out(subject, context, index)
        measure(warm)
        _prune("regular", "source.local")
        yield "first_seconds", measure(pushable(IMAGE)).seconds
        yield "image_bytes", _size(IMAGE)
        yield "unchanged_seconds", sorted(measure(pushable(IMAGE)).seconds for _ in range(3))[1]

        # The first image makes room for the second. Its system layers are made again, untimed.
        _docker("image", "rm", IMAGE)
        _prune("regular")
        _lay_out(changed, context, index)
        measure(warm)
        measure([*pushable("system"), "--target=system"])
        yield "changed_seconds", measure(pushable(IMAGE)).seconds
        yield "changed_bytes", _size(IMAGE) - _size("system")

    _docker("image", "rm", "system")
    _prune("regular", "source.local", "exec.cachemount")
    # The engine unpacks an image for its first container.
    yield (
        "load_seconds",
        measure(["docker", "create", "--network=none", "--name=first", IMAGE, "true"]).seconds,
    )
    listing = _docker(
        "run", "--rm", "--network=none", IMAGE, "sh", "-c", "ls -d /opt/venv/lib/*/*/*.dist-info"
    )
    assert len(listing.split()) == len(changed.lock.packages), "the baseline did not install the lock"
