"""What a check takes over from earlier ones. Its report must be that of a check from nothing."""

import errno
import functools
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.checking import Bench, seen

from rlbake import check
from rlbake.check import background, known_faults, tables, witnesses
from rlbake.check.python import head_start, searches, walks
from rlbake.packages.reader import wheel
from rlbake.packages.reader.distribution import UnreadableError

CALLS = "import lib\ndef main():\n    lib.launch(1, 2)"
TAKES_ONE, TAKES_TWO = "def launch(a): ...", "def launch(a, b): ..."


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def walked(monkeypatch):
    """The modules that are searched for faults."""
    names, start = [], walks.ModuleWalk.__init__

    def noted(walk, module, word=""):
        names.extend([] if word else [module.name])
        start(walk, module, word)

    monkeypatch.setattr(walks.ModuleWalk, "__init__", noted)
    return names


def test_a_new_release_repeats_only_the_work_that_read_a_changed_file(bench, walked):
    app = {
        "__init__.py": "from . import one, two, three",
        "compat.py": "from lib import launch",
        "one.py": "from .compat import launch\nlaunch(1, 2)",
        "two.py": "import other\nother.launch(1)",
        "three.py": "from lib import stop\nstop()",
    }

    def release(version, launching):
        top = f"__version__ = '{version}'\nfrom .starting import launch\nfrom .stopping import stop"
        bench.add(
            "lib", {"__init__.py": top, "starting.py": launching, "stopping.py": "def stop(): ..."}, version
        )

    bench.add("app", app)
    bench.add("other", TAKES_ONE)
    release("1.0", TAKES_TWO)
    assert bench.locked(entry=("app",)).passed
    walked.clear()
    release("2.0", TAKES_ONE)
    assert seen(bench.locked(entry=("app",)).errors) == [("signature", "lib.starting.launch")]
    assert "app.one" in walked and not {"app.two", "app.three"}.intersection(walked)


def test_a_file_that_comes_or_goes_repeats_only_the_work_that_asked_for_it(bench, walked):
    app = {"__init__.py": "from . import one, two", "one.py": "import lib.old", "two.py": CALLS}
    bench.add("app", app)
    bench.add("lib", {"__init__.py": TAKES_TWO, "old.py": ""})
    assert bench.locked(entry=("app",)).passed
    walked.clear()
    bench.add("lib", {"__init__.py": TAKES_TWO, "new.py": ""}, "2.0")
    assert seen(bench.locked(entry=("app",)).errors) == [("missing-module", "lib.old")]
    assert "app.one" in walked and "app.two" not in walked


def test_a_saved_finding_outlives_a_release_and_names_the_new_one(bench, walked):
    bench.add("app", "from lib import gone")
    for version in ("1.0", "2.0"):
        walked.clear()
        bench.add("lib", "x = 1", version)
        (error,) = bench.locked(entry=("app",)).errors
        assert error.message == f"lib {version} has no gone"
    assert "app" not in walked


def test_a_new_file_under_another_import_name_is_noticed(bench):
    files = {"__init__.py": "import helper", "/tools/start.py": "import sys\nsys.path.append('tools')"}
    bench.add("app", files)
    assert not bench.locked(entry=("app",)).passed
    bench.add("app", files | {"/tools/helper.py": ""}, "2.0")
    assert bench.locked(entry=("app",)).passed


def test_a_search_reads_only_the_files_that_have_changed(bench, monkeypatch):
    bench.add("app", "import lib\nlib.gone")
    files = {"same.py": "x = 1", "other.py": "y = 1"}
    bench.add("lib", files)
    assert seen(bench.pins().errors) == [("missing-name", "lib.gone")]
    read, unpacked = [], searches._unpacked
    monkeypatch.setattr(
        searches, "_unpacked", lambda wheel, paths: read.extend(paths) or unpacked(wheel, paths)
    )
    bench.add("lib", files | {"other.py": "import lib\nlib.gone = 1"}, "2.0")
    assert bench.pins().findings == ()
    assert read == ["lib/other.py"]


