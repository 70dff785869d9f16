"""Loads a plug-in only in the processes that import a given package. Ray starts many that do not."""

import importlib
import sys


class _Before:
    def __init__(self, package: str, plugin: str) -> None:
        self._waiting = {package: plugin}

    def find_spec(self, name: str, *_: object) -> None:
        """It finds nothing, so the import goes on as usual."""
        if plugin := self._waiting.pop(name, None):
            importlib.import_module(plugin)


def load_before(package: str, plugin: str) -> None:
    sys.meta_path.insert(0, _Before(package, plugin))
