"""What a repository's run scripts start, on which models, and what that code imports."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlbake.adopt import knowledge
from rlbake.adopt.checkout import Checkout, read
from rlbake.adopt.readers import readme
from rlbake.adopt.readers.shell import UNKNOWN, Command, Shell
from rlbake.base.errors import InputError
from rlbake.model.family import Families

_LAUNCHERS = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed|ray|srun|uv|\0")
_LAUNCHER_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
_REINFORCEMENT = re.compile(
    r"(?i)(?<![a-z])(rl|rlhf|rft|r1|[a-z]{0,2}ppo|[a-z]?grpo|dapo|gspo|rloo)(?![a-z])"
)
_SOMETHING_ELSE = re.compile(
    r"(?i)(?<![a-z])(eval\w*|tests?|sft|prepro\w*|prepare|merge\w*|convert\w*|generat\w*|infer\w*|demo|download)(?![a-z])"
)
_TRAINING_OPTION = re.compile(r"--(num_train_epochs|per_device_train_batch_size)\b")
_GRPO_OPTION = "--num_generations"
_IMPORT_STATEMENT = re.compile(rb"(?m)^(?:import |from [\w.]+ import (?:\([^)]*\))?)(?:\\\r?\n|.)*")
_MOST_SCRIPTS = 500
_MOST_ENTRIES = 3


@dataclass(frozen=True)
class Launch:
    target: str | Path
    """A module's name, or a script."""
    file: str
    directory: Path
    words: str
    """The command, with its variables filled in, and the configuration files that it names."""


@dataclass(frozen=True)
class Survey:
    launches: tuple[Launch, ...] = ()
    """Those of the entry points that the repository is about."""
    models: tuple[str, ...] = ()

    @property
    def entries(self) -> list[str | Path]:
        return list(dict.fromkeys(launch.target for launch in self.launches))

    @property
    def engines(self) -> list[str]:
        """The inference engines that the commands name, the most often named first."""
        pattern = rf"(?<![\w-])({'|'.join(knowledge.ENGINES)})\b"
        counts = Counter(name for launch in self.launches for name in re.findall(pattern, launch.words))
        return [name for name, _ in counts.most_common()]


def _text(path: Path) -> str:
    try:
        return read(path) if path.stat().st_size < 1 << 20 else ""
    except (InputError, OSError):
        return ""


def survey(checkout: Checkout, families: Families) -> Survey:
    pages = checkout.matching(r"([^/]+/)?readme\.md")
    front = "".join(_text(checkout.root / name) for name in pages if "/" not in name)
    found: list[Launch] = []
    for name in checkout.matching(r".*\.(sh|slurm|sbatch)")[:_MOST_SCRIPTS]:
        found += _launches(checkout, name, _text(checkout.root / name))
    for name in pages:
        for block in readme.blocks(_text(checkout.root / name)):
            found += _launches(checkout, name, block.code)

    def merit(launch: Launch) -> tuple[bool, ...]:
        # A fork keeps its trainer's many examples. The README points at the ones that are the paper's.
        featured = launch.file.lower() == "readme.md" or launch.file.rpartition("/")[2] in front
        featured &= not launch.file.lower().endswith("/readme.md")
        has_a_family = bool(families.named_in(launch.words.lower()))
        return featured or has_a_family, _is_rl(launch), featured

    found = [launch for launch in found if not _does_something_else(launch)]
    training = [launch for launch in found if _is_named_for_training(launch)]
    if not any(map(_is_rl, training)):
        # Options say less than names do, since fine-tuning has the same ones.
        others = [each for each in found if each not in training and _TRAINING_OPTION.search(each.words)]
        training = [*training, *filter(_is_rl, others)] or others
    best = max(map(merit, training), default=None)
    chosen = [launch for launch in training if merit(launch) == best]
    with_a_family = [launch for launch in chosen if families.named_in(launch.words.lower())]
    counts = Counter(launch.target for launch in with_a_family or chosen)
    targets = [target for target, _ in counts.most_common(_MOST_ENTRIES)]
    chosen = sorted(
        (each for each in chosen if each.target in targets), key=lambda each: targets.index(each.target)
    )
    models = [model for launch in chosen for model in families.named_in(launch.words.lower())]
    if not models:
        # The scripts say /path/to/model. A README also names its baselines, so take only its favourite.
        named = Counter(model for line in front.lower().splitlines() for model in families.named_in(line))
        models = [model for model, _ in named.most_common(1)]
    commands = " ".join(launch.words for launch in chosen).lower()
    if not (models or re.search(knowledge.NOT_ONLY_TEXT, f"{front.lower()} {commands}")):
        said = commands if re.search(r"[-_]\d+(\.\d+)?b\b", commands) else front.lower()
        named = Counter({model: len(re.findall(each, said)) for model, each in knowledge.TEXT_MODELS.items()})
        models = [model for model, _ in (+named).most_common(1)]
    return Survey(tuple(chosen), tuple(sorted(set(models))))


def _short(target: str | Path) -> str:
    return target.stem if isinstance(target, Path) else target


def _names(launch: Launch) -> str:
    return f"{_short(launch.target)} {launch.file.rpartition('/')[2]}"


def _does_something_else(launch: Launch) -> bool:
    target, script = _short(launch.target), launch.file.rpartition("/")[2]
    if _SOMETHING_ELSE.search(target.rpartition(".")[2]) or launch.file.startswith("test"):
        return True
    return bool(_SOMETHING_ELSE.search(script) and not _REINFORCEMENT.search(script))


