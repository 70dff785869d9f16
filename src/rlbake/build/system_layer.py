"""The Debian layer: packages unpacked, and what their install scripts would leave, with none of them run."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Protocol

from rlbake.base.progress import Advance
from rlbake.build import dpkg
from rlbake.build.loader_cache import loader_cache, soname
from rlbake.model.lock import DebianFile, System
from rlbake.model.platform import PLATFORM
from rlbake.net.mirrors import snapshot
from rlbake.packages.archives import Entry, deb_entries
from rlbake.store import Store

_MERGED = ("bin", "lib", "lib64", "sbin")
_LIBRARIES = f"usr/lib/{PLATFORM.triplet}"
_CERTIFICATES = "usr/share/ca-certificates/"
_UNWANTED = ("usr/share/doc/", "usr/share/info/", "usr/share/lintian/", "usr/share/locale/", "usr/share/man/")
# Files that install scripts copy into place.
_COPIES = {
    "usr/share/base-passwd/passwd.master": "etc/passwd",
    "usr/share/base-passwd/group.master": "etc/group",
    "usr/share/base-files/profile": "etc/profile",
    "usr/share/base-files/dot.bashrc": "root/.bashrc",
    "usr/share/debianutils/shells": "etc/shells",
}
_FOLDERS = (
    *("media", "mnt", "opt", "srv", "var/mail", "var/opt"),
    *(f"usr/local/{name}" for name in ("bin", "etc", "include", "lib", "sbin", "share", "src")),
)
# libnss-unknown answers for any UID: torch and Ray look the user's name up, and fail if there is none.
_NAME_SERVICES = """\
passwd: files unknown
group: files
shadow: files
hosts: files dns
networks: files
protocols: files
services: files
"""


class Writer(Protocol):
    """Takes the system's entries. Of two with the same path, it keeps the first."""

    def add(self, entry: Entry) -> None: ...

    def __contains__(self, path: str) -> bool: ...


def _merged(path: str) -> str:
    return f"usr/{path}" if path.partition("/")[0] in _MERGED else path


def _unpacked(system: System, store: Store) -> Iterator[tuple[DebianFile, list[Entry], list[Entry]]]:
    """Each package's control and data files, decompressed a little ahead of their turn."""

    def read(file: DebianFile) -> tuple[DebianFile, list[Entry], list[Entry]]:
        path = store.path(file.sha256)
        return (
            file,
            list(deb_entries(path, "control", file.filename)),
            list(deb_entries(path, "data", file.filename)),
        )

    with ThreadPoolExecutor(2) as pool:
        ahead: deque[Future[tuple[DebianFile, list[Entry], list[Entry]]]] = deque()
        for file in system.packages:
            ahead.append(pool.submit(read, file))
            if len(ahead) > 3:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


