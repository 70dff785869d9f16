"""Code that only seems to load or use something absent, each beside a twin that does."""

import pytest
from support.checking import Bench, last_error, seen


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def errors(bench, app, lib):
    bench.add("app", app)
    bench.add("lib", lib)
    return seen(bench.locked("app").errors)


ABSENT = [("missing-module", "absent")]
MANAGERS = """
    import builtins, contextlib, sys
    @contextlib.contextmanager
    def later():
        usual = builtins.__import__
        builtins.__import__ = print
        yield
        builtins.__import__ = usual
    class Later:
        def __enter__(self):
            sys.meta_path.insert(0, self)
        def __exit__(self, *error):
            sys.meta_path.remove(self)
    class Deeper:
        def __enter__(self):
            import importlib
            importlib._bootstrap._find_and_load = print
        def __exit__(self, *error): ...
    @contextlib.contextmanager
    def lazy_imports():
        "Does not do builtins.__import__ = print, or sys.meta_path.insert(0, None)."
        yield
    @contextlib.contextmanager
    def renamed():
        from sys import meta_path as finders
        finders.insert(0, None)
        yield
    @contextlib.contextmanager
    def alike(builtins=None):
        builtins.__import__ = print
        yield
    class Logged:
        def __enter__(self): ...
        def __exit__(self, *error):
            "Could return True."
            def report():
                return 1
            return False
    def suppress(kind):
        return Logged()
    from contextlib import suppress as quietly
"""


@pytest.mark.parametrize(
    ("manager", "expected"),
    [
        *((name, []) for name in ("later()", "Later()", "Deeper()", "renamed()", "quietly(ImportError)")),
        *((name, ABSENT) for name in ("lazy_imports()", "alike()", "Logged()", "suppress(ImportError)")),
    ],
)
def test_a_manager_guards_an_import_by_what_it_does_and_not_by_its_words(bench, manager, expected):
    assert errors(bench, f"import lib\nwith lib.{manager}:\n    import absent", MANAGERS) == expected


@pytest.mark.parametrize(("handled", "expected"), [("ImportError", []), ("KeyError", ABSENT)])
def test_a_name_from_a_star_import_loads_nothing_outside_its_guard(bench, handled, expected):
    app = f"""
        try:
            from lib import fields
        except {handled}:
            fields = None
        if fields:
            FIELD = fields.Range
    """
    lib = {
        "fields/__init__.py": "from .ranges import *",
        "fields/ranges.py": "import absent\nclass Range: ...",
    }
    assert errors(bench, app, lib) == expected


@pytest.mark.parametrize(
    ("package", "decorator", "expected"),
    [
        ("transformers", "requires(backends=('absent',))", []),
        ("transformers", "needs(backends=('json', 'absent'))", []),
        ("transformers", "requires(backends=('json',))", ABSENT),
        ("transformers", "documented(backends=('absent',))", ABSENT),
        ("lib", "requires(backends=('absent',))", ABSENT),
    ],
)
def test_transformers_has_a_placeholder_if_a_declared_back_end_is_absent(bench, package, decorator, expected):
    lib = {
        "__init__.py": """
            import sys
            from typing import TYPE_CHECKING
            from .utils.import_utils import _LazyModule
            if TYPE_CHECKING:
                from .words import Tokenizer
            else:
                sys.modules[__name__] = _LazyModule(__name__, {"words": ["Tokenizer"]})
        """,
        "utils/__init__.py": "",
        "utils/import_utils.py": """
            class _LazyModule: ...
            def requires(**given): ...
            def documented(**given): ...
        """,
        "words.py": f"""
            import absent
            from .utils.import_utils import documented, requires, requires as needs
            @{decorator}
            class Tokenizer: ...
        """,
    }
    bench.add("app", f"from {package} import Tokenizer")
    bench.add(package, lib)
    assert seen(bench.locked("app").errors) == expected


@pytest.mark.parametrize(
    ("subject", "expected"), [("getattr(lib, 'dot', None)", []), ("lib.add", [("missing-name", "lib.dot")])]
)
def test_a_test_of_getattrs_default_asks_what_the_release_has(bench, subject, expected):
    app = f"import lib\nif isinstance({subject}, lib.Ufunc):\n    X = lib.dot"
    assert seen(bench.pair(app, "class Ufunc: ...\nadd = Ufunc()")) == expected


@pytest.mark.parametrize(
    ("extension", "found"),
    [
        ("setattr(Load, function.__name__, function)", 0),
        ("setattr(Other, function.__name__, function)", 1),
        ("pass  # setattr(Load, function.__name__, function)", 1),
        ("Load = Other; setattr(Load, function.__name__, function)", 1),
    ],
)
def test_a_class_that_a_decorator_of_its_module_extends(bench, extension, found):
    lib = f"""
        class Load: ...
        class Other: ...
        def option(function):
            {extension}
        @option
        def joined(self): ...
    """
    assert len(bench.pair("import lib\ndef f():\n    lib.Load().joined()", lib)) == found


