"""The packages that are checked together, and the setting in which they will run."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from rlbake.packages.reader.distribution import Distribution


@dataclass(frozen=True)
class Stack:
    distributions: Mapping[str, Distribution]
    versions: Mapping[str, str]
    """Of every package, including those that could not be read."""
    python: str
    closed: bool
    """True for a lock, in which a package that is not named is absent. Beside pins it may be there or not."""
    env: Mapping[str, str] = field(default_factory=dict)
    requested: tuple[str, ...] = ()
    """The packages that were asked for by name."""
    checkout: str | None = None
    """The package that is the user's own code."""
    models: tuple[str, ...] = ()
    errors_only: bool = False
    focus: tuple[str, ...] = ()
    """Patterns of the only files whose uses are wanted. Empty for all."""

    @functools.cached_property
    def marker_environment(self) -> dict[str, str]:
        return {
            "python_version": ".".join(self.python.split(".")[:2]),
            "python_full_version": ".".join([*self.python.split("."), "0"][:3]),
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": "x86_64",
            "extra": "",
        }

    def label(self, name: str) -> str:
        return f"{name} {self.versions[name]}" if name in self.versions else name
