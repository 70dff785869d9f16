"""Runs commands as a cluster's user does: not root, and with no container engine.

When the tests run as root, the user gets a mount namespace that looks like a compute node: it has a passwd
entry, FUSE is open to it as udev would make it, and it can read the tools that root has installed.
"""

import os
import shutil
import stat
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.cli import REPOSITORY, Finished

UID = 23456
DROP_ROOT = ("setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups")
_ENTER = """
set -e
stage=$1 uid=$2; shift 2
mount -t tmpfs none "$stage"
{ cat /etc/passwd; echo "ada:x:$uid:$uid::$HOME:/bin/bash"; } >"$stage/passwd"
{ cat /etc/group; echo "ada:x:$uid:"; } >"$stage/group"
mknod -m 666 "$stage/fuse" c 10 229
mount --bind "$stage/passwd" /etc/passwd
mount --bind "$stage/group" /etc/group
mount --bind "$stage/fuse" /dev/fuse
IFS=:
for path in $NEEDED; do mount --mkdir --rbind "$path" "$stage/$path"; done
for path in $CLOSED; do mount -t tmpfs -o mode=755 none "$path"; done
for path in $NEEDED; do mount --mkdir --rbind "$(realpath "$stage")/$path" "$path"; done
unset IFS NEEDED CLOSED
cd "$PWD"
exec "$@"
"""


def _closed_parent(path: Path) -> Path | None:
    return next(
        (parent for parent in reversed(path.parents) if not parent.stat().st_mode & stat.S_IXOTH), None
    )


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def on_a_node(command, home: Path) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that run `command`, still as root, in the user's mount namespace."""
    # scripts/test-programs links each program into a prefix beside its bin directory.
    programs = [Path(path).parents[1] for path in filter(None, map(shutil.which, ("apptainer", "enroot")))]
    paths = {Path(sys.base_prefix), Path(sys.prefix), REPOSITORY, *programs, home}
    needed = {path: parent for path in sorted(paths) if (parent := _closed_parent(path))}
    settings = {"NEEDED": ":".join(map(str, needed)), "CLOSED": ":".join(map(str, set(needed.values())))}
    return ["unshare", "--mount", "sh", "-c", _ENTER, "sh", "/mnt", str(UID), *map(str, command)], settings


@dataclass(frozen=True)
class User:
    home: Path

    @classmethod
    def create(cls, home: Path, cache: Path) -> "User":
        """Their cache starts with hard links to the downloads and layers of `cache`."""
        own = home / ".cache/rlbake"
        shutil.copytree(cache / "blobs", own / "blobs", copy_function=_link_or_copy)
        personal = shutil.ignore_patterns("pulled*", "unreachable", "python", "image-file", "last-built")
        shutil.copytree(cache / "records", own / "records", ignore=personal)
        shutil.copy(cache / ".rlbake-cache", own)
        user = cls(home)
        user.give(home)
        return user

    @property
    def uid(self) -> int:
        return os.getuid() or UID

    def give(self, folder: Path) -> None:
        for parent, _, _ in os.walk(folder):
            os.chown(parent, self.uid, -1)

    def start(self, *command, env=None, cwd=None, **options) -> subprocess.Popen:
        words, settings = (command, {}) if os.getuid() else on_a_node((*DROP_ROOT, *command), self.home)
        own = {
            "HOME": self.home,
            "USER": "ada",
            "DOCKER_HOST": "unix:///nonexistent",
            "XDG_RUNTIME_DIR": self.home,
        }
        own |= {"RLBAKE_CACHE": self.home / ".cache/rlbake", "XDG_CACHE_HOME": None, "HF_HOME": None}
        merged = os.environ | own | settings | (env or {})
        merged = {name: str(value) for name, value in merged.items() if value is not None}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(words, cwd=cwd or self.home, env=merged, text=True, **pipes | options)

    def run(self, *command, input="", **options) -> Finished:
        with self.start(*command, **options) as process:
            output = process.communicate(input)
        return Finished(command, process.returncode, *output)

    def rlbake(self, *arguments, **options) -> Finished:
        return self.run(sys.executable, "-m", "rlbake", *arguments, **options)