def test_an_answer_is_not_reused_once_a_search_for_it_finds_something_else(bench):
    bench.add("app", "from lib import helper")
    files = {"__init__.py": "from .common import *", "common.py": "__all__ = []\ndef helper(): ..."}
    bench.add("lib", files | {"plugins.py": "from . import common\ncommon.__all__ += ['helper']"})
    assert bench.pins().findings == ()
    bench.add("lib", files | {"plugins.py": ""}, "2.0")
    assert seen(bench.pins().errors) == [("missing-name", "lib.helper")]


def from_nothing(bench, run):
    """What `run` gives with the cache as it is, which must be what it gives with an empty one."""
    shutil.rmtree(bench.store.root / "records/check", ignore_errors=True)
    reused = run()
    shutil.rmtree(bench.store.root / "records")
    assert reused == run()
    return seen(reused.findings)


@pytest.mark.parametrize(
    ("app", "text", "kind"),
    [
        ("import lib.other", "raise ImportError('It has moved.')", "missing-module"),
        ("import lib\nclass A(lib.B):\n    def step(self): ...", "def f(x):\n    x.step(1)", "override"),
    ],
)
def test_a_read_that_fails_once_does_not_renew_a_pass(bench, monkeypatch, app, text, kind):
    files = {"__init__.py": "PLUGIN = 'other'\nclass B:\n    def step(self, a): ...", "other.py": "x = 1"}
    bench.add("app", app)
    bench.add("lib", files)
    assert bench.pins().passed
    bench.add("lib", files | {"other.py": text}, "2.0")
    inflated = wheel._inflated

    def failing(members, span, path):
        if path == "lib/other.py":
            raise UnreadableError("it is damaged")
        return inflated(members, span, path)

    with monkeypatch.context() as patched:
        patched.setattr(wheel, "_inflated", failing)
        assert "lib/other.py" in [gap.path for gap in bench.pins().not_analysed]
    assert [found for found, _ in from_nothing(bench, bench.pins)] == [kind]


def test_a_function_that_was_taken_inside_an_import_cycle_depends_on_its_whole_module(bench):
    files = {
        "a.py": "def make():\n    return chosen()\nfrom .b import OLD\nif OLD: pass\nfrom .flags import NEW\n"
        "if NEW:\n    def chosen():\n        return 1, 2, 3\nelse:\n    def chosen():\n        return 1, 2",
        "b.py": "from .a import make\nOLD = make is None",
    }
    bench.add("app", {"one.py": "from lib.a import make", "two.py": "from lib.b import make\nx, y = make()"})
    bench.add("lib", files | {"flags.py": "NEW = False"})
    assert bench.pins().passed
    bench.add("lib", files | {"flags.py": "NEW = True"}, "2.0")
    assert from_nothing(bench, bench.pins) == [("return-arity", "lib.a.make")]


def test_a_module_that_an_unreadable_package_may_hold_is_missing_without_it(bench):
    bench.add("app", "import space.two")
    bench.add("one", {"/space/one/__init__.py": ""})
    bench.add("space", {"/space/two/__init__.py": ""}).write_bytes(b"junk")
    assert bench.locked(entry=("app",)).status == "incomplete"
    del bench.wheels["space"]
    assert from_nothing(bench, lambda: bench.locked(entry=("app",))) == [("missing-module", "space.two")]


def test_a_question_whether_a_package_is_there_is_asked_again_without_it(bench):
    asks = (
        "from transformers.utils import is_peft_available\nif is_peft_available():\n    from lib import gone"
    )
    for name, text in (("app", asks), ("lib", ""), ("peft", "")):
        bench.add(name, text)
    assert not bench.pins().passed
    del bench.wheels["peft"]
    assert from_nothing(bench, bench.pins) == []