@pytest.mark.parametrize(("given", "found"), [("\n    Load,\n", 0), ("Load.__name__", 1), ("'a, Load)'", 1)])
def test_a_class_that_is_handed_to_a_function_on_import(bench, given, found):
    lib = f"from elsewhere import extend\nclass Load: ...\nextend({given})"
    assert len(bench.pair("import lib\ndef f():\n    lib.Load().joined()", lib)) == found


@pytest.mark.parametrize(("since", "expected"), [(12, [("behaviour", "sys.version_info")]), (13, [])])
def test_a_package_that_refuses_this_python(bench, since, expected):
    lib = f"import sys\nif sys.version_info >= (3, {since}):\n    raise RuntimeError('Use an older Python.')"
    assert errors(bench, "import lib", lib) == expected


def test_a_refusal_of_this_python_that_the_importer_catches(bench):
    lib = "import sys\nif sys.version_info >= (3, 12):\n    raise ImportError('Use an older Python.')"
    assert errors(bench, "try:\n    import lib\nexcept ImportError:\n    lib = None", lib) == []


@pytest.mark.parametrize(
    ("name", "expected"), [("Model", ABSENT), ("Other", []), ("Gone", [("missing-name", "lib.Gone")])]
)
def test_a_lazy_module_that_a_variable_can_make_eager(bench, name, expected):
    lib = {
        "__init__.py": """
            import os, sys
            from typing import TYPE_CHECKING
            from .utils import _LazyModule
            SLOW = os.environ.get("SLOW", "0") == "1"
            if TYPE_CHECKING or SLOW:
                from .model import Model
                from .other import Other
            else:
                sys.modules[__name__] = _LazyModule(__name__, {"model": ["Model"], "other": ["Other"]})
        """,
        "utils.py": "class _LazyModule: ...",
        "model.py": "import absent\nclass Model: ...",
        "other.py": "class Other: ...",
    }
    assert errors(bench, f"from lib import {name}", lib) == expected


@pytest.mark.parametrize(("subject", "found"), [("lib.__version__", 0), ("lib.NAME", 1)])
def test_a_comparison_of_what_a_packages_own_parser_makes_of_a_version(bench, subject, found):
    app = f"""
        import re, lib
        def parts(text):
            first, second = map(int, re.match(r"(.).(.)", text).groups())
            return [first, second]
        def at_least(wanted):
            return parts({subject}) >= parts(wanted)
        if at_least(input()):
            from lib import new
    """
    assert len(bench.pair(app, "__version__ = '1.0'\nNAME = 'one'")) == found


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("globals()[name] = getattr(lib, name)", [("missing-name", "lib.gone")]),
        ("importlib.import_module(f'lib.{name}')", [("missing-module", "lib.gone")]),
        ("globals()[name] = getattr(lib, name, None)", []),
        ("if hasattr(lib, name): X = getattr(lib, name)", []),
        ("if not hasattr(lib, name): continue\n    X = getattr(lib, name)", []),
        ("try: X = getattr(lib, name)\n    except AttributeError: pass", []),
        ("if X := getattr(lib, name): break", []),
    ],
)
def test_a_loop_over_the_names_to_look_up(bench, body, expected):
    app = f"import importlib, lib\nNAMES = ['kept', 'gone']\nfor name in NAMES:\n    {body}"
    assert seen(bench.pair(app, {"kept.py": ""})) == expected


@pytest.mark.parametrize("user", ["app", "lib"])
def test_a_submodule_without_a_file_still_runs_the_package_above_it(bench, user):
    lib = {"made/__init__.py": "import absent\n__path__.append('elsewhere')"}
    lib["__init__.py"] = "from lib.made.inner import x" * (user == "lib")
    app = "from lib.made.inner import x" if user == "app" else "import lib"
    assert errors(bench, app, lib) == ABSENT


@pytest.mark.parametrize(
    ("member", "found"),
    [
        ("def __setattr__(self, *given): ...", 1),
        ("def __getattr__(self, name): return 1", 0),
        ("Gone = 1", 0),
    ],
)
def test_a_module_that_changes_its_class(bench, member, found):
    lib = f"""
        import sys, types
        class Own(types.ModuleType):
            {member}
        sys.modules[__name__].__class__ = Own
    """
    assert len(bench.pair("from lib import Gone", lib)) == found


