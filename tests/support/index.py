"""A package index and file server on loopback, which can be told to misbehave."""

import base64
import contextlib
import hashlib
import html
import json
import os
import re
import socket
import threading
import urllib.parse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from support.packages import make_sdist, make_wheel


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    range: str | None
    authorization: str | None


@dataclass(frozen=True)
class _Upload:
    filename: str
    sha256: str
    size: int
    day: str
    yanked: bool
    requires_python: str | None


class Index:
    """Projects under /simple/NAME/, and every file of `folder` under /files/, listed at /flat/."""

    def __init__(self, folder: Path, address: str) -> None:
        self.folder = folder
        self.address = address
        self.url = f"{address}/simple"
        self.projects: dict[str, dict[str, _Upload]] = defaultdict(dict)
        self.requests: list[Request] = []
        self.login: tuple[str, str] | None = None
        self.html_only = False
        self.hashes = True
        self.ranges = True
        # By file name, what the next requests for it get instead: an HTTP status, or "cut" (half the body).
        self.faults: dict[str, list[int | str]] = {}

    def publish(
        self, file: Path, *, day: str = "2024-01-01", yanked: bool = False, requires_python=None
    ) -> Path:
        """List a file that lies in `folder`."""
        parse = parse_wheel_filename if file.suffix == ".whl" else parse_sdist_filename
        data = file.read_bytes()
        upload = _Upload(file.name, hashlib.sha256(data).hexdigest(), len(data), day, yanked, requires_python)
        self.projects[parse(file.name)[0]][file.name] = upload
        return file

    def wheel(
        self,
        name: str,
        version: str = "1.0",
        *,
        day="2024-01-01",
        yanked=False,
        requires_python=None,
        **wheel,
    ) -> Path:
        file = make_wheel(self.folder, name, version, **wheel)
        return self.publish(file, day=day, yanked=yanked, requires_python=requires_python)

    def sdist(self, name: str, version: str = "1.0", *, day="2024-01-01", **project) -> Path:
        return self.publish(make_sdist(self.folder, name, version, **project), day=day)

    def file_url(self, file: Path) -> str:
        return f"{self.address}/files/{urllib.parse.quote(file.name)}"

    def downloads(self, file: Path) -> list[Request]:
        return [r for r in self.requests if (r.method, r.path) == ("GET", f"/files/{file.name}")]

    def use(self, monkeypatch, home: Path) -> None:
        """Make this the only index that uv and rlbake know, with uv's settings and cache under `home`."""
        for name in list(os.environ):
            if name.startswith("UV_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("UV_DEFAULT_INDEX", self.url)
        monkeypatch.setenv("UV_CACHE_DIR", str(home / "uv-cache"))
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        monkeypatch.setenv("NETRC", str(home / "netrc"))


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments) -> None:
        pass

    def do_GET(self) -> None:
        index: Index = self.server.index
        path = urllib.parse.unquote(self.path.partition("?")[0])
        given = self.headers["Authorization"]
        index.requests.append(Request(self.command, path, self.headers["Range"], given))
        kind, _, name = path.strip("/").partition("/")
        if index.login and given != "Basic " + base64.b64encode(":".join(index.login).encode()).decode():
            self._send(401, headers={"WWW-Authenticate": 'Basic realm="index"'})
        elif kind == "simple" and index.projects.get(name):
            self._project(index, name)
        elif kind == "flat":
            links = (f'<a href="/files/{file.name}">{file.name}</a>' for file in index.folder.iterdir())
            self._send(404 if name else 200, "".join(links).encode(), {"Content-Type": "text/html"})
        elif kind == "files" and "/" not in name and (index.folder / name).is_file():
            self._file(index, name)
        else:
            self._send(404)

    do_HEAD = do_GET

    def _project(self, index: Index, name: str) -> None:
        files = [
            {
                "filename": upload.filename,
                "url": f"../../files/{urllib.parse.quote(upload.filename)}",
                "hashes": {"sha256": upload.sha256} if index.hashes else {},
                "size": upload.size,
                "upload-time": f"{upload.day}T12:00:00Z",
                "yanked": upload.yanked,
                "requires-python": upload.requires_python,
            }
            for upload in index.projects[name].values()
        ]
        if "json" in self.headers.get("Accept", "") and not index.html_only:
            page = json.dumps({"meta": {"api-version": "1.1"}, "name": name, "files": files})
            kind = "application/vnd.pypi.simple.v1+json"
        else:
            page, kind = "".join(map(_link, files)), "text/html"
        self._send(200, page.encode(), {"Content-Type": kind, "Cache-Control": "no-store"})

    def _file(self, index: Index, name: str) -> None:
        fault = index.faults[name].pop(0) if self.command == "GET" and index.faults.get(name) else None
        if isinstance(fault, int):
            return self._send(fault)
        data, status = (index.folder / name).read_bytes(), 200
        headers = {"Accept-Ranges": "bytes"} if index.ranges else {}
        if index.ranges and (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")):
            first = int(wanted[1]) if wanted[1] else max(len(data) - int(wanted[2]), 0)
            last = min(int(wanted[2]), len(data) - 1) if wanted[1] and wanted[2] else len(data) - 1
            if first >= len(data):
                return self._send(416, headers={"Content-Range": f"bytes */{len(data)}"})
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            data, status = data[first : last + 1], 206
        return self._send(status, data, headers, cut=fault == "cut")

    def _send(self, status: int, body: bytes = b"", headers: dict | None = None, cut: bool = False) -> None:
        self.send_response(status)
        for key, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2] if cut else body)


def _link(file: dict) -> str:
    fragment = "".join(f"#{kind}={digest}" for kind, digest in file["hashes"].items())
    return f'<a href="{html.escape(file["url"] + fragment)}">{file["filename"]}</a>\n'


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[Index]:
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.index = Index(folder, f"http://127.0.0.1:{server.server_port}")
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield server.index
        finally:
            server.shutdown()
            thread.join()


@contextlib.contextmanager
def refusing() -> Iterator[str]:
    """The address of a port that is ours and accepts no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