def test_a_large_package_is_searched_although_the_disk_is_full(bench, monkeypatch):
    bench.add("app", "import lib\nlib.gone, lib.added")
    bench.add("lib", {"bulk.py": "#" * 3_000_001, "plugin.py": "import lib\nlib.added = 1"})
    monkeypatch.setattr(tempfile, "TemporaryFile", functools.partial(open, "/dev/full", "r+b"))
    assert seen(bench.locked(entry=("app",)).findings) == [("missing-name", "lib.gone")]


APP = {
    "__init__.py": "from . import calls, classes, flags, lazy, modules, stars, versions",
    "calls.py": "import lib\ndef main():\n    a, b = lib.make()\n    lib.patched()",
    "classes.py": "from lib import Engine\nclass Mine(Engine):\n    def step(self, x):\n        self.size",
    "flags.py": "from lib.flags import NEW\nif NEW:\n    from lib import absent",
    "lazy.py": "from lib.models import Model",
    "modules.py": "import lib.old, lib.starter",
    "stars.py": "from lib import helper",
    "versions.py": "import lib\nif lib.get_version() >= '3':\n    import app.newer",
    "newer.py": "import third.gone",
}
LAZY = "import sys, typing\nif typing.TYPE_CHECKING:\n    from .a import *\nsys.modules[__name__] = Lazy()"
# For each file of `lib`, the texts that it may have. None leaves it out.
LIB = {
    "making.py": [
        "def make():\n    return 1, 2",
        "def make():\n    return 1, 2, 3",
        "from .base import make",
    ],
    "base.py": [
        "class Base:\n    size = 1\ndef make():\n    return 1,",
        "class Base:\n    def step(self, a, b): ...\n    def run(self):\n        self.step(1, 2)\nmake = id",
    ],
    "engine.py": ["from .base import Base\nclass Engine(Base): ...", "\n\nclass Engine: ..."],
    "flags.py": ["NEW = False", "NEW = True", "from .settings import NEW"],
    "settings.py": ["NEW = False", "from .flags import *\nNEW = True"],
    "common.py": ["def helper(): ...\n__all__ = ['helper']", "def helper(): ...\n__all__ = []"],
    "old.py": ["", None, "raise ImportError('It has moved.')"],
    "plugins.py": [
        "",
        "import lib\nlib.patched = print",
        "from . import common\ncommon.__all__ += ['helper']",
    ],
    "starter.py": ["from . import extra"],
    "extra.py": [None, "from third import absent"],
    "models/a.py": ["class Model: ...\n__all__ = ['Model']", "class Other: ...\n__all__ = ['Other']"],
}


def with_an_empty_cache(bench, tmp_path):
    """The findings, which must be the same with the cache as it is. That is kept."""
    lock, options = bench.lock(entry=("app",)), check.Options(explain=True)
    reused = check.check_lock(lock, bench.store, options=options)
    records = bench.store.root / "records"
    records.rename(tmp_path / "kept")
    assert reused == check.check_lock(lock, bench.store, options=options)
    shutil.rmtree(records)
    (tmp_path / "kept").rename(records)
    return tuple(seen(reused.findings))


