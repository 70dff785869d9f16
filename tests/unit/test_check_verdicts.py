"""What makes a finding an error, and what makes a verdict incomplete."""

import json
import shutil

import pytest
from support.checking import Bench, last_error, seen
from support.packages import make_sdist, make_wheel, write_tree

from rlbake import check
from rlbake.base.errors import MachineError, VerdictError
from rlbake.check import output
from rlbake.model.lock import Build, Override, Package
from rlbake.net.index import Index
from rlbake.packages.reader import wheel
from rlbake.publish import gate
from rlbake.store import Store

CALLS = "import lib\ndef main():\n    lib.launch(1, 2)"
TAKES_ONE, TAKES_TWO = "def launch(a): ...", "def launch(a, b): ..."


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def go_offline(monkeypatch):
    def unreachable(self, project):
        raise MachineError("The index cannot be reached.", "Try later.")

    monkeypatch.setattr(Index, "files", unreachable)


def test_an_error_names_the_release_that_fits(bench):
    bench.publish("lib", TAKES_TWO, "0.8")
    bench.publish("lib", TAKES_ONE, "0.9")
    bench.add("lib", TAKES_ONE)
    bench.add("app", CALLS)
    (error,) = bench.locked(entry=("app",)).errors
    assert (error.entry, error.witness, error.tried) == ("app", "lib==0.8", ("0.9", "0.8"))
    assert "lib==0.8" in error.advice
    assert bench.pins().findings[0].witness == ""
    assert bench.pins(witnesses=True).findings[0].witness == "lib==0.8"


def test_the_witness_is_the_nearest_series_that_fits(bench):
    for minor in range(1, 12):
        bench.publish("lib", TAKES_TWO if minor >= 5 else TAKES_ONE, f"1.{minor}")
    bench.add("lib", TAKES_ONE)
    bench.add("app", CALLS)
    assert bench.locked(entry=("app",)).errors[0].witness == "lib==1.5"


def test_a_fault_under_every_release_is_a_warning_for_a_lock_and_an_error_for_pins(bench):
    bench.publish("lib", TAKES_ONE, "0.9")
    bench.add("lib", TAKES_ONE)
    bench.add("app", CALLS)
    report = bench.locked(entry=("app",))
    assert report.status == "passed" and "also shows with lib 0.9" in report.findings[0].reason
    assert bench.pins(witnesses=True).status == "failed"


def test_a_release_in_which_the_import_fails_is_no_witness(bench):
    bench.publish("lib", "", "0.9")
    bench.add("lib", TAKES_ONE)
    bench.add("app", "from lib import launch\ndef main():\n    launch(1, 2)")
    assert bench.locked(entry=("app",)).errors == []


def test_a_release_that_the_analysis_cannot_see_through_is_no_witness(bench):
    bench.publish("lib", "import other\nclass Engine(other.Base): ...", "0.9")
    bench.add("lib", "class Engine: ...")
    bench.add("app", "import lib\ndef main():\n    lib.Engine().sleep()")
    assert bench.locked(entry=("app",)).errors == []
    bench.publish("lib", "class Engine:\n    def sleep(self): ...", "0.8")
    shutil.rmtree(bench.store.root / "records")
    assert bench.locked(entry=("app",)).errors[0].witness == "lib==0.8"


def test_a_release_in_which_an_alias_stands_for_another_class_is_a_witness(bench):
    bench.publish(
        "lib", "__version__ = '0.9'\nclass Attention: ...\nclass Flash(Attention):\n    mask = 1", "0.9"
    )
    bench.add("lib", "__version__ = '1.0'\nclass Attention: ...")
    app = """
        import lib
        def main():
            if lib.__version__ >= "1":
                from lib import Attention
            else:
                from lib import Flash as Attention
            Attention().mask
    """
    bench.add("app", app)
    assert bench.locked(entry=("app",)).errors[0].witness == "lib==0.9"


def test_an_unrelated_class_with_the_attribute_is_no_witness(bench):
    bench.publish("lib", "import other\nclass Engine(other.Base): ...\nclass Other:\n    seed = 1", "0.9")
    bench.add("lib", "class Engine: ...")
    bench.add("app", "import lib\ndef main():\n    lib.Engine().seed")
    assert bench.locked(entry=("app",)).errors == []


