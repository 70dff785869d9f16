"""A repository often has several ways to install it. This reads each, and chooses one."""

import posixpath
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rlbake.adopt import knowledge
from rlbake.adopt.checkout import PROJECT_FILES, Checkout, import_roots, is_project, read
from rlbake.adopt.readers import dockerfile, readme, requirements
from rlbake.adopt.readers.installer import Installer
from rlbake.adopt.recipe import Place, Recipe
from rlbake.base.errors import InputError
from rlbake.doctor.evidence import Evidence
from rlbake.workspace import shipped_trainers

Kind = Literal["markdown", "script", "dockerfile", "conda", "project", "lock", "requirements"]

# Where to look, the most authoritative first. {at} is the directory that holds the training code.
_USUAL_FILES = (
    r"{at}readme\.md",
    r"{at}(?:docs?/(?:[^/]+/)?)?(?:install|installation|setup)\.mdx?",
    r"{at}(?:scripts?/)?(?:setup|install)(?:[-_]env)?\.sh",
    r"{at}uv\.lock",
    r"{at}requirements?\.txt",
    r"{at}(?:environment|env|conda)[\w.-]*\.ya?ml",
    r"{at}(?:pyproject\.toml|setup\.py|setup\.cfg)",
    r"{at}(?:docker/)?dockerfile",
    r"{at}(?:scripts?/)?(?:setup|install)[\w-]+\.sh",
    r"{at}requirements?[-_/.][\w-]+\.txt",
)
_LINK_TO_INSTALL_PAGE = re.compile(r"(?i)\]\(((?:[\w.-]+/)*(?:install|installation|setup)\.mdx?)[#)]")


@dataclass(frozen=True)
class Routes:
    taken: Recipe
    others: list[Recipe]


def kind_of(name: str, text: str) -> Kind:
    """By the file's name, and by its content if the name does not tell."""
    name = name.lower()
    by_name: dict[Kind, str] = {
        "markdown": r".*\.(md|mdx|markdown)",
        "script": r".*\.(sh|bash)",
        "conda": r".*\.ya?ml",
        "dockerfile": r".*(docker|container)file.*",
        "lock": r"uv\.lock",
        "project": "|".join(map(re.escape, PROJECT_FILES)),
    }
    for kind, pattern in by_name.items():
        if re.fullmatch(pattern, name):
            return kind
    if re.search(r"(?m)^\s*(FROM|RUN) \S", text):
        return "dockerfile"
    if tables := _toml_tables(text):
        return "lock" if "package" in tables else "project"
    commands = len(readme.INSTALL_COMMAND.findall(text))
    if commands and "```" in text:
        return "markdown"
    listed = len(re.findall(r"(?m)^\s*(- )?[\w.\[\],-]+ *([=<>~]=?| \d|@|$)", text.replace("\\\n", " ")))
    is_a_log = "Successfully installed" in text
    return (
        "script"
        if commands and not is_a_log and (text.startswith("#!") or commands >= listed)
        else "requirements"
    )


def _toml_tables(text: str) -> set[str]:
    try:
        return set(tomllib.loads(text)) & {"project", "build-system", "tool", "package"}
    except (tomllib.TOMLDecodeError, RecursionError):
        return set()


def follow(checkout: Checkout, path: Path) -> Recipe:
    """What this file installs."""
    name, text = checkout.relative(path), read(path)
    file = name if checkout.whole else ""
    kind = kind_of(path.name, text)
    # Scripts and Dockerfiles are usually run from the top, wherever they lie. `find` also looks beside them.
    from_the_top = kind == "dockerfile" or path.parent.name.lower() in ("script", "scripts", "doc", "docs")
    installer = Installer.start(checkout, name, checkout.root if from_the_top else path.parent)
    match kind:
        case "markdown":
            return _from_a_page(installer, text, name)
        case "script":
            installer.script_file(path)
        case "dockerfile":
            dockerfile.read(text, file, installer)
        case "conda":
            installer.conda_file(path, file)
        case "project" | "lock":
            if is_project(path.parent):
                installer.project(path.parent, Place(name), use_lock=kind == "lock", step=1)
            elif kind == "lock":
                installer.lock_alone(path)
        case "requirements":
            installer.requirements_file(path, Place(name), step=1)
    return _for_training(installer.recipes, {}, installer.checkout.root)


