"""Requirements files, and listings such as `pip list`, through the readers that `doctor` uses."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rlbake.adopt.checkout import read
from rlbake.adopt.recipe import Dropped, Place, Recipe, Want
from rlbake.base.errors import InputError
from rlbake.doctor.evidence import Evidence, Mention, Source, Weight
from rlbake.doctor.inventory import applies, settle
from rlbake.doctor.paste.requirements import from_address

Locate = Callable[[str], Path | None]


def parse(text: str, place: Place) -> Want | None:
    """One requirement, URL or path, as pip takes it. None for anything else."""
    try:
        requirement = (
            None if text.endswith((".whl", ".tar.gz", ".zip")) and "@" not in text else Requirement(text)
        )
    except InvalidRequirement:
        requirement = None
    if requirement is None:
        if not re.fullmatch(r"\.{1,2}(\[.*\])?|\S*/\S*(\[.*\])?|\S+\.(whl|tar\.gz|zip)", text):
            return None
        return _want(from_address(text), place)
    name = canonicalize_name(requirement.name)
    located = from_address(requirement.url, name) if requirement.url else Mention(name, "")
    return replace(
        _want(located, place),
        specifier=str(requirement.specifier) or _specifier(located),
        extras=tuple(sorted(map(canonicalize_name, requirement.extras))),
        marker=str(requirement.marker or ""),
    )


def _specifier(mention: Mention) -> str:
    return f"=={mention.version}" if mention.version else mention.specifier


def _want(mention: Mention, place: Place) -> Want:
    return Want(
        mention.name,
        place,
        _specifier(mention),
        mention.extras,
        marker=mention.marker,
        source=mention.source,
        role="constraint" if mention.constraint else "install",
        guessed=mention.shape == "conda",
    )


def keep_listed(evidence: Evidence) -> None:
    """`doctor` takes a version from a sentence. An installer would not, and neither does `adopt`."""
    for name, mentions in list(evidence.mentions.items()):
        evidence.mentions[name] = [m for m in mentions if m.weight == Weight.LISTED]
        if not evidence.mentions[name]:
            del evidence.mentions[name]


def wants(evidence: Evidence, file: str, text: str, recipe: Recipe, beside: Path) -> Iterator[Want]:
    """What `evidence` lists. It was read from `text`, and its other lines go to the recipe as dropped."""
    keep_listed(evidence)
    lines = text.split("\n")

    def place(number: int) -> Place:
        return Place(file, number, lines[number - 1] if 0 < number <= len(lines) else "")

    inventory = settle(evidence)
    if "python" in inventory.host:
        recipe.python = ".".join(inventory.host["python"].split(".")[:2])
    found: list[tuple[int, Want]] = []
    for name, mentions in evidence.mentions.items():
        for mention in mentions:
            want = _want(mention, place(mention.line))
            if name.partition("-")[0] not in want.place.text.lower():
                # It is from an included file.
                want = replace(want, place=Place(file, text=f"{name}{want.specifier}"))
            if mention.version and not mention.constraint and name in inventory.known:
                want = replace(want, specifier=f"=={inventory.known[name]}")
            if not mention.absent:
                found.append((mention.line, want))
    found += [(number, Want("", place(number), source=source)) for number, source in evidence.unnamed]
    for _, want in sorted(found, key=lambda entry: entry[0]):
        if not want.name and (bracket := re.search(r"\[([\w ,.-]+)\]", want.place.text)):
            want = replace(want, extras=tuple(map(canonicalize_name, re.findall(r"[\w.-]+", bracket[1]))))
        yield want
    for what, why in evidence.leftovers.items():
        if numbered := re.fullmatch(r"line (\d+)", what):
            recipe.drop(place(int(numbered[1])), "it is not a requirement")
        elif included := re.fullmatch(r"line (\d+) of (.+)", what):
            number, path = int(included[1]), beside / included[2]
            shown = read(path).split("\n")[number - 1] if path.is_file() else ""
            recipe.dropped.append(
                replace(Dropped.at(Place("", text=shown), "it is not a requirement"), what=what)
            )
        else:
            shown = next(
                (line for line in lines if re.search(rf"(?i)(?<![\w-]){re.escape(what)}\b", line)), ""
            )
            recipe.dropped.append(replace(Dropped.at(Place(file, text=shown), why), what=what))
    recipe.notes += evidence.notes


def located(want: Want, locate: Locate) -> Want:
    """The want with its local directory made absolute, if that is on this machine."""
    source = want.source
    if source and source.kind == "path" and (found := locate(source.location)):
        return replace(
            want, source=Source("path", str(found / source.subdirectory), editable=source.editable)
        )
    return want


def refuse_disagreements(evidence: Evidence, python: str) -> None:
    """One file has no order of installation that could settle these, and pip would refuse them too."""
    inventory = settle(evidence)
    if "python" in inventory.host_conflicts:
        versions = " and ".join(inventory.host_conflicts["python"])
        raise InputError(f"The input gives Python as {versions}.", "Choose with --python-version.")
    if inventory.conflicts:
        rows = (
            f"  {name}: " + ", ".join(claim.described for claim in claims)
            for name, claims in inventory.conflicts.items()
        )
        name, claims = next(iter(inventory.conflicts.items()))
        example = next(claim.version for claim in claims if claim.version)
        raise InputError(
            "The input disagrees with itself:\n" + "\n".join(rows),
            f"Choose for each, as in --pin {name}=={example}.",
        )
    for name, every in evidence.mentions.items():
        mentions = [mention for mention in every if applies(mention, python) and not mention.absent]
        _refuse_contradictions(mentions, inventory.known.get(name))


def _refuse_contradictions(mentions: list[Mention], version: str | None) -> None:
    """A pin that a range or a constraint rules out, or two places to take one package from."""
    for mention in mentions:
        limit = _specifier(mention) if mention.constraint else mention.specifier
        if version and limit and not SpecifierSet(limit).contains(version, prereleases=True):
            raise InputError(
                f"The input disagrees with itself:\n  {mention.name}: {version}, but {limit} "
                f"({'a constraint' if mention.constraint else mention.shape}, line {mention.line})",
                f"Choose, as in --pin {mention.name}=={version}.",
            )
    places = {
        (m.source.location, m.source.revision): m
        for m in mentions
        if m.source and m.source.kind != "path" and not m.constraint
    }
    if len(places) > 1:
        lines = " and ".join(str(mention.line) for mention in places.values())
        raise InputError(
            f"The input takes {mentions[0].name} from different places, on lines {lines}.",
            "Keep one of them.",
        )
