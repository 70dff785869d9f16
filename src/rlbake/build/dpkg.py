"""dpkg's records of an installed package, and the links that its install script would have made."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import md5

from debian.deb822 import Deb822

from rlbake.model.platform import PLATFORM
from rlbake.packages.archives import Entry

_DATABASE = "var/lib/dpkg"


@dataclass(frozen=True)
class Alternative:
    name: str
    link: str
    target: str
    priority: int


class Installed:
    """One package. Give it each of its files with `saw`."""

    def __init__(self, control: Sequence[Entry]) -> None:
        self._control = {entry.path: entry for entry in control if entry.kind == "file"}
        self._conffiles = dict.fromkeys(re.findall(r"(?m)^/.+", self._text("conffiles")), "newconffile")
        self._paths = ["/."]
        self._sums: list[str] = []
        fields = Deb822(self._text("control"))
        self.name: str = fields["Package"]
        self.qualified = (
            f"{self.name}:{PLATFORM.architecture}" if fields.get("Multi-Arch") == "same" else self.name
        )

    def _text(self, name: str) -> str:
        return self._control[name].data.decode(errors="replace") if name in self._control else ""

    def saw(self, entry: Entry) -> None:
        self._paths.append(f"/{entry.path}")
        if entry.kind == "file":
            digest = md5(entry.data, usedforsecurity=False).hexdigest()
            if f"/{entry.path}" in self._conffiles:
                self._conffiles[f"/{entry.path}"] = digest
            else:
                self._sums.append(f"{digest}  {entry.path}\n")

    def status(self) -> str:
        first, _, rest = self._text("control").strip().partition("\n")
        if self._conffiles:
            rest += "\nConffiles:" + "".join(f"\n {path} {sum_}" for path, sum_ in self._conffiles.items())
        return f"{first}\nStatus: install ok installed\n{rest}\n\n"

    def info(self) -> Iterator[Entry]:
        stem = f"{_DATABASE}/info/{self.qualified}"
        yield Entry.text(f"{stem}.list", "".join(f"{path}\n" for path in self._paths))
        yield Entry.text(f"{stem}.md5sums", "".join(self._sums))
        for name, entry in sorted(self._control.items()):
            if name not in ("control", "md5sums"):
                yield Entry(f"{stem}.{name}", mode=entry.mode, data=entry.data)

    def interests(self) -> Iterator[tuple[str, str]]:
        """Each trigger that it listens for, with its line in dpkg's list."""
        for kind, trigger in re.findall(r"(?m)^interest(-noawait|-await)?\s+(\S+)", self._text("triggers")):
            yield trigger, self.qualified + ("/noawait" if kind == "-noawait" else "")

    def alternatives(self) -> Iterator[Alternative]:
        """The `update-alternatives --install` lines of its install script that need no shell to be read."""
        script = self._text("postinst").replace("\\\n", " ")
        script = re.sub(r"\$\{?DEB_HOST_MULTIARCH\}?", PLATFORM.triplet, script)
        word = r"""\s+["']?([\w./+-]+)["']?"""
        for line in re.findall(r"(?m)^[^#\n]*update-alternatives([^#\n]*)", script):
            if main := re.search(rf"--install{word * 3}\s+(-?\d+)", line):
                for link, name, target in (main.groups()[:3], *re.findall(rf"--slave{word * 3}", line)):
                    yield Alternative(name, link, target, int(main[4]))


def database(packages: Sequence[Installed]) -> Iterator[Entry]:
    """What lets a later `apt-get install` know what is there already."""
    yield Entry.text(f"{_DATABASE}/status", "".join(package.status() for package in packages))
    yield Entry.text(f"{_DATABASE}/info/format", "1\n")
    for name in ("available", "diversions", "statoverride", "triggers/Unincorp"):
        yield Entry(f"{_DATABASE}/{name}")
    lists: dict[str, str] = {}
    for package in packages:
        yield from package.info()
        for trigger, listener in package.interests():
            name, line = ("File", f"{trigger} {listener}\n") if "/" in trigger else (trigger, f"{listener}\n")
            lists[name] = lists.get(name, "") + line
    for name, text in sorted(lists.items()):
        yield Entry.text(f"{_DATABASE}/triggers/{name}", text)
