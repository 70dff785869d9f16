"""Finds a stack's modules, and the names in them."""

import ast
import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rlbake.check import tables
from rlbake.check.python.faults import Fault
from rlbake.check.python.outline import Outline, decode, outline, parse
from rlbake.check.python.values import UNKNOWN, Const, Foreign, Function, Place, Scope, Value, constant, force
from rlbake.check.stack import Stack
from rlbake.packages.reader.distribution import Distribution

if TYPE_CHECKING:
    from rlbake.check.python.statements import Walker

# Their behaviour is built in (intrinsics.py, classes.py), which decides more than reading their code would.
_BUILT_IN = (
    "packaging",
    "typing_extensions",
    "importlib_metadata",
    "msgspec",
    "attr",
    "attrs",
    "pkg_resources",
)
# Such as wandb/vendor/gql-0.2.0/wandb_gql. No dotted name reaches it, so its folder goes on `sys.path`.
_BUNDLED_PROJECT = re.compile(r"/[^/]*[-.][^/]*/(\w+)/__init__\.py$")
_WRITES_OWN_NAMES = re.compile(
    r"globals\(\)(?<!in globals\(\))(?:\[(?![\"']__)[^\n]*\] *= |\.update|\.setdefault|(?![\[.]))"
    r"|sys\.modules(?:\[__name__\](?! *=)|\.get\(__name__)|import_module\(__name__\)"
    r"|global_enum|_convert_\(|\.export_to\("
)
_LISTED = re.compile(r"\n__all__ = \[([^\]]*)\]\s*$")
_MODULE_ATTRIBUTES = {*dir(sys.modules[__name__]), *dir(type(sys)), "__path__", "__annotations__", "__all__"}