@pytest.mark.parametrize("seed", range(4))
def test_release_after_release_gives_the_report_of_an_empty_cache(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(witnesses, "_try_releases", lambda *arguments: None)
    monkeypatch.setitem(tables.table("entry-points"), "read-in-parts", ["lib"] * (seed % 2))
    bench, chance = Bench(tmp_path, monkeypatch), random.Random(seed)
    files, reports = {path: texts[0] for path, texts in LIB.items()}, set()
    bench.add("app", APP)
    bench.add("third", "")
    for number in range(30):
        path, version = chance.choice(sorted(LIB)), f"{chance.randint(1, 4)}.{number}"
        files[path] = chance.choice(LIB[path])
        top = f"__version__ = '{version}'\ndef get_version():\n    return __version__\n"
        top += "from .making import make\nfrom .engine import Engine\nfrom .common import *"
        present = {path: text for path, text in files.items() if text is not None}
        bench.add("lib", {"__init__.py": top, "models/__init__.py": LAZY, **present}, version)
        reports.add(with_an_empty_cache(bench, tmp_path))
    assert len(reports) > 8


USERS = {
    "imports": "import lib.a",
    "deep": "import lib.a.b",
    "deeper": "import lib.a.b.c",
    "takes": "from lib import a",
    "takes_deep": "from lib.a import b",
    "reads": "import lib.a\nlib.a.b",
    "names": "from lib.a import name",
    "asks": "import importlib.util\nif importlib.util.find_spec('lib.a.b'):\n    from lib import gone",
    "tries": "try:\n    import lib.a.b\nexcept ImportError:\n    from lib import absent",
    "stars": "from lib.a import *\nfrom lib.a.b import *",
}
PATHS = {
    "a.py": "",
    "a.pyi": "name: int",
    "a.abi3.so": "",
    "a/__init__.py": "",
    "a/b.py": "from third import absent",
    "a/b.pyi": "",
    "a/b/c.py": "from . import missing",
    "a/b/__init__.py": "from third import absent",
}


@pytest.mark.parametrize("seed", range(4))
def test_files_that_come_and_go_give_the_report_of_an_empty_cache(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(witnesses, "_try_releases", lambda *arguments: None)
    monkeypatch.setitem(tables.table("entry-points"), "read-in-parts", ["lib"] * (seed % 2))
    bench, chance = Bench(tmp_path, monkeypatch), random.Random(seed)
    users = {f"{name}.py": text for name, text in USERS.items()}
    bench.add("app", {"__init__.py": f"from . import {', '.join(USERS)}", **users})
    bench.add("third", "")
    reports = set()
    for number in range(25):
        present = {path: PATHS[path] for path in chance.sample(sorted(PATHS), chance.randint(0, 3))}
        bench.add("lib", {"__init__.py": "", **present}, f"1.{number}")
        reports.add(with_an_empty_cache(bench, tmp_path))
    assert len(reports) > 5


def test_other_processes_give_the_same_report_as_one(bench, monkeypatch, walked):
    bench.add("verl", {"trainer/main_ppo.py": "import vllm, middle"})
    bench.add("vllm", {"__init__.py": CALLS, "bulk.py": "#" * 3_000_001})
    bench.add("middle", {"__init__.py": "from . import inner", "inner.py": "from lib import gone"})
    bench.add("lib", TAKES_ONE)
    alone = bench.locked("verl")
    assert seen(alone.findings) == [("missing-name", "lib.gone"), ("signature", "lib.launch")]
    shutil.rmtree(bench.store.root / "records")
    monkeypatch.setattr(head_start, "_WORTH_A_PROCESS", 0)
    monkeypatch.setattr(background, "can_fork", lambda: True)
    monkeypatch.setattr(witnesses, "_try_releases", lambda *arguments: None)
    walked.clear()
    assert bench.locked("verl").errors[0].where == alone.errors[0].where
    assert seen(bench.locked("verl").findings) == seen(alone.findings)
    assert {name.partition(".")[0] for name in walked} == {"verl", "vllm"}


def test_a_damaged_index_is_made_again(bench):
    bench.add("app", "from lib import gone")
    bench.add("lib", "")
    first = bench.pins()
    for path in bench.store.root.glob("records/**/[0-9a-f]*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-9])
    assert bench.pins() == first


@pytest.mark.parametrize("marker", ["", '; extra == "dev"'])
def test_a_requirement_that_cannot_be_parsed_gives_the_same_report_twice(bench, marker):
    app = "try:\n    import other\nexcept ImportError:\n    import lib"
    bench.add("app", app, requires=["other", f"foo>=1.*{marker}"])
    bench.add("lib", "")
    assert bool(bench.pins().not_analysed) == (not marker)
    assert from_nothing(bench, bench.pins) == []


def test_the_saved_table_of_faults_is_the_shipped_one(bench):
    shipped = [fault for fault in known_faults.faults() if fault.follows_from_versions]
    made, read = (known_faults._shipped_of_versions.__wrapped__(bench.store) for _ in range(2))
    assert made == shipped == read and read[0] is not shipped[0]


def test_a_wheels_saved_contents_do_not_hide_that_it_was_cut_short(bench):
    path = bench.add("lib", TAKES_ONE)
    first, again = (wheel.on_disk("lib", "1.0", path, "0" * 64, bench.store) for _ in range(2))
    assert (again.sizes, again.fingerprint) == (first.sizes, first.fingerprint)
    assert again.source("lib/__init__.py") == first.source("lib/__init__.py") != b""
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UnreadableError):
        wheel.on_disk("lib", "1.0", path, "0" * 64, bench.store)


def test_a_cache_that_cannot_be_written_to_still_serves(bench, monkeypatch):
    bench.add("app", "from lib import gone")
    bench.add("lib", "")
    lock = bench.lock("app")

    def read_only(*arguments, **keywords):  # Permissions would not stop root.
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", read_only)
    assert seen(check.check_lock(lock, bench.store).errors) == [("missing-name", "lib.gone")]


@pytest.mark.parametrize("helper_dies", [False, True])
def test_two_processes_share_what_a_new_release_has_put_out_of_date(
    bench, monkeypatch, tmp_path, helper_dies
):
    bench.add("verl", {"trainer/main_ppo.py": f"import vllm\n{CALLS}"})
    bench.add("vllm", {"__init__.py": CALLS, "bulk.py": "#" * 3_000_001})
    bench.add("lib", "def launch(*arguments, **keywords): pass")
    assert not bench.locked("verl").findings
    bench.add("lib", TAKES_ONE, "2.0")
    monkeypatch.setattr(head_start, "_MANY_OUTDATED", 1)
    monkeypatch.setattr(background, "can_fork", lambda: True)
    monkeypatch.setattr(witnesses, "_try_releases", lambda *arguments: None)
    parent, sweep = os.getpid(), head_start.sweep
    taken, announce = multiprocessing.Pipe(duplex=False)

    def in_turn(survey, wheel, modules):
        if os.getpid() == parent:
            assert taken.poll(60)
            return sweep(survey, wheel, modules)
        announce.send(wheel.name)
        return os._exit(1) if helper_dies else sweep(survey, wheel, modules)

    monkeypatch.setattr(head_start, "sweep", in_turn)
    shared = bench.locked("verl")

    assert taken.poll(0)
    assert sorted((each.consumer, each.symbol) for each in shared.findings) == [
        ("verl", "lib.launch"),
        ("vllm", "lib.launch"),
    ]
    monkeypatch.setattr(background, "can_fork", lambda: False)
    shutil.rmtree(bench.store.root / "records")
    assert bench.locked("verl") == shared


def test_a_helper_does_not_outlive_a_parent_that_is_killed():
    code = (
        "import os, time\nfrom rlbake.check import background\n"
        "with background.forked(lambda: (os.kill(os.getppid(), 9), time.sleep(600))):\n    time.sleep(600)"
    )
    # The pipe ends only when both processes have.
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, timeout=60).returncode == -9


def test_beside_a_build_every_module_is_walked_in_a_process_that_ends(bench, monkeypatch, walked):
    bench.add("verl", {"trainer/main_ppo.py": f"import middle\n{CALLS}"})
    bench.add("middle", {"__init__.py": "from . import inner", "inner.py": "from lib import gone"})
    bench.add("lib", TAKES_ONE)
    monkeypatch.setattr(witnesses, "_try_releases", lambda *arguments: None)
    alone = bench.locked("verl")
    assert seen(alone.findings) == [("missing-name", "lib.gone"), ("signature", "lib.launch")]
    shutil.rmtree(bench.store.root / "records")
    monkeypatch.setattr(head_start, "_WORTH_A_PROCESS", 0)
    monkeypatch.setattr(background, "is_beside_a_build", lambda: True)
    monkeypatch.setattr(background, "can_fork", lambda: False)
    walked.clear()
    assert bench.locked("verl") == alone
    assert not walked