def test_a_keyword_that_only_a_setting_adds_is_a_warning(bench):
    bench.publish("lib", TAKES_TWO, "0.9")
    bench.add("lib", TAKES_ONE)
    bench.add(
        "app", "import lib\ndef f(b):\n    k = {}\n    if b:\n        k['b'] = b\n    lib.launch(1, **k)"
    )
    assert [(f.severity, f.symbol) for f in bench.locked(entry=("app",)).findings] == [
        ("warning", "lib.launch.b")
    ]


@pytest.mark.parametrize(("start", "status"), [("from .notebook import widget", "passed"), ("", "failed")])
def test_a_function_hides_the_submodule_of_its_name(bench, start, status):
    files = {"__init__.py": start, "notebook.py": "def widget(): ...", "widget.py": "import absent"}
    bench.add("lib", {**files, "use.py": "from lib import widget"})
    for app in ("from lib import widget", "import lib.use"):
        bench.add("app", app)
        assert bench.locked(entry=("app",)).status == status


@pytest.mark.parametrize(("caught", "status"), [("Missing", "passed"), ("KeyError", "failed")])
def test_a_wrapper_raises_its_own_exception_for_an_optional_package(bench, caught, status):
    files = {
        "__init__.py": f"from .errors import Missing\n"
        f"try:\n    from .arrays import numpy\nexcept {caught}:\n    pass",
        "errors.py": "class Missing(Exception): ...",
        "arrays.py": "from .errors import Missing\n"
        "try:\n    import numpy\nexcept ImportError:\n    raise Missing('numpy')",
    }
    bench.add("app", files)
    assert bench.locked(entry=("app",)).status == status


def test_a_missing_part_of_a_namespace_explains_both_ways_to_import_it(bench):
    bench.add("lib", {"/space/logs.py": ""})
    bench.add("app", "from space import events")
    (error,) = bench.locked(entry=("app",)).errors
    assert error.explains("ImportError: cannot import name 'events' from 'space' (unknown location)")
    assert error.explains("ModuleNotFoundError: No module named 'space.events'")


def test_being_listed_is_not_reach(bench):
    bench.add("app", "")
    bench.add("notebook", "from lib import gone")
    bench.add("lib", "")
    assert bench.locked("app", "notebook", entry=("app",)).passed
    assert not bench.locked("app", "notebook").passed
    lock = bench.lock("app", "notebook", entry=("app",))
    assert not check.check_lock(lock, bench.store, options=check.Options(entry=("notebook",))).passed


def test_of_a_freeze_only_what_trainers_use_is_taken_to_be_run(bench):
    for name in ("notebook", "peft"):
        bench.add(name, "from lib import gone")
    for name in ("lib", *(f"tool{number}" for number in range(40))):
        bench.add(name, "")
    assert [error.consumer for error in bench.locked(*bench.wheels).errors] == ["peft"]


def test_a_bundled_copy_serves_only_once_its_package_is_imported(bench):
    bundled = {"_vendor/helper/__init__.py": "", "_vendor/helper-1.0.dist-info/METADATA": ""}
    bench.add("tools", bundled | {"/tools-hook.pth": "import os", "plugins/other.py": ""})
    for code, missing in (
        ("import helper", ["helper"]),
        ("import tools, helper", []),
        ("import tools, other", ["other"]),
    ):
        bench.add("app", code)
        assert [error.symbol for error in bench.locked(entry=("app",)).errors] == missing


@pytest.mark.parametrize("line", ["tools/more", "import sys, tools; sys.path.append(tools.HERE + '/more')"])
def test_a_pth_file_adds_only_the_directory_that_it_names(bench, line):
    bench.add("tools", {"/tools.pth": line, "more/helper/__init__.py": "", "more/helper/inner.py": ""})
    bench.add("app", "import helper, inner")
    assert [error.symbol for error in bench.locked(entry=("app",)).errors] == ["inner"]


def test_a_backend_whose_package_is_absent_is_not_loaded_under_an_undecided_condition(bench):
    lazy = """
        import sys, typing, os
        if typing.TYPE_CHECKING:
            if os.cpu_count():
                from .tf import Model
            from .core import Core
        sys.modules[__name__] = Lazy()
    """
    backend = "from other import gone\nimport tensorflow\nclass Model: ..."
    bench.add("lib", {"__init__.py": lazy, "tf.py": backend, "core.py": "import absent\nclass Core: ..."})
    bench.add("other", "")
    bench.add("app", "from lib import Core, Model")
    assert seen(bench.locked(entry=("app",)).findings) == [("missing-module", "absent")]


