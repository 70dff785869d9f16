"""Classes that pydantic 1 refuses to build. The real pydantic 1, which pydantic 2 bundles, is the judge."""

import sys
import types

import pytest
from support.checking import Bench

MODEL = """
import dataclasses, enum
from typing import ClassVar, List, Optional, Type
from pydantic import BaseModel, ConfigDict
class Plain: ...
class Validated:
    @classmethod
    def __get_validators__(cls):
        yield lambda value: value
@dataclasses.dataclass
class Data: ...
class Colour(enum.Enum): ...
class Inner(BaseModel): ...
class Model(BaseModel):
    {}
"""
BODIES = [
    "json: Optional[str] = None",
    "json: ClassVar[int] = 1",
    "error: Optional[Exception] = None",
    "model_config = ConfigDict(arbitrary_types_allowed=True)\n    items: List[Plain]",
    "class Config:\n        arbitrary_types_allowed = True\n    items: List[Plain]",
    "either: int | Plain",
    "kind: Type[Plain]",
    "_private: Plain",
    "a: Validated\n    b: Data\n    c: Colour\n    d: Inner\n    e: dict[str, int]",
]


def refusal(code, monkeypatch):
    monkeypatch.setitem(sys.modules, "models", module := types.ModuleType("models"))
    try:
        exec(code.replace("from pydantic import", "from pydantic.v1 import"), vars(module))
    except (NameError, RuntimeError) as error:
        return f"{type(error).__name__}: {error}"
    return ""


@pytest.mark.parametrize("body", BODIES)
def test_a_field_is_refused_if_pydantic_1_refuses_it(tmp_path, monkeypatch, body):
    bench, code = Bench(tmp_path, monkeypatch), MODEL.format(body)
    bench.add("app", code)
    bench.add("pydantic", "class BaseModel: ...\nConfigDict = dict", "1.10.0")
    raised = refusal(code, monkeypatch)
    assert [found.explains(raised) for found in bench.pins(known_faults=False).findings] == [True] * bool(
        raised
    )
    bench.add("pydantic", "class BaseModel: ...\nConfigDict = dict", "2.0.0")
    assert not bench.pins(known_faults=False).findings
