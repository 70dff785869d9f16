"""Lists a project's files on the indexes that the user's uv settings name."""

import functools
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import httpx
from packaging.utils import canonicalize_name

from rlbake.base.errors import InputError, MachineError
from rlbake.net import http, uv_settings

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"


@dataclass(frozen=True)
class IndexFile:
    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    upload_time: str | None = None
    requires_python: str | None = None
    yanked: bool = False


@dataclass(frozen=True)
class Index:
    urls: tuple[str, ...]
    """Simple indexes, in uv's order of priority, without their credentials."""
    flat: tuple[str, ...] = ()
    """Pages or folders that list files of any project (`find-links`)."""

    @staticmethod
    @functools.cache
    def default() -> "Index":
        """What uv itself would use here. Asking uv keeps every address out of rlbake."""
        flags = ["--offline", "--no-header", "--emit-index-url", "--emit-find-links"]
        asked = uv_settings.run("pip", "compile", "-", "--python", sys.executable, *flags)
        if asked.returncode:
            raise InputError(f"uv cannot read its settings:\n{asked.stderr.strip()}", "Correct them.")
        declared = _declared()
        urls: list[str] = []
        flat: list[str] = []
        for option in ("find-links", "extra-index-url", "index-url"):
            for address in re.findall(rf"(?m)^--{option} (.+)$", asked.stdout):
                index = declared.get(address.rstrip("/"), {})
                if "://" not in address:
                    address = Path(address).absolute().as_uri()
                prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
                login = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
                is_flat = option == "find-links" or index.get("format") == "flat"
                (flat if is_flat else urls).append(http.adopt_credentials(address, *login))
        return Index(tuple(urls), tuple(flat))

    def _pages(self, name: str) -> list[str]:
        return [*self.flat, *(f"{url.rstrip('/')}/{name}/" for url in self.urls)]

    def listings(self, project: str) -> Iterator[list[IndexFile]]:
        """The project's files on each index that has it, asked for one at a time."""
        name = canonicalize_name(project)
        prefix = re.compile("[-_.]+".join(map(re.escape, name.split("-"))) + r"-\d", re.I)
        for page in self._pages(name):
            if files := [
                file for file in _listing(page) if page not in self.flat or prefix.match(file.filename)
            ]:
                yield files

    def addresses(self, project: str, filename: str) -> Iterator[str]:
        """Where a locked file is listed. Its hash vouches for it, so an index that fails is passed over."""
        failures, listed = [], False
        for page in self._pages(canonicalize_name(project)):
            try:
                urls = [file.url for file in _listing(page) if file.filename == filename]
            except MachineError as error:
                failures.append(error)
                continue
            listed |= bool(urls)
            yield from urls
        if failures and not listed:
            raise failures[0]

    def files(self, project: str) -> list[IndexFile]:
        """As uv does by default, the files on the first index that has the project. Empty if none has."""
        return next(self.listings(project), [])


def _declared() -> dict[str, dict[str, Any]]:
    """What the settings say of each index, by address. Its name is in the variables that hold credentials."""
    declared = {
        str(index.get("url")).rstrip("/"): index for index in uv_settings.access().get("index", ())[::-1]
    }
    for entry in f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_DEFAULT_INDEX', '')}".split():
        if named := re.fullmatch(r"([\w.-]+)=(.+)", entry):
            declared[named[2].rstrip("/")] = {"name": named[1]}
    return declared


class _Anchors(HTMLParser):
    def __init__(self, page: str, text: str) -> None:
        super().__init__()
        self.base = page
        self.files: list[IndexFile] = []
        self.has_form = False
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        url, fragment = urldefrag(urljoin(self.base, values.get("href")))
        self.has_form |= tag == "form"
        if tag == "base":
            self.base = url
        elif tag == "a" and values.get("href"):
            file = IndexFile(
                filename=unquote(urlsplit(url).path.rpartition("/")[2]),
                url=url,
                sha256=fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None,
                upload_time=values.get("data-upload-time"),
                requires_python=values.get("data-requires-python"),
                yanked="data-yanked" in values,
            )
            self.files.append(file)


def local_path(url: str) -> Path | None:
    """The path that a file: address stands for."""
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def _listing(page: str) -> list[IndexFile]:
    if folder := local_path(page):
        if (folder / "index.html").is_file():
            return _Anchors(page.rstrip("/") + "/", (folder / "index.html").read_text()).files
        return [IndexFile(path.name, path.as_uri(), size=path.stat().st_size) for path in folder.glob("*")]
    try:
        response = http.get(page, {"Accept": _ACCEPT})
    except http.NotFoundError:
        return []
    if "json" not in response.headers.get("Content-Type", ""):
        anchors = _Anchors(str(response.url), response.text)
        if _is_another_page(page, response, anchors):
            raise _not_an_index(page)
        return anchors.files
    try:
        return [
            IndexFile(
                filename=entry["filename"],
                url=urljoin(str(response.url), entry["url"]),
                sha256=entry.get("hashes", {}).get("sha256"),
                size=entry.get("size"),
                upload_time=entry.get("upload-time"),
                requires_python=entry.get("requires-python"),
                yanked=bool(entry.get("yanked")),
            )
            for entry in response.json()["files"]
        ]
    except (ValueError, KeyError, TypeError):
        raise _not_an_index(page) from None


def _is_another_page(page: str, response: httpx.Response, anchors: _Anchors) -> bool:
    """A project's page may list no file. But it has no form, and it is not on another host by a redirect."""
    if any(file.filename.endswith((".whl", ".tar.gz", ".zip", ".tar.bz2", ".egg")) for file in anchors.files):
        return False
    elsewhere = response.url.host != httpx.URL(page).host
    return anchors.has_form or elsewhere or bool(re.search(r"(?i)\b(log|sign) ?in\b", response.text))


def _not_an_index(page: str) -> MachineError:
    return http.UnreachableError(
        f"{page} is not a package index's page. It may be the login page of a proxy or a network.",
        "Open it in a browser to see, and check uv's index settings.",
    )
