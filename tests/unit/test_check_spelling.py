"""A verdict follows what a name stands for, and not how it is spelt. Python confirms each one."""

import textwrap

import pytest
from support.checking import Bench, last_error, seen

INJECTS = "def given(function):\n    return lambda: function({})\n"
LOAD = "@given\ndef load(store): ..."
NO_FAULT = {
    "a class variable under an alias": (
        "lib.Args()",
        "import dataclasses\nfrom typing import ClassVar as Shared\n"
        "@dataclasses.dataclass\nclass Args:\n    count: Shared[int]",
    ),
    "a keyword-only field under an alias": (
        "lib.Args(1, late=2)",
        "from dataclasses import dataclass, field as slot\n"
        "@dataclass\nclass Args:\n    late: int = slot(kw_only=True)\n    early: int = 0",
    ),
    "a package's own decorator with the name of a standard one": (
        "lib.load()",
        "def cache(function):\n    return lambda: function({})\n@cache\ndef load(store): ...",
    ),
    "the same, from another of its modules": (
        "lib.load()",
        {
            "__init__.py": "from .tools import override\n@override\ndef load(store): ...",
            "tools.py": "def override(function):\n    return lambda: function({})",
        },
    ),
    "an alias that is bound again": ("lib.load()", f"from functools import cache as given\n{INJECTS}{LOAD}"),
    "an alias that depends on a branch": (
        "lib.load()",
        f"import functools, sys\n{INJECTS}inject = given\n"
        f"if sys.version_info < (3, 9):\n    given = functools.cache\nelse:\n    given = inject\n{LOAD}",
    ),
    "a local that hides an alias": (
        "lib.make()()",
        "from functools import cache as given\ndef make():\n"
        + textwrap.indent(f"{INJECTS}{LOAD}\nreturn load", "    "),
    ),
    "a handler of a package's own kind of ImportError": (
        "try:\n    lib.need()\nexcept lib.Absent:\n    from lib import old",
        "class Absent(ImportError): ...\ndef need(): ...",
    ),
    "a handler of errors that have a name together": (
        "ABSENT = (ImportError,)\ndef get():\n    try:\n        return lib.new()\n"
        "    except ABSENT:\n        return lib.old\nget()",
        "def new(): ...",
    ),
    "a fallback for a name that was no class in older releases": (
        "from lib import Model\ndef get():\n    try:\n        return issubclass(Model, dict)\n"
        "    except TypeError:\n        return lib.old\nget()",
        "class Model: ...",
    ),
    "a fallback for an argument that takes no such keyword in older releases": (
        "def get(make):\n    try:\n        return make(new=len('a'))\n"
        "    except TypeError:\n        return lib.old\nget(lib.make)",
        "def make(new): ...",
    ),
    "a fallback around the package's own function with the name of a built-in one": (
        "def len(value):\n    return value.size(new=1)\n"
        "def get(value):\n    try:\n        return len(value)\n"
        "    except TypeError:\n        return lib.old\nget(lib.Thing())",
        "class Thing:\n    def size(self, new): ...",
    ),
    "a protocol under an alias": (
        "def go(thing: lib.Sized):\n    thing.upper()\ngo('a')",
        "from typing import Protocol as Shape\nclass Sized(Shape):\n    def size(self): ...",
    ),
    "a decorator whose name only ends as that of an abstract method": (
        "class Mine(lib.Base): ...\nMine()",
        "import abc\ndef notabstractmethod(f):\n    return f\n"
        "class Base(abc.ABC):\n    @notabstractmethod\n    def go(self): ...",
    ),
}
FAULTS = {
    "a cache under an alias": (
        ("signature", "lib.load.path"),
        "lib.load()",
        "from functools import lru_cache as kept\n@kept(None)\ndef load(path): ...",
    ),
    "a cache that another module hands on": (
        ("signature", "lib.load.path"),
        "lib.load()",
        {
            "__init__.py": "from .compat import cache\n@cache\ndef load(path): ...",
            "compat.py": "try:\n    from functools import cache\nexcept ImportError:\n    def cache(f): ...",
        },
    ),
    "a property under an assigned alias": (
        ("signature", "lib.Engine.stop"),
        "lib.Holder().engine.stop(1)",
        "import functools\nlazy = functools.cached_property\nclass Engine:\n    def stop(self): ...\n"
        "class Holder:\n    @lazy\n    def engine(self) -> Engine:\n        return Engine()",
    ),
    "a package's own copy of cached_property": (
        ("signature", "lib.Engine.stop"),
        "lib.Holder().engine.stop(1)",
        "class cached_property(property): ...\nclass Engine:\n    def stop(self): ...\n"
        "class Holder:\n    @cached_property\n    def engine(self) -> Engine:\n        return Engine()",
    ),
    "an abstract method under an alias": (
        ("override", "lib.Base.go"),
        "class Mine(lib.Base): ...\nMine()",
        "from abc import ABC as Abstract, abstractmethod as required\n"
        "class Base(Abstract):\n    @required\n    def go(self): ...",
    ),
    "a field whose type is only named like a class variable": (
        ("signature", "lib.Args.spread"),
        "lib.Args()",
        "import dataclasses\nclass ClassVariance: ...\n"
        "@dataclasses.dataclass\nclass Args:\n    spread: ClassVariance",
    ),
}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.mark.parametrize(("app", "lib"), NO_FAULT.values(), ids=NO_FAULT.keys())
def test_no_fault_is_made_up(bench, app, lib):
    assert (bench.pair(f"import lib\n{app}", lib), last_error(bench)) == ([], "")


@pytest.mark.parametrize(("fault", "app", "lib"), FAULTS.values(), ids=FAULTS.keys())
def test_no_fault_is_hidden(bench, fault, app, lib):
    findings = bench.pair(f"import lib\n{app}", lib)
    assert seen(findings) == [fault]
    assert findings[0].explains(last_error(bench))


@pytest.mark.parametrize(("call", "passes"), [("later(lib.start)", True), ("impartial()", False)])
def test_only_partial_itself_puts_a_call_off(bench, call, passes):
    bench.add("app", f"from functools import partial as later\nfrom lib import impartial\nimport lib\n{call}")
    bench.add("lib", "def start():\n    import absent\ndef impartial():\n    import absent")
    assert (bench.locked(entry=("app",)).passed, last_error(bench) == "") == (passes, passes)
