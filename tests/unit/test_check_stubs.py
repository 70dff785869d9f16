"""Names that torch and NumPy get from compiled code, which only their stubs list."""

import pytest
from support.checking import Bench, seen

TORCH = {
    "__init__.py": '''
        """An accelerator makes it faster."""
        from torch._C import *
        for name in ("sym_sqrt",):
            globals()[name] = print
    ''',
    "_C.abi3.so": b"",
    "_C/__init__.pyi": "float16: dtype = ...\nclass Tensor:\n    def astype(self): ...",
    "_C/_VariableFunctions.pyi": "@overload\ndef add(input: Tensor): ...",
    "_tensor_str.py": "import torch\nSMALL = torch.int1",
}
NUMPY = {
    "__init__.py": """
        from .core import *
        FORMER = {"float": 1}
        def __getattr__(name):
            if name in FORMER:
                raise AttributeError(f"`np.{name}` was an alias")
            raise AttributeError("no such attribute")
    """,
    "__init__.pyi": "from numpy.core import (\n    zeros as zeros,\n)\npi: Final[float]",
    "core.abi3.so": b"",
}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def missing(bench, module, files, name):
    bench.add(module, files)
    bench.add("app", f"import {module}\nX = {module}.{name}")
    return seen(bench.pins(native=False, known_faults=False).findings)


@pytest.mark.parametrize("name", ["float16", "Tensor", "add", "sym_sqrt", "int1", "int3", "npu", "__file__"])
def test_a_name_that_torch_has_or_may_have(bench, name):
    assert missing(bench, "torch", TORCH, name) == []


@pytest.mark.parametrize("name", ["float8_e8m0fnu", "accelerator", "astype", "input"])
def test_a_name_that_torch_lacks(bench, name):
    assert missing(bench, "torch", TORCH, name) == [("missing-name", f"torch.{name}")]


@pytest.mark.parametrize(("name", "found"), [("zeros", 0), ("pi", 0), ("float", 1), ("trapezoid", 1)])
def test_numpy(bench, name, found):
    assert missing(bench, "numpy", NUMPY, name) == [("missing-name", f"numpy.{name}")] * found


def test_a_release_without_its_stubs_may_have_any_name(bench):
    files = {path: text for path, text in TORCH.items() if path != "_C/__init__.pyi"}
    assert missing(bench, "torch", files, "float8_e8m0fnu") == []


@pytest.mark.parametrize(("inside", "errors"), [("", 0), ("NAMES = ['start']", 1)])
def test_a_release_that_may_have_any_name_is_no_witness_unless_it_spells_this_one(bench, inside, errors):
    bench.publish("lib", {"__init__.py": "globals().update(load())", "names.py": inside}, "0.9")
    bench.add("lib", "")
    bench.add("app", "import lib\ndef main():\n    lib.start()")
    report = bench.locked(entry=("app",))
    assert (len(report.findings), len(report.errors)) == (1, errors)


@pytest.mark.parametrize(
    ("version", "name", "lacks"),
    [("2.3.5", "ptp", False), ("2.4.0", "ptp", True), ("1.26.4", "mT", True), ("2.4.0", "sum", False)],
)
def test_a_member_that_ndarray_has_in_some_releases(bench, version, name, lacks):
    bench.add("numpy", NUMPY | {"__init__.pyi": "class ndarray: ..."}, version)
    bench.add("app", f"import numpy as np\nX = np.ndarray.{name}\nY = getattr(np.ndarray, 'tostring', None)")
    found = seen(bench.pins(native=False, known_faults=False).findings)
    assert found == [("attribute", f"numpy.ndarray.{name}")] * lacks


def test_a_release_whose_ndarray_has_the_member_is_a_witness(bench):
    files = NUMPY | {"__init__.pyi": "class ndarray: ..."}
    bench.add("numpy", files, "2.4.0")
    bench.publish("numpy", files, "2.3.5")
    bench.add("app", "import numpy\nX = numpy.ndarray.ptp")
    assert [error.witness for error in bench.locked("app").errors if error.kind == "attribute"] == [
        "numpy==2.3.5"
    ]


@pytest.mark.parametrize(("version", "errors"), [("2.5.1", 1), ("2.6.0", 0)])
def test_a_name_that_some_releases_have_and_never_spell(bench, version, errors):
    bench.add("torch", TORCH | {"_tensor_str.py": ""}, version)
    bench.add("app", "import torch\nX = torch.int1")
    assert len(bench.pins(native=False, known_faults=False).findings) == errors
