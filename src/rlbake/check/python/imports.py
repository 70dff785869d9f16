"""Import statements."""

import ast

from rlbake.check.python import intrinsics
from rlbake.check.python.attributes import is_injected, missing_name, settled
from rlbake.check.python.calls import Calls
from rlbake.check.python.faults import Fault
from rlbake.check.python.modules import Module, Program
from rlbake.check.python.replacing import is_aliased, is_read_first
from rlbake.check.python.values import UNKNOWN, Foreign, Lazy, Place, Unit, Value, dotted

# How far into a package a guarded import is followed, to see if it needs something that is not there.
_PROBE_DEPTH = 2


class Imports(Calls):
    for_typing = False
    """The walk is under `if TYPE_CHECKING`."""

    def import_statement(self, node: ast.Import) -> None:
        for alias in node.names:
            value = self.import_module(alias.name, alias)
            top = alias.name.partition(".")[0]
            self.scope.bind(alias.asname or top, value if alias.asname else _module(self.program, top))

    def import_from(self, node: ast.ImportFrom) -> None:
        name = self.module.absolute(node.module, node.level)
        source = self.import_module(name, node)
        for alias in node.names:
            if alias.name != "*":
                self.scope.bind(alias.asname or alias.name, self._imported(source, alias))
            elif self.binding:
                (self.module.typing_stars if self.for_typing else self.module.stars).append(name)

    def import_module(self, name: str, node: ast.expr | ast.stmt | ast.alias) -> Value:
        if self.binding and self.certain and not self.attempts and not self.for_typing:
            self.module.imports.append(name)
        if self.eager:
            if fault := self.program.missing(name):
                if not (fault.provider and is_aliased(self.module, fault.symbol)):
                    self.fail(fault, node)
                return UNKNOWN
            if (shell := self.program.module(name)) and (fault := _refusal(shell)):
                self.fail(fault, node)
                return UNKNOWN
            if self.shields_imports:
                self._probe_import(name, node)
            self.refer(Unit(name), imports=True)
        return _module(self.program, name)

    def _probe_import(self, name: str, node: ast.expr | ast.stmt | ast.alias) -> None:
        """An import in a `try` asks whether the module works, which takes more than that it is there."""
        waiting, seen = [(name, 0)], {name}
        for current, depth in waiting:
            module = self.program.module(current)
            if fault := self.program.missing(current):
                self.fail(Fault("raise", fault.exception, fault.text), node)
            elif module is None:
                if not (self.program.present(current) or self._is_required(current)):
                    self.attempts[-1].undecided = True
            elif depth < _PROBE_DEPTH and module.owner is self.module.owner and module.scope:
                waiting += [(inner, depth + 1) for inner in module.imports if inner not in seen]
                seen.update(module.imports)

    def _is_required(self, name: str) -> bool:
        """Whether this package can't be installed without the one that has the module."""
        wanted = name.partition(".")[0].replace("_", "-").lower()
        requirements = self.module.owner.requirements if self.module.owner else ()
        return "." not in name and any(r.name.lower() == wanted and not r.marker for r in requirements)

    def _imported(self, source: Value, alias: ast.alias) -> Value:
        name = alias.name
        if isinstance(source, Foreign):
            if self.shields_imports and not self.program.present(source.name):
                self.attempts[-1].undecided = True
            return intrinsics.foreign(self.program, f"{source.name}.{name}")
        if not isinstance(source, Module):
            return UNKNOWN
        child = self.program.module(f"{source.name}.{name}")
        if child and source is self.module:
            self.refer(Unit(child.name), imports=True)
            return child
        if child:
            self.refer(Unit(child.name), imports=True)
        # A package's imports of itself are its own affair, unless they decide a branch or load more modules.
        own = source.owner is self.module.owner and not (self.attempts or source.is_lazy)
        if own or not self.eager:
            return Lazy(lambda: settled(source, name, source.lookup(name) or UNKNOWN))
        found = source.lookup(name)
        if found is not None:
            if self.shields_imports and isinstance(found, Foreign):
                self.attempts[-1].undecided = True
            if self.observer and name not in source.scope.names:
                self.exported_lazily(found)
            return settled(source, name, found)
        if source.owner is None:
            return self.import_module(f"{source.name}.{name}", alias)
        user = None if self.observer and is_read_first(self.scope, name, alias.lineno) else self.module
        if not (is_injected(user, source, name) or self._has_no_file(source, name)):
            text = f"cannot import name '{name}' from '{source.name}'"
            self.fail(missing_name(source, name, "ImportError", text), alias)
        return UNKNOWN

    def exported_lazily(self, value: Value) -> None:
        """Asking a lazy module for a name imports the module that defines it."""
        module = getattr(self.noted(value), "module", None)
        if isinstance(module, Module):
            self.refer(Unit(module.name), imports=True)

    def _has_no_file(self, source: Module, name: str) -> bool:
        """Whether it may be a submodule that a build generates, or that the package makes up."""
        return source.is_package and self.program.present(f"{source.name}.{name}") is None


def _refusal(module: Module) -> Fault | None:
    """A module that was removed may leave a file that only raises, to say where it went."""
    last = module.outline.statements[-1:] if "\nraise " in f"\n{module.text[-2000:]}" else []
    if not (last and isinstance(last[0], ast.Raise) and isinstance(error := last[0].exc, ast.Call)):
        return None
    first = error.args[0] if error.args else None
    text = str(first.value).strip().partition("\n")[0] if isinstance(first, ast.Constant) else ""
    message = f"{module.name} of {module.owner} only raises when it is imported"
    there = Place(module, error.lineno)
    exception = dotted(error.func).split(".")[-1]
    return Fault("missing-module", exception, text, module.package, module.name, message, there)


def _module(program: Program, name: str) -> Value:
    return program.module(name) or Foreign(name)