@pytest.mark.parametrize(
    ("package", "file"),
    [("openrlhf", "cli/train_ppo_ray.py"), ("trl", "trainer/grpo_trainer.py"), ("verl", "trainer/main.py")],
)
def test_every_trainers_entry_module_is_on_the_path(bench, package, file):
    bench.add(package, {file: "from lib import gone"})
    bench.add("lib", "")
    assert seen(bench.locked(package).errors) == [("missing-name", "lib.gone")]


def test_a_backend_that_a_helper_imports_is_off_the_path_if_a_setting_chooses_the_helper(bench):
    train = """
        def train(backend):
            always()
            if backend == "cloud":
                cloud()
        def always():
            import app.local
        def cloud():
            import app.remote
    """
    bench.add("app", {"__init__.py": train, "local.py": "import lib.one", "remote.py": "import lib.two"})
    bench.add("lib", "")
    found = bench.locked(entry=("app",)).findings
    assert [(f.severity, f.symbol) for f in found] == [("error", "lib.one"), ("warning", "lib.two")]


def test_a_function_that_is_imported_under_a_condition_is_a_backend_though_its_module_is_loaded(bench):
    train = """
        import lib
        from app.glm import helper
        def patch(model):
            if model.kind == "glm":
                from app.glm import forward
                lib.Attention.forward = forward
            if model.slow:
                helper()
    """
    glm = "def forward(self):\n    import lib.one\ndef helper():\n    import lib.two"
    bench.add("app", {"__init__.py": train, "glm.py": glm})
    bench.add("lib", "class Attention: ...")
    found = bench.locked(entry=("app",)).findings
    assert [(f.severity, f.symbol) for f in found] == [("error", "lib.two"), ("warning", "lib.one")]


def test_what_a_dependency_calls_on_import_is_on_the_path(bench):
    bench.add("app", "import middle")
    setup = "def setup():\n    from lib import gone\ndef unused():\n    from lib import other"
    bench.add("middle", {"__init__.py": "from .start import setup\nsetup()", "start.py": setup})
    bench.add("lib", "")
    assert seen(bench.locked(entry=("app",)).errors) == [("missing-name", "lib.gone")]


def test_a_script_is_followed_into_the_modules_beside_it(bench, tmp_path):
    bench.add("lib", "")
    files = {
        "scripts/train-grpo.py": "if __name__ == '__main__':\n    import models\n",
        "scripts/models/__init__.py": "from lib import Gone",
        "scripts/unused.py": "from lib import Other",
    }
    workspace = write_tree(tmp_path / "workspace", files)
    lock = bench.lock(entry=("scripts/train-grpo.py",))
    report = check.check_lock(lock, bench.store, workspace=workspace)
    assert [(f.symbol, f.where) for f in report.findings] == [("lib.Gone", "models/__init__.py:1")]
    (workspace / "scripts/models/__init__.py").write_text("import lib")
    assert check.check_lock(lock, bench.store, workspace=workspace).passed


def test_an_entry_that_is_not_there_does_not_pass(bench, tmp_path):
    bench.add("app", "")
    assert seen(bench.locked(entry=("app.train",)).errors) == [("missing-module", "app.train")]
    assert seen(bench.locked(trainer="verl").errors) == [("missing-module", "verl.trainer.main_ppo")]
    assert (
        check.check_lock(bench.lock(entry=("gone.py",)), bench.store, workspace=tmp_path).status
        == "incomplete"
    )


def test_a_file_that_cannot_be_read_matters_only_on_the_path(bench, capsys):
    bench.add("app", {"__init__.py": "", "train.py": "def main():\n    return (\n", "old.py": "print 'a'"})
    assert bench.locked(entry=("app",)).status == "passed"
    report = check.enforce(bench.lock(entry=("app.train",)), bench.store)
    assert report.to_json()["status"] == "incomplete"
    assert "app/train.py: it does not parse" in capsys.readouterr().err
    assert any("app/train.py" in objection for objection in gate.objections(report, [], "cpu"))


def test_a_wheel_that_cannot_be_opened_is_incomplete(bench):
    bench.add("verl", "").write_bytes(b"PK not a zip")
    assert bench.locked("verl").status == "incomplete"