def _from_a_page(installer: Installer, text: str, name: str) -> Recipe:
    every = readme.blocks(text)
    chosen = readme.install_blocks(every)
    about_training: dict[int, bool] = {}
    for block in chosen:
        before, directory = len(installer.recipe.wants), installer.shell.directory
        # A block may go on where the last one ended, or start afresh at the top.
        first_cd = re.search(r"(?m)^\s*cd +(\S+)", block.code)
        if first_cd and not (directory / first_cd[1]).is_dir() and directory not in installer.clones:
            installer.shell.directory = (installer.checkout.root / name).parent
        recipe, dropped = installer.recipe, len(installer.recipe.dropped)
        installer.script(block.code, name, block.line)
        if len(recipe.wants) == before and not re.search(r"(?i)install|setup", block.code):
            del recipe.dropped[dropped:]  # It turns out to be about something else, such as starting a run.
        if block.is_about_training and len(installer.recipe.wants) > (
            before if installer.recipe is recipe else 0
        ):
            about_training[id(installer.recipe)] = True
    recipe = _for_training(installer.recipes, about_training, installer.checkout.root)
    for block in every:
        if block not in chosen and (command := readme.INSTALL_COMMAND.search(block.code)):
            shown = block.code[command.start() :].partition("\n")[0]
            line = block.line + block.code.count("\n", 0, command.start())
            recipe.drop(Place(name, line, shown), f"it is under '{block.headings[-1]}', and not for training")
    return recipe


def _for_training(recipes: list[Recipe], about_training: dict[int, bool], root: Path) -> Recipe:
    """Instructions may make one environment for fine-tuning, one for RL and one for evaluation."""
    trainers = shipped_trainers().packages()
    is_root_installed = any(root in _paths(recipe) for recipe in recipes)

    def merit(recipe: Recipe) -> tuple[bool, ...]:
        named = " ".join([*recipe.files[1:], *(want.place.text for want in recipe.wants[:3])])
        is_for_training = about_training.get(id(recipe), False)
        # Beside the repository's own environment, an inference engine alone may serve a reward model.
        may_train = is_for_training or _paths(recipe) or recipe.files[1:] or not is_root_installed
        telling = {*trainers, *(knowledge.ENGINES if may_train else ())}
        return (
            recipe.installs,
            bool(re.search(r"(?i)(?<![a-z])(rl|grpo|ppo)(?![a-z])", named)),
            any(want.name in telling for want in recipe.wants) or any(map(_holds_a_trainer, _paths(recipe))),
            is_for_training,
            # The instructions for the authors' Docker image leave out what that image has.
            not any(each.text.startswith("docker ") for each in recipe.dropped),
        )

    best = max(recipes, key=merit)
    for other in recipes:
        if other is not best and other.installs:
            places = dict.fromkeys(want.place for want in other.wants if want.place.file == other.start)
            for place in places or [other.wants[0].place]:
                best.drop(place, "it is for another environment than the one that was taken")
    return best


def _paths(recipe: Recipe) -> list[Path]:
    return [Path(want.source.location) for want in recipe.wants if want.source and want.source.kind == "path"]


def _holds_a_trainer(directory: Path) -> bool:
    return bool(shipped_trainers().of_checkout(import_roots([directory])))


def _linked_pages(checkout: Checkout, name: str) -> list[str]:
    targets = _LINK_TO_INSTALL_PAGE.findall(read(checkout.root / name))
    paths = (posixpath.normpath(posixpath.join(posixpath.dirname(name), target)) for target in targets)
    # A project that is vendored has a page of its own.
    here = (checkout.root / name).parent
    inner = tuple(
        f"{checkout.relative(each)}/" for each in checkout.projects if not here.is_relative_to(each)
    )
    return [path for path in paths if path in checkout.files and not path.startswith(inner)]


def choose(checkout: Checkout, start: Path | None, code_directories: list[Path]) -> Routes:
    """`code_directories` are searched if the top of the repository has no install file."""
    recipes: list[Recipe] = []
    unreadable: list[str] = []
    for directory in dict.fromkeys([checkout.root, *code_directories]):
        at = "" if directory == checkout.root else re.escape(checkout.relative(directory)) + "/"
        names = [name for pattern in _USUAL_FILES for name in checkout.matching(pattern.replace("{at}", at))]
        if readmes := checkout.matching(_USUAL_FILES[0].replace("{at}", at)):
            names[len(readmes) : len(readmes)] = _linked_pages(checkout, readmes[0])
        for name in dict.fromkeys(names):
            is_same_project = name.endswith(PROJECT_FILES) and any(
                r.start.endswith(PROJECT_FILES) for r in recipes
            )
            try:
                if not is_same_project and (recipe := follow(checkout, checkout.root / name)).installs:
                    recipes.append(recipe)
            except InputError as error:
                unreadable.append(error.message)
        if recipes:
            break
    if start is not None:
        recipes.insert(0, follow(checkout, start))
    if not recipes:
        raise InputError(
            "\n".join([f"Found nothing in {checkout.root} that says what to install.", *unreadable]),
            "rlbake looked for a README's install commands, an install script, a project, requirements, "
            "a conda file and a Dockerfile. Name the file with --from FILE.",
        )
    taken = recipes[0]
    taken.notes += unreadable
    return Routes(taken, [recipe for recipe in recipes[1:] if recipe.start not in taken.files])


def of_a_listing(evidence: Evidence, text: str, checkout: Checkout, label: str) -> Recipe:
    """One requirements file, freeze or live environment."""
    installer = Installer.start(checkout, label, checkout.root)
    installer.add(requirements.wants(evidence, "", text, installer.recipe, checkout.root), step=1)
    return installer.recipe