def _is_named_for_training(launch: Launch) -> bool:
    return "train" in _names(launch).lower() or bool(_REINFORCEMENT.search(_names(launch)))


def _is_rl(launch: Launch) -> bool:
    has_rl_options = "grpo" in launch.words.lower() or _GRPO_OPTION in launch.words
    return has_rl_options or bool(_REINFORCEMENT.search(_names(launch)))


def _launches(checkout: Checkout, file: str, text: str) -> Iterator[Launch]:
    path = checkout.root / file
    shell = Shell(checkout.root, {"0": [str(path)], "BASH_SOURCE": [str(path)]})
    for command in shell.commands(text, file):
        starts = [
            shell.directory,
            *(parent for parent in path.parents if parent.is_relative_to(checkout.root)),
        ]
        if command.skipped:
            continue
        if command.program == "cd" and command.words[1:]:
            found = checkout.find(command.words[1], starts)
            if found and found.is_dir() and found.is_relative_to(checkout.root):
                shell.directory = found
        elif _LAUNCHERS.fullmatch(command.program) and (target := _target(command, checkout, starts)):
            named = (
                checkout.find(word, starts)
                for word in re.findall(r"[\w./-]+\.ya?ml", " ".join(command.words))
            )
            settings = [_text(found) for found in named if found]
            # A configuration file's model counts only if the command names none of its own.
            settings = [re.sub(r"(?m)#.*|^.*model_path.*", "", each) for each in settings]
            yield Launch(target, file, shell.directory, " ".join([file, *command.words, *settings]))


def _target(command: Command, checkout: Checkout, starts: Sequence[Path]) -> str | Path | None:
    for before, word in zip(command.words, command.words[1:], strict=False):
        if before in ("-m", "--module") and word not in _LAUNCHER_MODULES:
            return word if re.fullmatch(r"[A-Za-z_]\w*(\.\w+)+", word) else None
        if word.endswith(".py") and "=" not in word:
            found = checkout.find(word, starts)
            if found is None and UNKNOWN not in word.rpartition("/")[2]:
                named = checkout.matching(rf"(.*/)?{re.escape(word.rpartition(UNKNOWN)[2].lstrip('./'))}")
                found = checkout.root / named[0] if len(named) == 1 else None
            return found
    return None


def module_file(module: str, roots: Sequence[Path]) -> Path | None:
    for path in (root.joinpath(*module.split(".")) for root in roots):
        for file in (path / "__init__.py", path.with_suffix(".py")):
            if file.is_file():
                return file
    return None


@dataclass(frozen=True)
class Imports:
    own: set[Path]
    outside: dict[str, Path]
    """Modules that other packages must supply, each with a file that imports it."""


def imported(entries: Sequence[str | Path], roots: Sequence[Path], perhaps: bool = False) -> Imports:
    """What starting these entry points certainly imports, or `perhaps` does."""
    scripts = [entry for entry in entries if isinstance(entry, Path)]
    # A script may import the directory that it lies in as a package.
    above = [script.parent.parent for script in scripts if _imports_its_directory(script)]
    roots = [*(script.parent for script in scripts), *roots, *above]
    outside: dict[str, Path] = {}
    waiting = list(scripts)
    seen = set(waiting)

    def visit(module: str, within: Sequence[Path]) -> None:
        parts = module.split(".")
        for end in range(1, len(parts) + 1):
            if (file := module_file(".".join(parts[:end]), within)) and file not in seen:
                seen.add(file)
                waiting.append(file)

    for entry in entries:
        if isinstance(entry, str):
            visit(entry, roots)
    while waiting:
        file = waiting.pop()
        for level, module in _imports(file, perhaps):
            top = module.partition(".")[0]
            if level:
                visit(module, file.parents[level - 1 : level])
            elif any((root / top).is_dir() or (root / f"{top}.py").is_file() for root in roots):
                visit(module, roots)
            else:
                outside = dict.fromkeys(knowledge.supplied(module), file) | outside
    return Imports(seen - set(scripts), outside)


def uses_any(names: Collection[str], entries: Sequence[str | Path], roots: Sequence[Path]) -> bool:
    """Whether these entry points, or their own modules, do more with one of the names than import it."""
    for file in (
        *(entry for entry in entries if isinstance(entry, Path)),
        *imported(entries, roots, perhaps=True).own,
    ):
        for node in _nodes(file):
            match node:
                case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name, str()) if name in names:
                    return True
    return False


def _imports_its_directory(script: Path) -> bool:
    return any(not level and name.startswith(f"{script.parent.name}.") for level, name in _imports(script))


def _statements(source: bytes) -> list[ast.stmt]:
    """Of a file for a newer Python than this one, only the imports."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError):
        parts = (part for part in _IMPORT_STATEMENT.findall(source) if part != source)
        return [node for part in parts for node in _statements(part)]


def _nodes(file: Path) -> Iterator[ast.AST]:
    return (node for top in _statements(file.read_bytes()) for node in ast.walk(top))


def _imports(file: Path, nested: bool = False) -> Iterator[tuple[int, str]]:
    """A nested one, under `try` or `if`, may be optional."""
    for node in _nodes(file) if nested else _statements(file.read_bytes()):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + alias.name) for alias in node.names)