def test_recorded_witnesses_give_the_same_verdict_offline(bench, tmp_path, monkeypatch):
    bench.publish("lib", TAKES_TWO, "0.9")
    bench.add("lib", TAKES_ONE)
    bench.add("app", CALLS)
    lock = bench.lock(entry=("app",))
    workspace = write_tree(tmp_path / "workspace", {"lockfiles/small/lock.json": lock.dumps()})
    with pytest.raises(VerdictError, match=r"lib==0\.9"):
        check.enforce(lock, bench.store, workspace=workspace, record=True)
    record = workspace / "lockfiles/small/witnesses.json"
    assert [row["witness"] for row in json.loads(record.read_text())["searches"]] == ["0.9"]

    go_offline(monkeypatch)
    shutil.rmtree(bench.store.root / "records")
    assert check.check_lock(lock, bench.store, workspace=workspace).status == "failed"
    shutil.rmtree(bench.store.root / "records")
    record.unlink()
    assert check.check_lock(lock, bench.store, workspace=workspace).status == "incomplete"


def test_many_errors_are_grouped_by_cause_on_one_screen(bench):
    names = [f"name{number}" for number in range(60)]
    bench.publish("lib", " = ".join([*names, "1"]), "0.9")
    bench.add("lib", "")
    bench.add("app", f"from lib import {', '.join(names)}\nimport absent")
    report = bench.locked(entry=("app",))
    text = output.terminal(report)
    assert len(text.splitlines()) <= 40
    assert "lib 1.0 causes 60 errors. Move to lib==0.9." in text and "absent causes 1 error" in text
    assert all(name in output.terminal(report, everything=True) for name in names)


@pytest.mark.parametrize(
    "project",
    [
        {"pyproject.toml": "[project]\nname = 'mine'\ndependencies = ['lib>=999']"},
        {"setup.py": "NEEDS = ['lib>=999']\nsetup(name='mine', install_requires=NEEDS)"},
        {"setup.cfg": "[metadata]\nname = mine\n[options]\ninstall_requires =\n    lib>=999  # new\n"},
    ],
    ids=lambda project: next(iter(project)),
)
def test_a_checkouts_declared_range_counts_unless_it_is_overridden(bench, tmp_path, project):
    bench.add("lib", "")
    source = write_tree(tmp_path / "mine", project | {"mine/__init__.py": ""})
    assert seen(check.check_lock(bench.lock(), bench.store, source=source).errors) == [
        ("metadata", "lib.__version__")
    ]
    overriding = bench.lock(overrides=(Override(requirement="lib==1.0", reason="It works."),))
    assert check.check_lock(overriding, bench.store, source=source).passed


def test_a_range_that_its_package_enforces_on_import_is_an_error_in_spite_of_an_override(bench):
    bench.add("transformers", "", "4.57.1", requires=["tokenizers<1", "pillow<1"])
    bench.add("tokenizers", "")
    bench.add("pillow", "")
    assert [finding.provider for finding in bench.locked(entry=("transformers",)).errors] == ["tokenizers"]
    assert bench.locked(entry=("pillow",)).passed


def test_plain_python_beside_the_extension_that_was_compiled_from_it_is_read(bench):
    bench.add("app", "from lib.main import there, gone")
    bench.add("lib", {"main.py": "there = 1", "main.abi3.so": b""})
    assert seen(bench.pins(native=False).findings) == [("missing-name", "lib.main.gone")]


LAUNCHES = "import lib\nclass Model:\n    def __init__(self):\n        lib.launch(1, 2)"
MISFIT = [("signature", "lib.launch")]


@pytest.mark.parametrize(("wanted", "errors"), [("==1.0", MISFIT), ("<2", MISFIT), (">=1.0", [])])
def test_the_functions_of_a_package_are_read_if_its_range_is_overridden(bench, wanted, errors):
    bench.add("app", "import near\ndef main():\n    near.start()")
    bench.add("near", "import middle\ndef start():\n    middle.Model()")
    bench.add("middle", LAUNCHES, requires=[f"lib{wanted}"])
    bench.publish("lib", TAKES_TWO, "1.0")
    bench.add("lib", TAKES_ONE, "2.0")
    assert seen(bench.locked(entry=("app",)).errors) == errors


