"""Each rule on a pair of small wheels: one release of `lib` breaks `app`, and its twin does not.

Where a fault raises, the pair is also run, so the test fails if Python disagrees with either verdict.
"""

from typing import NamedTuple

import pytest
from support.checking import Bench, last_error, seen


class Rule(NamedTuple):
    kind: str
    symbol: str
    app: str | dict
    bad: str | dict
    good: str | dict


DATACLASS = "import dataclasses\n@dataclasses.dataclass\nclass Base:\n    model: str\n"
ENGINE = """
import functools
def logged(function):
    @functools.wraps(function)
    def inner(*args, **kwargs):
        return function(*args, **kwargs)
    return inner
class Engine:
    @logged
    def __init__(self, model, **kwargs):
        kwargs.pop("quiet", None)
        if "seed" not in kwargs:
            kwargs["seed"] = 0
        self.args = Args(model, **kwargs)
@dataclasses.dataclass
class Args(Base):
    seed: int = 0
"""
LAZY = """
import sys, types, importlib
from typing import TYPE_CHECKING
_structure = {{"models": [{0!r}]}}
class _Lazy(types.ModuleType):
    def __getattr__(self, name):
        if name not in _structure["models"]:
            raise AttributeError(name)
        return getattr(importlib.import_module("lib.models"), name)
if TYPE_CHECKING:
    from .models import {0}
    from a_typo import *
else:
    _module = _Lazy(__name__)
    _module.__path__ = __path__
    sys.modules[__name__] = _module
"""
HOOK = """
_MOVED = {{{0!r}: 1}}
def __getattr__(name):
    if name in _MOVED:
        return _MOVED[name]
    raise AttributeError(f"module 'lib' has no attribute '{{name}}'")
"""
TRAINER = (
    "class Trainer:\n    def train(self):\n        {0}\n    def step(self, batch, scale=1):\n"
    "        return 1, 2\n"
)

