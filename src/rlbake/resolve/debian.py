"""Resolves the system packages with the host's apt, in state folders of its own."""

import datetime
import email.utils
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from rlbake.base import progress
from rlbake.base.errors import InputError, MachineError, VerdictError, did_you_mean
from rlbake.model.lock import DebianFile, System
from rlbake.model.variant import Variant
from rlbake.net import mirrors
from rlbake.store import Store

SUITE = "bookworm"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# What build/system_layer.py builds on: Debian's essential set, the marker that /usr is already merged,
# and the name service that gives any UID a passwd entry.
_ALWAYS = ("?essential", "usr-is-merged", "libnss-unknown")


def resolve(variant: Variant, store: Store, known: Iterable[System]) -> System:
    """The variant's system. A `known` one that answers the same request is kept as it is."""
    requested = tuple(sorted(variant.system.packages))
    for system in known:
        if (system.requested, system.security, system.suite) == (requested, variant.system.security, SUITE):
            return system
    if not (shutil.which("apt-get") and Path(KEYRING).is_file()):
        raise MachineError(
            f"{variant.where('system', 'packages')}: locking these needs apt and Debian's keyring.",
            "On Ubuntu, install debian-archive-keyring. Elsewhere, lock once inside `rlbake run tiny`. "
            "Building needs neither.",
        )
    progress.say(f"Resolving Debian packages for {variant.name}")
    with store.scratch() as folder:
        apt = _Apt(folder, variant)
        apt.update()
        apt.require_known(requested)
        packages = apt.closure((*_ALWAYS, *requested))
        date = apt.released() + datetime.timedelta(days=1)
    return System(
        suite=SUITE, date=date, security=variant.system.security, requested=requested, packages=packages
    )


class _Apt:
    def __init__(self, folder: Path, variant: Variant) -> None:
        self.folder = folder
        self.variant = variant
        for name in ("lists/partial", "archives/partial", "none"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        sources = []
        for archive in ("debian", "debian-security") if variant.system.security else ("debian",):
            mirror = mirrors.debian_mirror(archive) or mirrors.snapshot(archive, datetime.date.today())
            sources.append(
                f"deb [signed-by={KEYRING}] {mirror} {SUITE}{archive.removeprefix('debian')} main\n"
            )
        (folder / "sources.list").write_text("".join(sources))
        # The host's own apt.conf is still read, for its proxy; its hooks and pins are not wanted.
        (folder / "apt.conf").write_text(f"""
            #clear APT;
            #clear DPkg;
            APT {{ Architecture "amd64"; Architectures {{ "amd64"; }}; Install-Recommends "false"; }};
            APT::Sandbox::User "root";
            Acquire {{ Languages "none"; Retries "3"; ForceHash "sha256"; GzipIndexes "false"; }};
            Debug::NoLocking "true";
            Dir::State "{folder}";
            Dir::State::status "{folder}/status";
            Dir::Cache "{folder}";
            Dir::Cache {{ pkgcache "pkgcache.bin"; srcpkgcache ""; }};
            Dir::Etc {{ sourcelist "{folder}/sources.list"; sourceparts "{folder}/none"; }};
            Dir::Etc {{ preferences "{folder}/status"; preferencesparts "{folder}/none"; }};
        """)

    def _run(self, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [program, "-c", str(self.folder / "apt.conf"), *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})

    def update(self) -> None:
        done = self._run("apt-get", "update", "-qq", "--error-on=any")
        if done.returncode:
            raise MachineError(
                f"apt could not read Debian's package lists:\n{done.stderr.strip()}",
                "Check the network, or set RLBAKE_DEBIAN_MIRROR to a mirror that this machine reaches.",
            )

    def released(self) -> datetime.date:
        dates = (
            re.findall(r"(?m)^Date: (.+)", path.read_text()) for path in self.folder.glob("lists/*Release")
        )
        return max(email.utils.parsedate_to_datetime(found[0]).date() for found in dates)

    def require_known(self, names: Iterable[str]) -> None:
        # apt would read an unknown name with a '.' or '+' in it as a pattern.
        known = set(self._run("apt-cache", "pkgnames", "--all-names").stdout.split())
        for name in names:
            if name not in known:
                raise InputError(
                    f"{self.variant.where('system', 'packages', name)}: 'system.packages': "
                    f"Debian {SUITE} has no package '{name}'.",
                    did_you_mean(name, known) or "Correct the name.",
                )

    def closure(self, names: Iterable[str]) -> tuple[DebianFile, ...]:
        done = self._run("apt-get", "install", "--print-uris", "--yes", "--quiet", *names)
        if done.returncode:
            detail = done.stdout.partition("Building dependency tree...")[2] + done.stderr
            raise VerdictError(
                f"{self.variant.where('system', 'packages')}: apt cannot install these:\n{detail.strip()}",
                "Change 'system.packages'.",
            )
        files = []
        rows = re.findall(r"(?m)^'\S+/(pool/\S+)/(\S+)' (\S+?)_(\S+)_\S+ (\d+) SHA256:(\w+)", done.stdout)
        for directory, filename, name, version, size, sha256 in rows:
            file = DebianFile(
                name=name,
                version=unquote(version),
                filename=unquote(filename),
                size=int(size),
                sha256=sha256,
                directory=unquote(directory),
                archive="debian-security" if directory.startswith("pool/updates/") else "debian",
            )
            files.append(file)
        if not files or len(files) != len(re.findall(r"(?m)^'", done.stdout)):
            raise MachineError("apt listed files that have no SHA-256.", "Try another RLBAKE_DEBIAN_MIRROR.")
        return tuple(sorted(files, key=lambda file: file.name))