@pytest.mark.parametrize(
    ("near", "more", "errors"),
    [
        ("import middle\nmodel = middle.Model()", "", MISFIT),
        ("import middle\nclass Mine(middle.Model): ...\nMine()", "", MISFIT),
        ("import middle\nmodel = middle.make()", "def make():\n    return Model()", MISFIT),
        ("import middle", "default = Model()", MISFIT),
        ("import middle.defaults", "", MISFIT),
        ("import middle\ntry:\n    middle.Model()\nexcept TypeError:\n    pass", "", []),
        ("import middle\nmiddle.make(0)", "def make(now):\n    if now:\n        Model()", []),
        ("import middle\nclass Mine(middle.Model):\n    def __init__(self): ...\nMine()", "", []),
    ],
)
def test_what_an_import_constructs_or_calls_is_followed_into_other_packages(bench, near, more, errors):
    bench.add("app", "import near")
    bench.add("near", near)
    defaults = "from . import Model\nmodel: Model = Model()"
    bench.add("middle", {"__init__.py": f"{LAUNCHES}\n{more}", "defaults.py": defaults})
    bench.publish("lib", TAKES_TWO, "1.0")
    bench.add("lib", TAKES_ONE, "2.0")
    assert seen(bench.locked(entry=("app",)).errors) == errors
    assert last_error(bench).startswith("TypeError") == bool(errors)


NEEDY = "def start():\n    import absent\n"
SETS_UP = "class Base:\n    def __init__(self):\n        self.set_up()\n    def set_up(self):\n        {}\n"
FORGIVING = """
def forgiving(function):
    def wrapper():
        try:
            function()
        except ImportError:
            pass
    return wrapper
@forgiving
"""
REFUSES_THE_REST = "\ndef __getattr__(name):\n    raise AttributeError(name)"
ON_IMPORT = {
    "a plain call": ("lib.start()", NEEDY),
    "an inherited method": ("class Mine(lib.Base): ...\nMine()", SETS_UP.format("import absent")),
    "an overridden method": (
        "class Mine(lib.Base):\n    def set_up(self): ...\nMine()",
        SETS_UP.format("import absent"),
    ),
    "an overriding method": (
        "lib.Mine()",
        SETS_UP.format("pass") + "class Mine(Base):\n    def set_up(self):\n        import absent",
    ),
    "a replaced function": ("lib.start = int\nlib.start()", NEEDY),
    "one that is replaced further in": ("lib.start = int\nlib.run()", f"{NEEDY}def run():\n    start()"),
    "a generator": ("lib.start()", f"{NEEDY}    yield"),
    "a coroutine": ("lib.start().close()", f"async {NEEDY}"),
    "a wrapped function": ("lib.start()", FORGIVING + NEEDY),
    "a partial": ("import functools\nfunctools.partial(lib.start)", NEEDY),
    "its own stand-in": (
        "lib.start()",
        "import sys\ndef start():\n    sys.modules['absent'] = sys\n    import absent",
    ),
    "names from exec": ("from lib import RED", f"exec('RE' + 'D = 1'){REFUSES_THE_REST}"),
    "names from locals": ("from lib import RED", f"locals()['RE' + 'D'] = 1{REFUSES_THE_REST}"),
}


@pytest.mark.parametrize(("near", "lib"), ON_IMPORT.values(), ids=ON_IMPORT.keys())
def test_an_import_fails_only_if_it_does_for_python(bench, near, lib):
    bench.add("app", "import near")
    bench.add("near", f"import lib\n{near}")
    bench.add("lib", lib)
    assert bench.locked(entry=("app",)).status == ("failed" if last_error(bench) else "passed")


@pytest.mark.parametrize(
    ("use", "is_fault"),
    [
        ("Settings.model_rebuild()", True),
        ("Settings.schema()", False),
        ("import shim\nSettings.model_rebuild()", False),
        ("if hasattr(Settings, 'model_rebuild'):\n    Settings.model_rebuild()", False),
        ("if pydantic.VERSION.startswith('2'):\n    Settings.model_rebuild()", False),
        ("class Mine(Settings):\n    model_rebuild = int\nMine.model_rebuild()", False),
    ],
)
def test_a_pydantic_model_has_the_methods_of_the_locked_pydantic(bench, use, is_fault):
    def release(version, *methods):
        main = "class BaseModel:\n" + "".join(f"    {name} = int\n" for name in methods)
        return {
            "__init__.py": f"from .main import BaseModel\nVERSION = '{version}'",
            "main.py": main,
        }, version

    bench.add("app", f"import pydantic\nclass Settings(pydantic.BaseModel): ...\n{use}")
    if "shim" in use:
        bench.add("shim", "import pydantic\npydantic.BaseModel.model_rebuild = int", requires=["pydantic"])
    bench.publish("pydantic", *release("2.0", "schema", "model_rebuild"))
    bench.add("pydantic", *release("1.10", "schema"))
    errors, raised = bench.locked(entry=("app",)).errors, last_error(bench)
    assert [(error.witness, error.explains(raised)) for error in errors] == [
        ("pydantic==2.0", True)
    ] * is_fault
    assert bool(raised) == is_fault