class Module(Value):
    def __init__(self, program: "Program", name: str, owner: Distribution | None, path: str) -> None:
        self.program, self.name, self.owner, self.path = program, name, owner, path
        self.stars: list[str] = []
        self.for_typing: dict[str, Value] = {}
        """Bound under TYPE_CHECKING. A lazy module lists its real exports there."""
        self.typing_stars: list[str] = []
        self.perhaps: set[str] = set()
        """Bound in a branch that is taken on other hardware or under other settings."""
        self.imports: list[str] = []
        """The modules that importing this one certainly imports."""
        self.definitions: dict[object, Any] = {}
        self.binding = False
        self._scope: Scope | None = None
        self._found: dict[str, Value | None] = {}

    @property
    def package(self) -> str:
        return self.owner.name if self.owner else ""

    @property
    def is_package(self) -> bool:
        return self.path.endswith(("/", "/__init__.py"))

    @property
    def is_source(self) -> bool:
        return self.path.endswith(".py")

    @functools.cached_property
    def text(self) -> str:
        with self.parsing():
            return decode(self.owner.source(self.path)) if self.owner and self.is_source else ""
        return ""

    @functools.cached_property
    def outline(self) -> Outline:
        with self.parsing():
            return outline(self.text)
        return Outline(self.text, [])

    def parse_whole(self) -> None:
        """Find a syntax error that lies in a function which the check has no other reason to read."""
        with self.parsing():
            parse(self.text)

    @contextlib.contextmanager
    def parsing(self) -> Iterator[None]:
        try:
            yield
        except SyntaxError as error:
            assert self.owner
            self.owner.damaged[self.path] = (
                f"it does not parse under Python {sys.version_info.major}.{sys.version_info.minor}: "
                f"{error.msg} (line {error.lineno or 1})"
            )

    @property
    def scope(self) -> Scope:
        """Its names once it has been imported."""
        if self._scope is None:
            self._scope = Scope(self)
            self.binding = True
            try:
                self.program.walker(self._scope).bind_module()
            finally:
                self.binding = False
        return self._scope

    @functools.cached_property
    def rebound(self) -> set[str]:
        """Names that its functions assign to."""
        lines = re.findall(r" global ([\w, ]+)", self.text) if " global " in self.text else ()
        return {name for line in lines for name in re.findall(r"\w+", line)}

    @functools.cached_property
    def mutated(self) -> set[str]:
        """Names of containers that it changes."""
        changes = (
            r"(\w+)(?:\[[^\n]*\] *[|+]?= |\.(?:append|extend|add|update|setdefault|pop|remove|insert)\()"
        )
        return set(re.findall(rf"[ \n(]{changes}", self.text))

    @functools.cached_property
    def is_lazy(self) -> bool:
        return "sys.modules[" in self.text and bool(
            re.search(r"sys\.modules\[__name__\](?:\.__class__)? *=", self.text)
        )

    @functools.cached_property
    def is_open(self) -> bool:
        """Whether it may have names that its text does not bind."""
        if not self.is_source:
            return not self.is_package
        assert self.owner
        if not self.is_lazy and _WRITES_OWN_NAMES.search(self.text):
            return True
        # Inside a function these reach only that function's names.
        statements = self.outline.statements if re.search(r"exec\(|vars\(\)|locals\(\)", self.text) else []
        names = (node.id for top in statements for node in ast.walk(top) if isinstance(node, ast.Name))
        return self.path in self.owner.damaged or any(name in ("exec", "vars", "locals") for name in names)

    def absolute(self, name: str | None, level: int) -> str:
        parts = self.name.split(".")
        base = parts[: len(parts) - level + self.is_package] if level else []
        return ".".join([*base, *filter(None, [name])])

    def own(self, name: str) -> Value | None:
        """A global, as its own code sees it."""
        names = self.scope.names
        return names[name] if name in names else self._starred(name, self.stars, set())

    def lookup(self, name: str) -> Value | None:
        """An attribute, as other code sees it. None if it is certainly not there."""
        if name in self._found:
            return self._found[name]
        value = self._lookup(name)
        if self.binding:
            return value or UNKNOWN
        if value is not None and self.owner and not isinstance(value, Module):
            if name == "__version__" and self.name.count(".") <= 1:
                value = Const(self.owner.version, frozenset([self.package]))
            elif self.name.rpartition("_vendor.")[2].partition(".")[0] in _BUILT_IN:
                value = Foreign(f"{self.name}.{name}")
        self._found[name] = value
        return value

    def _lookup(self, name: str) -> Value | None:
        child = self.program.module(f"{self.name}.{name}")
        if (value := self.own(name)) is not None:
            if name in self.rebound:
                return UNKNOWN
            # `from . import child` binds the child, and must not be asked about itself.
            return child if child and force(value) is UNKNOWN else value
        if child:
            return child
        if name in _MODULE_ATTRIBUTES or name in self.perhaps or name in self.rebound:
            return UNKNOWN
        hook = self.scope.names.get("__getattr__")
        if hook is not None or self.is_lazy:
            declared = self.for_typing.get(name) or self._starred(name, self.typing_stars, set())
            if isinstance(declared, Foreign) and name not in self.for_typing:
                declared = None  # That code never runs, so an import in it that leads nowhere proves nothing.
            if isinstance(hook := hook and force(hook), Function) and not self.is_lazy:
                outcome = self.program.walker(self.scope).interpret(hook, (Const(name),), {})
                if outcome.fault is None or outcome.fault.exception != "AttributeError":
                    return declared or outcome.value
            elif hook or declared or self._lazily_exports(name):
                return declared or UNKNOWN
        return Foreign(f"{self.name}.{name}") if self.is_open else None

    def _lazily_exports(self, name: str) -> bool:
        """For a module that replaces itself with an object which imports on demand."""
        assert self.owner
        if re.search(rf"\b{name}\b", self.text):
            return True
        if not (self.for_typing or self.typing_stars):
            return True  # Nothing says what it exports.
        # Such a module may find its exports in the files beside it, or below the packages that it names.
        below = [*self.typing_stars, *[self.name] * (not self.for_typing)]
        folders = tuple(name.replace(".", "/") + "/" for name in below)
        quoted = f'"{name}"'.encode()
        return any(
            quoted in self.owner.source(path) for path in self.owner.python_files if path.startswith(folders)
        )

    def _starred(self, name: str, stars: list[str], seen: set[str]) -> Value | None:
        undecided = None
        for star in reversed(stars):
            if star in seen:
                continue
            seen.add(star)
            module = self.program.module(star)
            if module is None:
                undecided = undecided if self.program.missing(star) else Foreign(f"{star}.{name}")
            elif (value := module._exported(name, seen)) is not None:
                if not isinstance(value, Foreign) or name in module.text:
                    return value
                undecided = value
        return undecided

    @functools.cached_property
    def _listed(self) -> set[str] | None:
        """`__all__`, if it is a plain list that ends the file. Thousands of modules then need no parse."""
        at = self.text.find("__all__")
        found = _LISTED.match(self.text, at - 1) if at > 0 else None
        return set(re.findall(r"\w+", found[1])) if found and "*" not in found[1] else None

    def _exported(self, name: str, seen: set[str]) -> Value | None:
        """What `from this import *` gives for `name`."""
        if self._listed is not None:
            return self.lookup(name) if name in self._listed else None
        if name in self.text and name in self.scope.names:
            return None if self._withholds(name) else self.lookup(name)
        if "import *" in self.text:
            _ = self.scope
            stars = self.stars + (self.typing_stars if self.is_lazy else [])
            if value := self._starred(name, stars, seen):
                return value
        if name in self.text or (self.is_package and self.program.module(f"{self.name}.{name}")):
            return self.lookup(name)
        return Foreign(f"{self.name}.{name}") if self.is_open or self.binding else None

    def _withholds(self, name: str) -> bool:
        """Whether `import *` certainly leaves out this name, which the module has."""
        assert self.owner
        if "__all__" in self.text:
            listed = self.text.count("__all__") == 1 and constant(self.scope.names.get("__all__", UNKNOWN))
            hidden = bool(listed and isinstance(listed.value, list | tuple) and name not in listed.value)
        else:
            hidden = name.startswith("_")
        if not hidden or self.binding or self.is_lazy or self.is_open:
            return False
        return not self.owner.writes("__all__", r"\.{}(?:\.append|\.extend| *\+?=[^=])|[\"']{}[\"']")

    def may_provide(self, child: str) -> bool:
        """Whether it may put a submodule that has no file within reach of `import`."""
        if not self.is_source:
            return not self.is_package
        if re.search(r"meta_path|(?<!\.)__path__ *(?:\+?=|\.)|declare_namespace", self.text):
            return True
        aliases = re.search(r"sys\.modules(?:\[(?!__name__\])[^\n]*\] *=|\.(?:setdefault|update))", self.text)
        return bool(aliases) and (
            not self.is_package or child in self.text or "sys.modules.items" in self.text
        )