RULES = {
    "a module has gone": Rule("missing-module", "lib.utils", "import lib.utils", "", {"utils.py": ""}),
    "a module is imported by name": Rule(
        "missing-module",
        "lib.utils",
        "import importlib\nimportlib.import_module('lib.utils')",
        "",
        {"utils.py": ""},
    ),
    "a name has gone": Rule("missing-name", "lib.get_ip", "from lib import get_ip", "", "def get_ip(): ..."),
    **{
        f"{name}, which the checker's own code uses, has gone": Rule(
            "missing-name", f"lib.{name}", f"from lib import {name}", "", f"{name} = 1"
        )
        for name in ("Callable", "Value", "decode", "sys")
    },
    "a name has gone from a star re-export": Rule(
        "missing-name",
        "lib.get_ip",
        "from lib import get_ip",
        {"__init__.py": "from .common import *", "common.py": "def get_host(): ..."},
        {"__init__.py": "from .common import *", "common.py": "def get_ip(): ..."},
    ),
    "a name was only ever imported there": Rule(
        "missing-name", "lib.Path", "from lib import Path", "import pathlib", "from pathlib import Path"
    ),
    "a name is left only for type checkers": Rule(
        "missing-name",
        "lib.Path",
        "from lib import Path",
        "import typing\nif typing.TYPE_CHECKING:\n    from pathlib import Path",
        "from pathlib import Path",
    ),
    "a lazy export has gone": Rule(
        "missing-name",
        "lib.Old",
        "from lib import Old",
        {"__init__.py": LAZY.format("New"), "models.py": "class New: ..."},
        {"__init__.py": LAZY.format("Old"), "models.py": "class Old: ..."},
    ),
    "a module's __getattr__ no longer answers": Rule(
        "missing-name", "lib.port", "import lib\nlib.port", HOOK.format("host"), HOOK.format("port")
    ),
    "a handler raises again": Rule(
        "missing-name",
        "lib.MoE",
        "try:\n    from lib import MoE\nexcept ImportError as e:\n"
        "    raise ImportError('FP8 is not available') from e",
        "",
        "class MoE: ...",
    ),
    "a handler catches only a missing module": Rule(
        "missing-name",
        "lib.MoE",
        "try:\n    from lib import MoE\nexcept ModuleNotFoundError:\n    MoE = None",
        "",
        "class MoE: ...",
    ),
    "the fallback has gone too": Rule(
        "missing-name",
        "lib.old",
        "try:\n    from lib import new\nexcept ImportError:\n    from lib import old",
        "",
        "new = 1",
    ),
    "too many arguments": Rule(
        "signature", "lib.init", "import lib\nlib.init(1, 2)", "def init(a): ...", "def init(a, *rest): ..."
    ),
    "a keyword has gone": Rule(
        "signature",
        "lib.init.b",
        "from lib import init as go\ngo(1, b=2)",
        "def init(a): ...",
        "def init(a, **k): ...",
    ),
    "a parameter is new and required": Rule(
        "signature",
        "lib.init.b",
        "import lib\nlib.init(1)",
        "def init(a, *, b): ...",
        "def init(a, *, b=0): ...",
    ),
    "a keyword is passed through a dict": Rule(
        "signature",
        "lib.init.b",
        "import lib\ndef go():\n    given = dict(a=1)\n    given['b'] = 2\n    lib.init(**given)\ngo()",
        "def init(a): ...",
        "def init(a, b): ...",
    ),
    "a method of a field has changed": Rule(
        "signature",
        "lib.Engine.sleep.level",
        """
        import lib
        class Rollout:
            def __init__(self):
                self.engine = lib.Engine()
            def release(self):
                self.engine.sleep(level=1)
        Rollout().release()
        """,
        "class Engine:\n    def sleep(self): ...",
        "class Engine:\n    def sleep(self, level=1): ...",
    ),
    "a base's __init__ has changed": Rule(
        "signature",
        "lib.Base.b",
        "import lib\nclass Mine(lib.Base):\n    def __init__(self):\n        super().__init__(b=1)\nMine()",
        "class Base:\n    def __init__(self): ...",
        "class Base:\n    def __init__(self, b): ...",
    ),
    "a dataclass field has gone": Rule(
        "signature",
        "lib.Args.seed",
        "import lib\nlib.Args('m', seed=1)",
        DATACLASS
        + "@dataclasses.dataclass\nclass Args(Base):\n    seed: int = dataclasses.field(init=False)",
        DATACLASS + "@dataclasses.dataclass\nclass Args(Base):\n    seed: int = 0",
    ),
    "keywords are forwarded to a dataclass": Rule(
        "signature",
        "lib.Args.worker",
        "import lib\nlib.Engine('m', quiet=True, worker='w')",
        DATACLASS + ENGINE,
        DATACLASS + ENGINE + "    worker: str = ''",
    ),
    "a tuple has grown": Rule(
        "return-arity",
        "lib.launch",
        "import lib\na, b = lib.launch(1)",
        "def launch(rank):\n    if rank:\n        return None, None, 0\n    return 1, 2, 3",
        "def launch(rank):\n    if rank:\n        return None, None\n    return 1, 2, 3",
    ),
    "a tuple has shrunk, behind a helper and an await": Rule(
        "return-arity",
        "lib.launch",
        "import asyncio, lib\nasync def go():\n    got = await lib.launch()\n"
        "    a, b, c, *rest = got\nasyncio.run(go())",
        "def _make():\n    return 1, 2\nasync def launch():\n    return _make()",
        "def _make():\n    return 1, 2, 3, 4, 5\nasync def launch():\n    return _make()",
    ),
    "a tuple has become one value": Rule(
        "return-arity",
        "lib.has",
        "import lib\na, b = lib.has()",
        "def has():\n    return True",
        "def has():\n    return 1, 2",
    ),
    "an index is past the tuple's end": Rule(
        "return-arity",
        "lib.f",
        "import lib\nlib.f()[2]",
        "def f():\n    return 1, 2",
        "def f():\n    return 1, 2, 3",
    ),
    "an inherited attribute is never set": Rule(
        "attribute",
        "lib.Trainer.steps",
        "import lib\nclass Mine(lib.Trainer):\n    def loss(self):\n        return self.steps\n"
        "m = Mine()\nm.train()\nm.loss()",
        TRAINER.format("self.count = 1"),
        TRAINER.format("self.count, self.steps = 1, 2"),
    ),
    "an attribute of a declared class has gone": Rule(
        "attribute",
        "lib.Model.issued",
        """
        import lib
        def prepare(model: "str | lib.Model"):
            if isinstance(model, str):
                model = eval(model)
            # A comment on "issued" defines nothing.
            model.issued["x"] = True
        prepare(lib.Model())
        """,
        "class Model: ...",
        "class Model:\n    def __init__(self):\n        self.issued = {}",
    ),
    "a grafted method reads what has gone": Rule(
        "attribute",
        "lib.Attention.mask",
        "import lib\ndef forward(self):\n    return self.mask\nlib.Attention.forward = forward\n"
        "lib.Attention().forward()",
        "class Attention: ...\nclass Other:\n    mask = 1",
        "class Attention:\n    mask = 1",
    ),
    "an override is called with a new keyword": Rule(
        "override",
        "lib.Trainer.step.scale",
        "import lib\nclass Mine(lib.Trainer):\n    def step(self, batch): ...\nMine().train()",
        TRAINER.format("self.step(1, scale=2)"),
        TRAINER.format("self.step(1)"),
    ),
    "an override is called from outside its class": Rule(
        "override",
        "lib.Hook.on_step",
        "import lib\nclass Mine(lib.Hook):\n    def on_step(self, a): ...\nlib.run(Mine())",
        "class Hook:\n    def on_step(self, a, b): ...\ndef run(hook):\n    hook.on_step(1, 2)",
        "class Hook:\n    def on_step(self, a, b=0): ...\ndef run(hook):\n    hook.on_step(1)",
    ),
    "an override returns too few values": Rule(
        "override",
        "lib.Trainer.step",
        "import lib\nclass Mine(lib.Trainer):\n    def step(self, batch, scale=1):\n"
        "        return 1, 2\nMine().train()",
        TRAINER.format("a, b, c = self.step(1)"),
        TRAINER.format("a, b = self.step(1)"),
    ),
    "arguments are refused": Rule(
        "behaviour",
        "lib.Repository",
        "import lib\ntry:\n    lib.Repository('r')\nexcept ImportError:\n    pass",
        "class Repository:\n    def __init__(self, name, revision=None):\n        if revision is None:\n"
        "            raise ValueError('A revision must be given.')",
        "class Repository:\n    def __init__(self, name, revision='main'):\n        if revision is None:\n"
        "            raise ValueError('A revision must be given.')",
    ),
}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES.keys())
def test_the_fault_is_found_and_python_raises_what_the_finding_says(bench, rule):
    findings = bench.pair(rule.app, rule.bad)
    assert seen(findings) == [(rule.kind, rule.symbol)]
    (finding,) = findings
    assert (finding.severity, finding.consumer, finding.provider) == ("error", "app", "lib")
    assert finding.where.startswith("app/__init__.py:") and finding.code
    assert finding.provider_where.startswith("lib/")
    raised = last_error(bench)
    assert raised.startswith(finding.raises.removesuffix(")")) and finding.explains(raised)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES.keys())
