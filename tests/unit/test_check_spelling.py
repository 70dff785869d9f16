"""A verdict follows what a name stands for, and not how it is spelt. Python confirms each one."""

import pytest
from support.checking import Bench, last_error, seen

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
