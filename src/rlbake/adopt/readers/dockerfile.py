"""Reads a Dockerfile's FROM, ARG, ENV, WORKDIR and RUN instructions."""

import io
import json
import re
import shlex
from typing import TYPE_CHECKING

from dockerfile_parse import DockerfileParser
from dockerfile_parse.util import WordSplitter, extract_key_values

from rlbake.adopt import knowledge
from rlbake.adopt.readers.shell import UNKNOWN
from rlbake.adopt.recipe import Place, Want

if TYPE_CHECKING:
    from rlbake.adopt.readers.installer import Installer

# What the tags of well-known base images say: pytorch/pytorch:2.5.1-cuda12.4, team/image:th2.6.0-vllm0.8.3.
_IN_A_TAG = {
    "torch": r"(?:pytorch/pytorch:|(?<![a-z])(?:th|torch))(\d\.\d+(?:\.\d+)?)",
    "vllm": r"vllm(?:-openai:v)?(\d\.\d+(?:\.\d+)?(?:\.post\d)?)",
    "sglang": r"sglang(?::v)?(\d\.\d+(?:\.\d+)?(?:\.post\d)?)",
}


def read(text: str, file: str, installer: "Installer") -> None:
    lines = text.split("\n")
    variables = installer.shell.variables
    stages: set[str] = set()
    resume = 0
    for entry in DockerfileParser(fileobj=io.StringIO(text), env_replace=False).structure:
        if entry["startline"] < resume:
            continue
        kind, value = entry["instruction"], entry["value"]
        place = Place(file, entry["startline"] + 1, f"{kind} {value}")
        if kind == "RUN":
            script, resume = _script(value, lines, entry["endline"] + 1)
            installer.script(script, file, place.line, keep_directory=True)
        elif kind == "FROM" and (words := _unflagged(_expanded(value, variables)).split()):
            if words[0] not in stages:
                _base_image(words[0], place, installer)
            stages.update(words[2:3])
        elif kind in ("ARG", "ENV"):
            _variables(kind, value, place, installer)
        elif kind == "WORKDIR":
            installer.change_directory(_expanded(value, variables))


def _unflagged(value: str) -> str:
    return re.sub(r"^(--\S+\s+)+", "", value)


def _expanded(value: str, variables: dict[str, list[str]]) -> str:
    known = dict.fromkeys(re.findall(r"\$\{?(\w+)", value), UNKNOWN)
    known |= {name: " ".join(words) for name, words in variables.items()}
    return str(WordSplitter(value, envs=known).dequote())


def _script(value: str, lines: list[str], after: int) -> tuple[str, int]:
    """A RUN instruction's script, and the line at which the Dockerfile goes on."""
    value = _unflagged(value)
    # The parser does not know here-documents, and takes their lines for instructions.
    if here := re.search(r"<<-?['\"]?(\w+)['\"]?", value):
        end = next((n for n in range(after, len(lines)) if lines[n].strip() == here[1]), len(lines))
        if re.fullmatch(r"\s*((ba)?sh\b[-\w ]*)?", value.replace(here[0], "")):
            return "\n".join(["", *lines[after:end]]), end + 1
        return "\n".join([value, *lines[after : end + 1]]), end + 1
    try:
        words = json.loads(value)
    except ValueError:
        return value, 0
    return (shlex.join(map(str, words)) if isinstance(words, list) else value), 0


def _base_image(image: str, place: Place, installer: "Installer") -> None:
    recipe, step = installer.recipe, installer.recipe.next_step()
    if python := re.search(r"(?:python:|[-:]py(?:thon)?)3\.?(\d{1,2})\b", image):
        recipe.python = f"3.{python[1]}"
    taken = [f"Python {recipe.python}"] if python else []
    for name, pattern in _IN_A_TAG.items():
        if found := re.search(pattern, image):
            version = found[1] if found[1].count(".") > 1 else f"{found[1]}.*"
            recipe.wants.append(Want(name, place, f"=={version}", step=step))
            taken.append(f"{name} {version}")
    kept = f"; its tag gave {' and '.join(taken)}" if taken else ""
    recipe.drop(
        place, f"rlbake makes its own base, so packages that came with this image are not known{kept}"
    )


def _variables(kind: str, value: str, place: Place, installer: "Installer") -> None:
    variables, recipe = installer.shell.variables, installer.recipe
    if kind == "ARG" and "=" not in value:
        return
    known = dict.fromkeys(re.findall(r"\$\{?(\w+)", value), UNKNOWN)
    known |= {name: " ".join(words) for name, words in variables.items()}
    try:
        pairs = extract_key_values(True, {}, known, value)
    except ValueError:
        recipe.drop(place, "it is not valid")
        return
    for name, text in pairs:
        variables[name] = [text]
        if kind == "ARG":
            continue
        if re.fullmatch(knowledge.SECRET_VARIABLES, name) or re.search(r"://\S+@", text):
            recipe.drop(Place(place.file, place.line, f"ENV {name}=****"), "it may be a secret")
        elif (
            re.fullmatch(knowledge.NEEDLESS_VARIABLES, name)
            or not name.isidentifier()
            or not text.isprintable()
        ):
            shown = Place(place.file, place.line, f"ENV {name}={text.replace(UNKNOWN, '...')}")
            recipe.drop(shown, "it served the Dockerfile's own build or base image")
        else:
            recipe.env[name] = text
