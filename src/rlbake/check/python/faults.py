"""Something that will go wrong, before it is known whose fault it is or whether it is reached."""

import builtins
import re
from dataclasses import dataclass

from rlbake.check.python.values import Place


@dataclass(frozen=True)
class Fault:
    kind: str
    exception: str
    """Its class, or nothing for a fault that is silent."""
    text: str
    provider: str = ""
    symbol: str = ""
    message: str = ""
    there: Place | None = None
    symptom: str = ""
    keywords: tuple[str, ...] = ()
    """The keyword arguments that a call was refused for."""
    here: Place | None = None
    """The consumer's side, where that is not the place at which the fault shows."""

    @property
    def raises(self) -> str:
        return f"{self.exception}: {self.text}" if self.exception and self.text else self.exception

    @property
    def pattern(self) -> str:
        return self.symptom or re.escape(self.text)

    def is_a(self, caught: str) -> bool:
        if caught in (self.exception, "Exception", "BaseException"):
            return True
        name = "ModuleNotFoundError" if self.exception == "PackageNotFoundError" else self.exception
        own, other = getattr(builtins, name, None), getattr(builtins, caught, None)
        return isinstance(own, type) and isinstance(other, type) and issubclass(own, other)