@pytest.mark.parametrize("absent", ["other", "other.train"])
def test_an_absent_entry_point_is_matched_to_pythons_error(bench, absent):
    bench.add("app", "")
    (error,) = bench.locked(entry=("other.train",)).errors
    assert error.explains(f"ModuleNotFoundError: No module named '{absent}'")
    assert not error.explains("ModuleNotFoundError: No module named 'others'")


def test_a_module_that_a_locked_sdist_will_build_is_not_missing(bench):
    bench.add("app", "import kernels_cuda, lib.fast, lib.gone")
    setup = "setup(ext_modules=[CUDAExtension(name='kernels_cuda'), Extension('lib.fast', [])])"
    sdist = make_sdist(bench.folder / "wheels", "lib", files={"lib/__init__.py": "", "setup.py": setup})
    source = Package(
        name="lib", version="1.0", filename=sdist.name, sha256=bench.store.add(sdist), build=Build()
    )
    lock = bench.lock(entry=("app",))
    lock = lock.model_copy(update={"packages": (*lock.packages, source)})
    assert seen(check.check_lock(lock, bench.store).findings) == [("missing-module", "lib.gone")]


def test_a_range_that_arrives_damaged_is_not_kept(tmp_path, monkeypatch):
    from support.index import serving

    with serving(tmp_path / "index") as index:
        index.use(monkeypatch, tmp_path)
        index.wheel("app", "1.0", files={"app/__init__.py": "from lib import gone"})
        index.wheel("lib", "1.0", files={"lib/__init__.py": "there = 1\n" * 50})
        fetch = wheel.RemoteFile._get

        def garbled(file, start, end):
            data, size = fetch(file, start, end)
            at = data.find(b"lib/__init__.py") + 20
            return (data[:at] + bytes(4) + data[at + 4 :] if at >= 20 else data), size

        def status():
            return check.check_pins(["app==1.0", "lib==1.0"], Store(tmp_path / "cache")).status

        with monkeypatch.context() as patched:
            patched.setattr(wheel.RemoteFile, "_get", garbled)
            assert status() == "incomplete"
        assert status() == "failed"


def test_the_newest_release_that_is_allowed_is_not_the_witness_if_it_is_far(bench):
    for minor in range(1, 12):
        bench.publish("lib", TAKES_TWO if minor <= 9 else TAKES_ONE, f"1.{minor}")
    bench.add("lib", TAKES_ONE, "1.12")
    bench.add("app", CALLS, requires=["lib<1.2"])
    (error,) = [each for each in bench.locked(entry=("app",)).errors if each.kind == "signature"]
    assert (error.tried[0], error.witness) == ("1.1", "lib==1.9")


@pytest.mark.parametrize(("newer", "witness"), [("", ""), ("# _TABLE has SlowProcessor\n", "lib==2.0")])
def test_a_release_that_answers_for_any_such_name_is_no_witness(bench, newer, witness):
    lazy = (
        "import sys, types\nclass Lazy(types.ModuleType):\n    def __getattr__(self, name):\n"
        "        if name.endswith('Processor'):\n            return find(name)\n"
        "        raise AttributeError(name)\n"
        "sys.modules[__name__] = Lazy(__name__)"
    )
    bench.publish("lib", {"__init__.py": lazy, "table.py": newer}, "2.0")
    bench.add("lib", "")
    bench.add("app", "from lib import SlowProcessor")
    (error,) = bench.locked(entry=("app",)).errors
    assert error.witness == witness