def test_the_twin_raises_no_alarm_and_runs(bench, rule):
    assert bench.pair(rule.app, rule.good) == []
    assert last_error(bench) == ""


def test_a_msgspec_field_that_has_gone(bench):
    app = "import lib\nlib.Params(n=1, best_of=2)"
    base = (
        "import msgspec\nclass Base(msgspec.Struct, omit_defaults=True):\n    n: int = 1\n"
        "class Params(Base):\n"
    )
    (finding,) = bench.pair(app, base + "    seed: int = 0")
    assert (finding.symbol, finding.raises) == (
        "lib.Params.best_of",
        "TypeError: Unexpected keyword argument 'best_of'",
    )
    assert bench.pair(app, base + "    best_of: int = 0") == []


def test_a_flag_that_became_a_pair_is_found_where_it_is_tested_in_another_module(bench):
    app = {
        "flags.py": "from lib import has\n_ascend = has('ascend')\ndef wants_ascend():\n    return _ascend",
        "client.py": "from .flags import wants_ascend\nif wants_ascend():\n    import ascend",
    }
    (finding,) = bench.pair(app, "def has(name):\n    return name in (), None")
    assert (finding.kind, finding.symbol, finding.where) == ("return-arity", "lib.has", "app/flags.py:2")
    assert bench.pair(app, "def has(name):\n    return name in ()") == []


def test_a_pair_that_is_tested_and_then_unpacked_is_no_flag(bench):
    assert bench.pair("import lib\ngot = lib.f()\nif got:\n    a, b = got", "def f():\n    return 1, 2") == []