class _Root:
    """Writes packages, and notes what is needed to configure them afterwards."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.packages: list[dpkg.Installed] = []
        self.certificates: dict[str, bytes] = {}
        self.sonames: dict[str, str] = {}
        self.links: dict[str, str] = {}

    def unpack(self, control: list[Entry], data: list[Entry]) -> None:
        package = dpkg.Installed(control)
        self.packages.append(package)
        for original in data:
            path = _merged(original.path)
            if path.startswith(_UNWANTED) and not re.fullmatch(r"usr/share/doc/[^/]+(/copyright)?", path):
                continue
            package.saw(original)
            entry = replace(original, path=path)
            if entry.kind == "hardlink":
                entry = replace(entry, target=_merged(entry.target))
            elif entry.kind == "symlink":
                entry = self._relinked(original, entry)
            elif entry.kind == "file":
                self._note(entry)
            self.writer.add(entry)

    def _relinked(self, original: Entry, moved: Entry) -> Entry:
        target = posixpath.normpath(posixpath.join("/", posixpath.dirname(original.path), original.target))
        self.links[moved.path] = _merged(target[1:])
        # A relative link that climbs out of /lib would miss its mark from /usr/lib.
        return (
            replace(moved, target=target) if moved.path != original.path and ".." in moved.target else moved
        )

    def _note(self, file: Entry) -> None:
        if file.path in _COPIES:
            self.writer.add(replace(file, path=_COPIES[file.path]))
        elif file.path.startswith(_CERTIFICATES):
            self.certificates[file.path.removeprefix(_CERTIFICATES)] = file.data
        elif (
            file.path.startswith(_LIBRARIES)
            and ".so" in file.path
            and (name := soname(file.data)) is not None
        ):
            self.sonames[file.path] = name

    def alternatives(self) -> Iterator[Entry]:
        offers = [offer for package in self.packages for offer in package.alternatives()]
        for offer in sorted(offers, key=lambda offer: -offer.priority):
            link, target = _merged(offer.link[1:]), _merged(offer.target[1:])
            if target in self.writer and link not in self.writer:
                self.links[link] = target
                yield Entry.symlink(f"etc/alternatives/{offer.name}", offer.target)
                yield Entry.symlink(link, f"/etc/alternatives/{offer.name}")

    def libraries(self) -> dict[str, str]:
        """As ldconfig chooses them: by their soname, and by the name that the linker uses."""
        found = {}
        for path in (*self.sonames, *self.links):
            folder, name = posixpath.split(path)
            target = path
            for _ in range(8):
                target = self.links.get(target, target)
            if folder == _LIBRARIES and name.startswith(("lib", "ld-")) and target in self.sonames:
                stated = self.sonames[target] or name
                if stated == name or (name.endswith(".so") and path != target and stated.startswith(name)):
                    found[name] = f"/{path.removeprefix('usr/')}"
        return found

    def trust(self) -> Iterator[Entry]:
        names = sorted(self.certificates)
        if names:
            yield Entry.text("etc/ca-certificates.conf", "".join(f"{name}\n" for name in names))
            bundle = b"".join(self.certificates[name].rstrip() + b"\n" for name in names)
            yield Entry("etc/ssl/certs/ca-certificates.crt", data=bundle)


def _settings(system: System) -> Iterator[Entry]:
    yield from map(Entry.directory, _FOLDERS)
    yield Entry.directory("run/lock", 0o1777)
    yield Entry.text("etc/nsswitch.conf", _NAME_SERVICES)
    yield Entry.text("etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost\n")
    yield from (Entry("etc/resolv.conf"), Entry("etc/hostname"))
    yield Entry.symlink("etc/localtime", "/usr/share/zoneinfo/Etc/UTC")
    for stack in ("auth", "account", "password", "session", "session-noninteractive"):
        yield Entry.text(f"etc/pam.d/common-{stack}", f"{stack.partition('-')[0]} required pam_unix.so\n")
    excluded = "".join(f"path-exclude /{folder}*\n" for folder in _UNWANTED)
    yield Entry.text("etc/dpkg/dpkg.cfg.d/rlbake", f"{excluded}path-include /usr/share/doc/*/copyright\n")
    yield Entry.text(
        "usr/sbin/policy-rc.d", "#!/bin/sh\n# No service starts in a container.\nexit 101\n", 0o755
    )
    # The archive as it was when locked, so that what a user adds fits what is here.
    archives = ("debian", "debian-security") if system.security else ("debian",)
    stanzas = (
        f"Types: deb\nURIs: {snapshot(archive, system.date)}\n"
        f"Suites: {system.suite}{archive.removeprefix('debian')}\nComponents: main\n"
        "Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\nCheck-Valid-Until: no\n"
        for archive in archives
    )
    yield Entry.text("etc/apt/sources.list.d/debian.sources", "\n".join(stanzas))


def write_system(writer: Writer, system: System, store: Store, advance: Advance) -> None:
    # What is written first stays, so these come before the packages' own plain folders.
    for name in _MERGED:
        writer.add(Entry.symlink(name, f"usr/{name}"))
    for entry in (Entry.symlink("var/run", "/run"), Entry.symlink("var/lock", "/run/lock")):
        writer.add(entry)
    writer.add(Entry.directory("root", 0o700))
    root = _Root(writer)
    for file, control, data in _unpacked(system, store):
        root.unpack(control, data)
        advance(file.size or 0)
    for entries in (root.alternatives(), root.trust(), _settings(system), dpkg.database(root.packages)):
        for entry in entries:
            writer.add(entry)
    writer.add(Entry("etc/ld.so.cache", data=loader_cache(root.libraries())))
