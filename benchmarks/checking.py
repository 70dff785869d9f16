"""`rlbake check` and an earlier release of it, from a cache that holds the downloads and nothing else."""

import shutil
from pathlib import Path

from benchmarks.direct import Figures, link_downloads
from benchmarks.measuring import measure
from benchmarks.subjects import Subject
from rlbake.base.files import write_text
from rlbake.store import Store

EARLIER = "d727c6f"
_DEFINITIONS = """
if os.getpid() > {0}:
    def function{0}(a):
        try:
            return lib.Template(a) if a else lib.gone{0}
        except AttributeError:
            return None

class Class{0}(lib.Environment):
    def method(self):
        self.field{0} = function{0}(self.loader)
"""


def earlier_release(root: Path, folder: Path) -> Path:
    """Its checkout, with its own environment."""
    measure(["git", "clone", "--quiet", root, folder])
    measure(["git", "-C", folder, "checkout", "--quiet", EARLIER])
    measure(["make", "-C", folder, "setup"])
    return folder


def checks(subject: Subject, changed: Subject, warm: Store, folder: Path) -> Figures:
    """The whole check, and then the same with one pin changed."""
    store = Store(folder)
    for key, each in (("check", subject), ("check_changed", changed)):
        link_downloads(each, warm, store)
        measured = measure(each.command("check"), {"RLBAKE_CACHE": str(store.root)})
        yield f"{key}_seconds", measured.seconds
        yield f"{key}_cpu_seconds", measured.cpu_seconds
        yield f"{key}_memory_bytes", measured.memory
    shutil.rmtree(folder)


def growth(small: Subject, warm: Store, folder: Path) -> Figures:
    """How much longer a file takes that is four times as long, once the time to start is taken off."""
    store, seconds = Store(folder / "cache"), []
    link_downloads(small, warm, store)
    for count in (0, 1, 1000, 4000):
        text = "".join(_DEFINITIONS.format(number) for number in range(count))
        write_text(folder / "code/long.py", f"import os\nimport jinja2 as lib\n{text}")
        command = small.command("check", "--no-native", "--entry", folder / "code/long.py")
        seconds.append(measure(command, {"RLBAKE_CACHE": str(store.root)}).cpu_seconds)
    yield "check_growth", (seconds[3] - seconds[1]) / (seconds[2] - seconds[1])
    shutil.rmtree(folder)