def test_a_new_abstract_method(bench):
    app = "import lib\nclass Mine(lib.Base):\n    def run(self): ...\nMine()"
    base = "import abc\nclass Base(abc.ABC):\n    @abc.abstractmethod\n    def {}(self): ..."
    assert seen(bench.pair(app, base.format("stop"))) == [("override", "lib.Base.stop")]
    assert bench.pair(app, base.format("run")) == []


WINDOW = """
import os, lib
def _check():
    found = tuple(int(part) for part in lib.__version__.split(".")[:2])
    if found > (2, 1) and os.environ.get("ANY_LIB", "0") != "1":
        raise ImportError(f"This needs lib 2.1 or less. Got {lib.__version__}.")
_check()
"""


def test_a_version_check_on_import(bench):
    (finding,) = bench.pair(WINDOW, "__version__ = '2.2'", "2.2")
    assert (finding.symbol, finding.raises) == (
        "lib.__version__",
        "ImportError: This needs lib 2.1 or less. Got 2.2.",
    )
    assert finding.explains(last_error(bench))
    assert bench.pins(env={"ANY_LIB": "1"}).findings == ()
    assert bench.pair(WINDOW, "__version__ = '2.1'", "2.1") == []


def test_an_availability_helper_that_raises_instead_of_answering(bench):
    app = """
        import importlib.metadata
        def is_lib_available():
            if importlib.metadata.version("lib").startswith("1."):
                raise ImportError("Found an incompatible version of lib.")
            return True
        def dispatch(layer):
            return hasattr(layer, "weight") and is_lib_available()
    """
    assert seen(bench.pair(app, "", "1.0")) == [("behaviour", "app.is_lib_available")]
    assert bench.pair(app, "", "2.0") == []


def test_an_optional_feature_may_refuse_a_version(bench):
    assert bench.pair(WINDOW.removesuffix("_check()\n"), "__version__ = '2.2'", "2.2") == []


def test_a_model_type_that_transformers_has_gained(bench):
    auto = (
        "NAMES = [({!r}, 'ModelConfig')]\nclass AutoConfig:\n    @staticmethod\n"
        "    def register(name, config, exist_ok=False): ..."
    )
    for held, extra, expected in (("aimv2", "", 1), ("aimv2", ", exist_ok=True", 0), ("bert", "", 0)):
        bench.add("app", f"from transformers import AutoConfig\nAutoConfig.register('aimv2', object{extra})")
        bench.add("transformers", auto.format(held).replace("'", '"'))
        assert len(bench.pins().errors) == expected


def test_a_top_level_module_that_its_package_dropped(bench):
    bench.add("app", "import pkg_resources")
    assert bench.pins().findings == ()
    bench.add("setuptools", {"/pkg_resources/__init__.py": ""}, "81")
    assert bench.pins().findings == ()
    bench.add("setuptools", "", "82")
    assert [(f.symbol, f.provider) for f in bench.pins().errors] == [("pkg_resources", "setuptools")]


def test_a_declared_range_counts_unless_it_is_an_extra_or_for_another_platform(bench):
    bench.add("lib", "", "2.0")
    bench.add("app", "", requires=["lib<2; extra == 'x'", "lib<2; sys_platform == 'win32'", "lib>=1"])
    assert bench.pins().findings == ()
    bench.add("app", "", requires=["lib<2"])
    assert seen(bench.pins().errors) == [("metadata", "lib.__version__")]


def test_one_fault_in_two_places_is_one_finding(bench):
    (finding,) = bench.pair({"a.py": "from lib import f", "b.py": "\n\nimport lib\nlib.f()"}, "")
    assert (finding.where, finding.also) == ("app/a.py:1", ("app/b.py:2",))


def test_code_is_never_run(bench, tmp_path):
    trace = tmp_path / "ran"
    writes = f"open({str(trace)!r}, 'w')\n"
    assert seen(bench.pair(writes + "from lib import f", writes)) == [("missing-name", "lib.f")]
    assert not trace.exists()


@pytest.mark.parametrize(("version", "refused"), [("5.28.3", True), ("5.29.0", False), ("6.30.0", False)])
def test_generated_code_that_is_newer_than_protobuf(bench, version, refused):
    runtime = "def ValidateProtobufRuntimeVersion(domain, major, minor, patch, suffix, location): ..."
    bench.add("protobuf", {"/google/protobuf/runtime_version.py": runtime}, version)
    bench.add(
        "wandb",
        "from google.protobuf import runtime_version as _runtime\n"
        "_runtime.ValidateProtobufRuntimeVersion(1, 5, 29, 0, '', 'a.proto')",
    )
    found = bench.locked(entry=("wandb",)).findings + bench.pins(known_faults=False).findings
    assert [finding.provider for finding in found] == (["protobuf"] * 2 if refused else [])