@pytest.mark.parametrize(
    ("first", "beside", "expected"),
    [
        ("sys.path.append(here)", "inner/absent.py", []),
        ("sys.path.insert(0, here)", "inner/absent/part.py", []),
        ("sys.path.append(here)", "other/absent.py", ABSENT),
        ("from sys import path as p; p.append(here)", "inner/absent.py", []),
        ("import sys as s; s.path += [os.path.join(here, 'sdk')]", "inner/sdk/absent/__init__.py", []),
        ("sys.path.append(os.path.join(here, 'client'))", "inner/sdk/absent.py", ABSENT),
        ("from os import path; path.append(here)", "inner/absent.py", ABSENT),
        ("sys.path = [p for p in sys.path if 'ros' not in p]", "inner/absent.py", ABSENT),
        ("sys.path.append(os.path.join(here, '..', 'sdk'))", "inner/sdk/absent.py", ABSENT),
        ("print(sys.path)", "inner/absent.py", ABSENT),
    ],
)
def test_a_package_that_puts_its_own_directory_on_the_path(bench, first, beside, expected):
    lib = {
        "inner/__init__.py": f"import os, sys\nhere = os.path.dirname(__file__)\n{first}\nfrom . import user",
        "inner/user.py": "import absent",
        beside: "",
    }
    assert errors(bench, "import lib.inner", lib) == expected


@pytest.mark.parametrize(("asked", "expected"), [("get_ipython()", []), ("print()", ABSENT)])
def test_a_try_that_asks_whether_a_name_is_bound(bench, asked, expected):
    lib = f"try:\n    {asked}\nexcept NameError:\n    pass\nelse:\n    import absent"
    assert errors(bench, "import lib", lib) == expected


@pytest.mark.parametrize(("other", "found"), [("from lib import trim", 1), ("def trim(): ...", 0)])
def test_a_call_in_a_file_that_nothing_imports_does_not_judge_an_override(bench, other, found):
    lib = {
        "__init__.py": "class Frame:\n    def clipped(self, lower=None): ...",
        "trim.py": "def run(frame):\n    frame.clipped(lower=1)",
        "other.py": other,
    }
    assert (
        len(bench.pair("import lib\nclass Own(lib.Frame):\n    def clipped(self, mask=None): ...", lib))
        == found
    )


@pytest.mark.parametrize("alias", ["sys.modules['cases'] = cases", ""])
def test_a_copy_that_another_package_offers_under_its_usual_name(bench, alias):
    bench.add(
        "lib",
        {
            "__init__.py": f"import sys\nfrom .inner import cases\n{alias}",
            "inner/cases.py": "",
            "inner/__init__.py": "",
        },
    )
    bench.add("app", "import lib\nimport cases")
    assert bench.locked(entry=("app",)).passed == (last_error(bench) == "") == bool(alias)


def test_a_stand_in_that_only_tests_install_supplies_nothing(bench):
    bench.add("lib", {"loggers/board.py": "", "conftest.py": "import sys\nsys.modules['board'] = object()"})
    bench.add("app", "import lib\nimport board")
    (error,) = bench.locked(entry=("app",)).errors
    assert error.explains(last_error(bench))


def test_a_question_for_a_module_that_the_package_puts_within_reach(bench):
    start = "import importlib.util, os, sys\nsys.path.insert(0, os.path.dirname(__file__))\n"
    start += "if not importlib.util.find_spec('helper'):\n    raise ImportError"
    bench.add("app", {"__init__.py": start, "helper.py": ""})
    assert (bench.locked(entry=("app",)).findings, last_error(bench)) == ((), "")


@pytest.mark.parametrize("start", ["sys.path.insert(0, os.path.dirname(__file__))", ""])
def test_an_extension_in_a_directory_that_is_put_on_the_path(bench, start):
    bench.add("app", {"__init__.py": f"import os, sys\n{start}\nimport fast", "fast.abi3.so": b""})
    assert seen(bench.locked(entry=("app",)).errors) == ([] if start else [("missing-module", "fast")])


@pytest.mark.parametrize(
    "use", ["import made_up", "if importlib.util.find_spec('made_up') is None:\n    raise ImportError"]
)
@pytest.mark.parametrize("imports_the_maker", [True, False])
def test_a_module_with_no_file_that_the_package_puts_into_sys_modules(bench, use, imports_the_maker):
    start = f"import importlib.util\n{'from . import maker' if imports_the_maker else ''}\n{use}"
    bench.add("app", {"__init__.py": start, "maker.py": "import json, sys\nsys.modules['made_up'] = json"})
    errors = seen(bench.locked(entry=("app",)).errors)
    assert errors == ([] if imports_the_maker else [("missing-module", "made_up")])
    assert bool(last_error(bench)) == bool(errors)


@pytest.mark.parametrize("compiled", [{"client.abi3.so": b""}, {}])
def test_a_module_that_extensions_register_is_missing_only_without_one(bench, compiled):
    found = errors(bench, {"__init__.py": "from pybind11_abseil.status import StatusNotOk", **compiled}, "")
    assert found == ([] if compiled else [("missing-module", "pybind11_abseil")])