@pytest.mark.parametrize(
    ("trainer", "library", "severity"),
    [
        ("peft.forward(1)", "    if prompts:\n        mask()", "warning"),
        ("peft.forward(1)", "    mask()", "error"),
        ("if wanted:\n        peft.mask()", "    if prompts:\n        mask()", "error"),
    ],
)
def test_a_late_import_in_a_feature_of_a_library_is_a_warning(bench, trainer, library, severity):
    bench.add("verl", {"trainer/main_ppo.py": f"import peft\ndef main(wanted):\n    {trainer}"})
    bench.add("peft", f"def mask():\n    from lib import masks\ndef forward(prompts):\n{library}")
    bench.add("lib", "")
    assert [(f.severity, f.symbol) for f in bench.locked("verl").findings] == [(severity, "lib.masks")]


@pytest.mark.parametrize(("use", "severity"), [("", "warning"), ("Trainer().train()", "error")])
def test_to_import_a_class_from_a_lazy_module_is_not_to_use_it(bench, use, severity):
    lazy = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .trainer import Trainer\n"
    lazy += "def __getattr__(name):\n    return load(name)"
    trainer = "import lib\nclass Trainer:\n    def __init__(self):\n        lib.launch(1, 2)\n"
    trainer += "    def train(self): ..."
    bench.add("verl", {"trainer/main_ppo.py": f"from peft import Trainer\n{use}"})
    bench.add("peft", {"__init__.py": lazy, "trainer.py": trainer})
    bench.publish("lib", TAKES_TWO, "0.9")
    bench.add("lib", TAKES_ONE)
    assert [(f.severity, f.symbol) for f in bench.locked("verl").findings] == [(severity, "lib.launch")]


def test_the_only_release_that_a_package_takes_is_found_among_many(bench):
    for version in (f"1.{minor}.{patch}" for minor in range(1, 9) for patch in (0, 1, 2)):
        bench.publish("lib", f"__version__ = '{version}'", version)
    bench.add("lib", "__version__ = '1.0'")
    bench.add(
        "app", "import lib\nif lib.__version__ not in ('0.3', '1.6.1'):\n    raise ValueError('unsupported')"
    )
    (error,) = bench.locked(entry=("app",)).errors
    assert (error.witness, error.explains(last_error(bench))) == ("lib==1.6.1", True)


@pytest.mark.parametrize(("app", "errors"), [("import triton", [("missing-module", "setuptools")]), ("", [])])
def test_the_driver_that_triton_loads_by_its_path_is_followed(bench, app, errors):
    bench.add("triton", {"backends/nvidia/driver.py": "import triton.build", "build.py": "import setuptools"})
    bench.add("app", app)
    assert seen(bench.locked(entry=("app",)).errors) == errors


@pytest.mark.parametrize(
    ("test", "models", "status"),
    [
        ('config.model_type == "qwen3_vl"', (), "failed"),
        ('config.model_type == "qwen3_vl"', ("qwen3-vl",), "failed"),
        ('config.model_type == "qwen3_vl"', ("qwen2_5_vl",), "passed"),
        ('config.model_type == "qwen3_vl"', ("qwen3_vl_moe",), "failed"),
        ('config.model_type in ("qwen2_vl", "qwen3_vl_text")', ("qwen3_vl",), "failed"),
        ('config.model_type != "qwen3_vl"', ("qwen2_5_vl",), "failed"),
        ('config.model_type in ("qwen2_vl", "qwen2_5_vl")', ("qwen3_vl",), "passed"),
        ('config.model_type in ("qwen2_vl", "qwen3_vl")', ("qwen3_vl",), "failed"),
        ('config.model_type in ("qwen2_vl", config.other)', ("qwen3_vl",), "failed"),
        ('config.packed and config.model_type == "qwen2_vl"', ("qwen3_vl",), "passed"),
        ('config.packed or config.model_type == "qwen2_vl"', ("qwen3_vl",), "failed"),
        ('config.model_type == "value_model"', ("qwen3_vl",), "failed"),
        ('config.model_type == "qwen2_vl":\n        pass\n    elif config.packed', ("qwen3_vl",), "failed"),
    ],
)
def test_a_branch_for_an_undeclared_model_family_gives_a_warning(bench, test, models, status):
    bench.publish("lib", "Attention = 1", "0.9")
    bench.add("lib", "")
    bench.add("app", f"def patch(config):\n    if {test}:\n        from lib import Attention\n")
    report = bench.locked(entry=("app",), models=models)
    assert (report.status, seen(report.findings)) == (status, [("missing-name", "lib.Attention")])


