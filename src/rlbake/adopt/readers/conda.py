"""Conda's package specs, and its environment files."""

import re
from collections.abc import Iterator
from dataclasses import replace

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from rlbake.adopt.recipe import Dropped, Place, Recipe, Want
from rlbake.base.errors import InputError
from rlbake.doctor.names import spoken
from rlbake.doctor.paste.conda import is_python_package


def wants(text: str, place: Place, recipe: Recipe) -> Iterator[Want]:
    """The Python package that a spec names, if it names one."""
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError:
        recipe.drop(place, f"'{text}' is not a conda package")
        return
    written = re.split(r"[\s=<>!~\[]", text.rpartition("::")[2])[0].lower()
    version = str(spec.version or "").removeprefix("*")
    if written == "python":
        if minor := re.match(r"(?:==)?(3\.\d+)", version):
            recipe.python = minor[1]
    elif is_python_package(written, str(spec.build or "").strip("*")):
        yield Want(spoken(written), place, _specifier(version), guessed=True)
    else:
        recipe.dropped.append(
            replace(Dropped.at(place, "a conda package that is not a Python one"), what=written)
        )


def _specifier(version: str) -> str:
    # To conda, `numpy=1.26.4` means 1.26.4.*, which only that release meets.
    version = re.sub(r"^(\d+\.\d+\.\d+)\.\*$", r"\1", version)
    try:
        return str(SpecifierSet(f"=={version}" if version[:1].isdigit() else version))
    except InvalidSpecifier:
        return ""


def environment(text: str, file: str) -> tuple[list[Place], list[Place]]:
    """The conda specs and the pip lines of an environment file, each as the text of its place."""
    try:
        document = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file or 'The input'} is not valid YAML: {error}", "Correct that line.") from None

    def listed(node: yaml.Node | None, key: str) -> list[yaml.Node]:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        lists = [value for name, value in pairs if name.value == key and isinstance(value, yaml.SequenceNode)]
        return [item for value in lists for item in value.value]

    def places(nodes: list[yaml.Node]) -> list[Place]:
        scalars = (node for node in nodes if isinstance(node, yaml.ScalarNode) and node.value)
        return [Place(file, node.start_mark.line + 1, node.value) for node in scalars]

    entries = listed(document, "dependencies")
    return places(entries), places([line for entry in entries for line in listed(entry, "pip")])