class Program:
    """All the modules of a stack. Each is read when something first needs it."""

    def __init__(self, stack: Stack, walker: Callable[[Scope], "Walker"]) -> None:
        self.stack = stack
        self.walker = walker
        self.outcomes: dict[object, Any] = {}
        self._modules: dict[str, Module] = {}
        self._files: dict[str, tuple[Distribution | None, str]] = {}
        self._missing: dict[str, Fault | None] = {}
        for distribution in stack.distributions.values():
            for path in (*distribution.libraries, *distribution.python_files):
                self._enter(distribution, path)
        self.standard = tables.standard_library(stack.python)

    def _enter(self, distribution: Distribution, path: str) -> None:
        *folders, file = path.split("/")
        stem = file.partition(".")[0]
        name = ".".join(folders if file == "__init__.py" else [*folders, stem])
        held = self._files.get(name, (None, ""))[1]
        if any("." in folder for folder in folders) or held.endswith("/__init__.py"):
            return
        self._files[name] = distribution, path
        while (name := name.rpartition(".")[0]) and name not in self._files:
            self._files[name] = None, name.replace(".", "/") + "/"

    def names(self, distribution: Distribution) -> list[str]:
        """Its Python modules."""
        files = self._files.items()
        return sorted(name for name, (owner, path) in files if owner is distribution and path.endswith(".py"))

    def mentioning(self, distribution: Distribution, word: str) -> list[Module]:
        """Its modules whose text holds `word`."""
        paths = (path.removesuffix(".py").removesuffix("/__init__") for path in distribution.mentioning(word))
        return [module for path in paths if (module := self.module(path.replace("/", ".")))]

    def module(self, name: str) -> Module | None:
        if name not in self._modules:
            if name not in self._files or name.partition(".")[0] in self.standard:
                return None
            owner, path = self._files[name]
            parent = self.module(name.rpartition(".")[0])
            self._modules[name] = Module(self, name, owner or (parent.owner if parent else None), path)
        return self._modules[name]

    def present(self, name: str) -> bool | None:
        """Whether `import name` finds something. None if that can't be told."""
        if name.partition(".")[0] in self.standard or self.module(name):
            return True
        return False if self.missing(name) else None

    def missing(self, name: str) -> Fault | None:
        """Why `import name` certainly fails, if it does."""
        if name not in self._missing:
            self._missing[name] = self._why_missing(name)
        return self._missing[name]

    def _why_missing(self, name: str) -> Fault | None:
        parts = name.split(".")
        if parts[0] in self.standard or self.module(name):
            return None
        found: list[Module] = []
        while module := self.module(".".join(parts[: len(found) + 1])):
            found.append(module)
        absent = ".".join(parts[: len(found) + 1])
        text = f"No module named '{absent}'"
        owner = found[-1].owner if found else None
        if owner is not None:
            generated = not owner.complete and re.match(r"_|version$", parts[len(found)])
            # An extension makes its own submodules, which show only as stubs.
            stem = absent.replace(".", "/")
            stubbed = f"{stem}.pyi" in owner.sizes or f"{stem}/__init__.pyi" in owner.sizes
            if generated or stubbed or any(parent.may_provide(parts[len(found)]) for parent in found):
                return None
            there = Place(found[-1], 0)
            message = f"{owner} has no module {absent}"
            return Fault("missing-module", "ModuleNotFoundError", text, owner.name, absent, message, there)
        return self._absent_package(absent, text)

    def _absent_package(self, name: str, text: str) -> Fault | None:
        stack = self.stack
        provider = tables.former_home(name) or ""
        if provider in stack.distributions and stack.distributions[provider].complete:
            message = f"{stack.label(provider)} no longer has the module {name}"
        elif name in sys.stdlib_module_names or provider == "python":
            if name == "distutils" and (not stack.closed or "setuptools" in stack.versions):
                return None  # setuptools puts its own copy there.
            provider, message = "python", f"Python {stack.python} has no module {name}"
        elif not stack.closed or name == "__main__" or self._may_be_unread(name):
            return None
        else:
            provider, message = "", f"no package in the lock has the module {name}"
        return Fault("missing-module", "ModuleNotFoundError", text, provider, name, message)

    def _may_be_unread(self, name: str) -> bool:
        """Whether a package that was not read whole, or that extends the import path, may hold it."""
        stack, top = self.stack, name.partition(".")[0]
        sources = (d.import_name for d in stack.distributions.values() if not d.complete)
        unread = (name.replace("-", "_") for name in stack.versions.keys() - stack.distributions.keys())
        return top.startswith((*sources, *unread)) or top in self._tucked_away

    @functools.cached_property
    def _tucked_away(self) -> set[str]:
        """The names inside packages that put a folder of their own on `sys.path`."""
        names: set[str] = set()
        for distribution in self.stack.distributions.values():
            paths = (*distribution.python_files, *distribution.libraries)
            if any(path.endswith(".pth") or "/thirdparty_files/" in path for path in distribution.sizes):
                names.update(part.partition(".")[0] for path in paths for part in path.split("/"))
            else:
                names.update(found[1] for found in map(_BUNDLED_PROJECT.search, paths) if found)
        return names