@pytest.mark.parametrize(
    ("others", "status"), [((), "failed"), (("vllm",), "passed"), (("vllm", "sgl-kernel"), "failed")]
)
def test_sglang_without_its_kernels_is_not_the_trainers_engine_beside_vllm(bench, others, status):
    rollout = "workers/rollout/sglang_rollout/sglang_rollout.py"
    bench.add("verl", {"trainer/main_ppo.py": "", rollout: "import sglang.srt"})
    bench.add("sglang", {"srt.py": "import deep_gemm"})
    for name in others:
        bench.add(name, "")
    report = bench.locked(trainer="verl")
    assert (report.status, [gap.package for gap in report.not_analysed]) == (
        status,
        ["sglang"] * (status == "passed"),
    )


@pytest.mark.parametrize(
    ("later", "witnesses"),
    [("a = b = 1", ["1.2", "1.2"]), ("b = 1", ["1.1", "1.2"]), ("a = b = 1", ["1.1", "2.0"])],
)
def test_faults_of_one_package_are_given_one_release_if_a_near_one_mends_them_all(bench, later, witnesses):
    bench.publish("lib", "a = 1", "1.1")
    bench.publish("lib", later, witnesses[1])
    bench.add("lib", "")
    bench.add("app", {"one.py": "from lib import a", "two.py": "from lib import b"})
    errors = bench.locked(entry=("app.one", "app.two")).errors
    assert [error.witness for error in errors] == [f"lib=={version}" for version in witnesses]


@pytest.mark.parametrize(
    ("version", "test", "errors"),
    [
        ("0.6.3", 'version("vllm") <= "0.6.3"', ["vllm.old"]),
        ("0.7.0", 'version("vllm") <= "0.6.3"', ["vllm.new"]),
        ("0.7.0", "input()", ["vllm.new", "vllm.old"]),
    ],
)
def test_an_entry_module_that_the_trainer_loads_only_for_other_versions_is_passed_over(
    bench, version, test, errors
):
    folder = "workers/rollout/vllm_rollout"
    choice = (
        f"from importlib.metadata import version\nif {test}:\n    from .vllm_rollout import Rollout\n"
        "else:\n    from .vllm_rollout_spmd import Rollout\n"
    )
    files = {
        "trainer/main_ppo.py": "",
        f"{folder}/__init__.py": choice,
        f"{folder}/vllm_rollout.py": "from vllm import old as Rollout",
        f"{folder}/vllm_rollout_spmd.py": "from vllm import new as Rollout",
    }
    bench.add("verl", files, "0.2")
    bench.add("vllm", "", version)
    assert sorted(error.symbol for error in bench.locked(trainer="verl").errors) == errors

    chosen = "def main(mode):\n    if mode:\n"
    chosen += "        from verl.workers.rollout.vllm_rollout import vllm_rollout, vllm_rollout_spmd"
    bench.add("verl", files | {"trainer/main_ppo.py": chosen}, "0.2")
    assert len(bench.locked(trainer="verl").errors) == 2


@pytest.mark.parametrize(
    ("entry", "path", "status"),
    [
        ("app.train", "train.py", "failed"),
        ("app.train", "train/__init__.py", "passed"),
        ("app", "train.py", "passed"),
    ],
)
def test_an_entry_module_runs_as_main(bench, entry, path, status):
    bench.add(
        "app", {"__init__.py": "from . import train", path: "if __name__ == '__main__':\n    import absent"}
    )
    assert bench.locked(entry=(entry,)).status == status


def test_a_trainer_with_no_entry_modules_does_not_pass_for_having_nothing_to_follow(bench):
    bench.add("app", "from lib import gone")
    bench.add("lib", "")
    assert seen(bench.locked("app", trainer="own-loop").errors) == [("missing-name", "lib.gone")]


def test_a_release_in_which_the_faulty_package_is_only_a_directory_can_be_compared(bench):
    bench.add("app", {"__init__.py": "from lib import gone", "x.py": "import app"})
    bench.add("lib", "")
    make_wheel(bench.folder / "wheels", "app", "2.0", files={"app/x.py": "import app"})
    (error,) = bench.locked(entry=("app.x",)).errors
    assert (error.symbol, error.consumer_witness) == ("lib.gone", "app==2.0")