@pytest.mark.parametrize("name", ["__file__", "__doc__", "__spec__", "__dict__", "__loader__", "__package__"])
def test_every_module_has_what_python_gives_it(bench, name):
    assert bench.pair(f"from lib import {name}", "") == []
    assert last_error(bench) == ""


def test_a_hook_may_refuse_a_name_in_its_own_words(bench):
    hook = "def __getattr__(name):\n    raise AttributeError(f'`lb.{name}` was removed')"
    (finding,) = bench.pair("import lib\nlib.unicode_", hook)
    assert finding.explains(last_error(bench))
    assert not finding.explains("AttributeError: `lb.string_` was removed")


@pytest.mark.parametrize(
    ("start", "imported", "faults"), [("from . import trial", "lib", 1), ("", "lib.trial", 1), ("", "lib", 0)]
)
def test_an_override_need_not_fit_a_caller_that_nothing_uses(bench, start, imported, faults):
    lib = {
        "__init__.py": f"{start}\nclass Table:\n    def clip(self, lower): ...",
        "trial.py": "def run(table):\n    table.clip(lower=1)",
    }
    app = f"import {imported}\nclass Map(lib.Table):\n    def clip(self, mask): ..."
    assert len(bench.pair(app, lib)) == faults


DESCRIPTORS = """
class _Message:
    def _CheckCalledFromGeneratedFile(): ...
class FileDescriptor:
    def __init__(self, name): ...
class FieldDescriptor:
    def __new__(cls, name):
        _Message._CheckCalledFromGeneratedFile()
"""
SWITCH = "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"


@pytest.mark.parametrize(
    ("version", "made", "start", "env", "refused"),
    [
        ("4.21.0", "Field", "", {}, True),
        ("6.33.5", "Field", "", {SWITCH: "upb"}, True),
        ("3.20.3", "Field", "", {}, False),
        ("6.33.5", "File", "", {}, False),
        ("6.33.5", "Field", "", {SWITCH: "python"}, False),
        ("6.33.5", "Field", f"import os\nos.environ['{SWITCH}'] = 'python'", {}, False),
    ],
)
def test_generated_code_that_is_older_than_protobuf(bench, version, made, start, env, refused):
    bench.add("protobuf", {"/google/protobuf/descriptor.py": DESCRIPTORS}, version)
    generated = f"from google.protobuf import descriptor as d\nX = d.{made}Descriptor('x')"
    bench.add("app", {"__init__.py": f"{start}\nfrom . import a_pb2", "a_pb2.py": generated})
    found = bench.pins(env=env).findings
    assert [finding.explains("TypeError: Descriptors cannot be created directly.") for finding in found] == (
        [True] * refused
    )


@pytest.mark.parametrize("test", ["find_spec('partner') is None", "not find_spec('partner')"])
def test_a_package_that_refuses_to_be_imported_without_another(bench, test):
    text = f"from importlib.util import find_spec\nif {test}:\n    raise ImportError('Get it.')"
    bench.add("app", "import lib")
    bench.add("lib", text)
    (error,) = bench.locked(entry=("app",)).errors
    assert (error.symbol, error.explains(last_error(bench))) == ("partner", True)
    bench.add("app", "try:\n    import lib\nexcept ImportError:\n    pass")
    assert (bench.locked(entry=("app",)).passed, last_error(bench)) == (True, "")
    bench.add("app", "import lib")
    bench.add("partner", "")
    assert (bench.locked(entry=("app",)).findings, last_error(bench)) == ((), "")


def test_any_package_may_turn_to_protobufs_python_runtime(bench):
    bench.add("protobuf", {"/google/protobuf/descriptor.py": DESCRIPTORS}, "6.33.5")
    bench.add("lib", "from google.protobuf import descriptor\ndescriptor.FieldDescriptor('x')")
    bench.add("app", f"import os\nos.environ.setdefault(\n    '{SWITCH}', 'python'\n)\nimport lib")
    assert bench.locked(entry=("app",)).findings == ()
