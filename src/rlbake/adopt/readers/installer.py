"""Follows install commands as a shell would, and records what they ask for. Nothing is run."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from rlbake.adopt import knowledge
from rlbake.adopt.checkout import Checkout, is_project, read, read_toml
from rlbake.adopt.readers import conda, requirements
from rlbake.adopt.readers.readme import INSTALL_COMMAND
from rlbake.adopt.readers.shell import UNKNOWN, Command, Shell
from rlbake.adopt.recipe import Place, Recipe, Want
from rlbake.base.errors import InputError
from rlbake.doctor import paste
from rlbake.doctor.evidence import Source

_WITHOUT_EFFECT = re.compile(
    r"echo|printf|set|unset|mkdir|ls|pwd|rm|true|false|:|exit|return|sleep|which|cat|tee|grep|chmod|eval|trap"
    r"|deactivate|nvidia-smi|nvcc|shift|test|read"
)
_INDEX_OPTIONS = (
    "-i",
    "--index-url",
    "--extra-index-url",
    "-f",
    "--find-links",
    "--index",
    "--default-index",
)
# The options of each program that take a value. Any other word that starts with - is a flag.
_PIP_VALUED = """
    -r --requirement --requirements -c --constraint --constraints -e --editable -t --target -C
    --config-settings --config-setting --global-option --build-option --install-option --trusted-host --proxy
    --timeout --default-timeout --retries --resume-retries --cache-dir --prefix --root --src --no-binary
    --only-binary --platform --python-version --implementation --abi --upgrade-strategy --progress-bar --log
    --root-user-action --use-feature --use-deprecated --exists-action --cert --client-cert --report -p
    --python --extra --group --torch-backend --index-strategy --prerelease --link-mode --resolution
    --exclude-newer --override --overrides --no-build-isolation-package --reinstall-package --upgrade-package
    -P --package --no-install-package --no-extra --no-group --build-constraint --python-platform -E --extras
    --with
"""
_VALUED = {
    "pip": (*_INDEX_OPTIONS, *_PIP_VALUED.split()),
    "conda": ("-n", "--name", "-p", "--prefix", "-c", "--channel", "-f", "--file", "--solver", "--clone"),
    "apt": ("-o", "-t", "--option", "--target-release"),
    "git": ("-b", "--branch", "--depth", "-c", "-C", "-j", "--jobs", "--filter"),
}


@dataclass
class _Arguments:
    plain: list[str]
    options: list[tuple[str, str]]

    @classmethod
    def of(cls, program: str, words: Sequence[str]) -> "_Arguments":
        parsed, rest = cls([], []), iter(words)
        for word in rest:
            name, equals, value = word.partition("=")
            if not word.startswith("-"):
                parsed.plain.append(word)
            elif word in _VALUED[program]:
                parsed.options.append((word, next(rest, "")))
            elif not word.startswith("--") and word[:2] in _VALUED[program]:
                parsed.options.append((word[:2], word[2:]))
            elif not word.startswith("--") and f"-{word[-1]}" in _VALUED[program]:
                parsed.options += [(f"-{flag}", "") for flag in word[1:-1]] + [
                    (f"-{word[-1]}", next(rest, ""))
                ]
            else:
                parsed.options.append((name, value if equals else ""))
        return parsed

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]


@dataclass
class Installer:
    checkout: Checkout
    recipes: list[Recipe]
    """One for each environment that the instructions create. Commands add to the last."""
    shell: Shell
    clones: dict[Path, Source] = field(default_factory=dict)
    """Other repositories, by the directory that they would be cloned into."""
    own_names: set[str] = field(default_factory=set)
    own_clone: str = ""
    """The directory that the instructions have just cloned this repository into."""
    downloads: dict[str, str] = field(default_factory=dict)
    open_scripts: list[Path] = field(default_factory=list)

    @classmethod
    def start(cls, checkout: Checkout, file: str, directory: Path) -> "Installer":
        return cls(checkout, [Recipe(file, [file])], Shell(directory), own_names=set(checkout.names))

    @property
    def recipe(self) -> Recipe:
        return self.recipes[-1]

    def find(self, written: str) -> Path | None:
        if not self.shell.directory.exists():
            path = Path(posixpath.normpath(self.shell.directory / written.replace(UNKNOWN, "_")))
            return path if path.exists() and path.is_relative_to(self.checkout.root) else None
        starts = [self.shell.directory, *(script.parent for script in self.open_scripts[-1:])]
        return self.checkout.find(written, starts)

    def script(self, text: str, file: str, first_line: int = 1, keep_directory: bool = False) -> None:
        directory = self.shell.directory
        for command in self.shell.commands(text, file, first_line):
            if not command.skipped:
                self._command(command)
            elif "install" in command.words:
                self.recipe.drop(command.place, command.skipped)
        if keep_directory:
            self.shell.directory = directory

    def script_file(self, path: Path, arguments: Sequence[str] = (), sourced: bool = False) -> None:
        self.open_scripts.append(path)
        self._reading(path)
        variables = dict(self.shell.variables)
        self.shell.variables |= {"0": [str(path)], "BASH_SOURCE": [str(path)], "@": list(arguments)}
        self.shell.variables |= {str(number): [word] for number, word in enumerate(arguments, 1)}
        self.script(read(path), self.checkout.relative(path), keep_directory=not sourced)
        if not sourced:
            self.shell.variables = variables
        self.open_scripts.pop()

    def change_directory(self, written: str) -> None:
        first, _, rest = posixpath.normpath(written).partition("/")
        # A repository often holds a package of its own name.
        if first == self.own_clone and not is_project(self.checkout.root / first):
            self.shell.directory, written = self.checkout.root, rest or "."
        self.own_clone = ""
        target = Path(posixpath.normpath(self.shell.directory / written.replace(UNKNOWN, "_")))
        found, root = self.find(written), self.checkout.root
        names = {canonicalize_name(part) for part in written.split("/")}
        if any(map(target.is_relative_to, self.clones)):
            self.shell.directory = target
        elif found and found.is_dir() and found.is_relative_to(root):
            self.shell.directory = found
        elif names & self.own_names or written.startswith(("/", "~", "..", UNKNOWN)) or written in ("", "-"):
            self.shell.directory = root
        elif self.shell.directory == root and not self.recipe.wants and not self.clones:
            self.own_names |= names  # The instructions begin by entering the repository, under its own name.
        else:
            self.shell.directory = target

    def requirements_file(self, path: Path, place: Place, **manner: Any) -> None:
        self._reading(path)
        try:
            # What it includes may lie in a submodule that is not checked out.
            evidence = paste.read_file(path, as_requirements=True, in_part=self.checkout.whole)
        except InputError as error:
            self.recipe.drop(place, error.message)
            return
        wants = requirements.wants(
            evidence, self.checkout.relative(path), read(path), self.recipe, path.parent
        )
        self.add(wants, beside=path.parent, **manner)

    def conda_file(self, path: Path, file: str) -> None:
        self._reading(path)
        specs, lines = conda.environment(read(path), file)
        step = self.recipe.next_step()
        for place in specs:
            self.add(conda.wants(place.text, place, self.recipe), step=step)
        step, directory = self.recipe.next_step(), self.shell.directory
        self.shell.directory = path.parent
        for place in lines:
            words = place.text.split(maxsplit=1) if place.text.startswith("-") else [place.text]
            self._pip_install(_Arguments.of("pip", words), place, step)
        self.shell.directory = directory

    def project(self, directory: Path, place: Place, use_lock: bool = False, **manner: Any) -> None:
        self.add([Want("", place, source=Source("path", str(directory), editable=True))], **manner)
        if use_lock and (path := directory / "uv.lock").is_file():
            self._reading(path)
            self.recipe.locked = uv_lock(path)

    def lock_alone(self, path: Path) -> None:
        """A uv.lock without its project still says what that project depends on."""
        self.recipe.locked = uv_lock(path)
        place = Place(self.checkout.relative(path))
        for entry in read_toml(path).get("package", ()):
            if "." in entry.get("source", {}).values():
                for needed in entry.get("dependencies", ()):
                    extras, marker = tuple(needed.get("extra", ())), needed.get("marker", "")
                    self.add([Want(needed["name"], place, extras=extras, marker=marker)], step=1)

    def add(self, wants: Iterable[Want], beside: Path | None = None, **manner: Any) -> None:
        def locate(written: str) -> Path | None:
            return self.find(written) or (beside and self.checkout.find(written, [beside]))

        for want in wants:
            want = replace(self._placed(want), **manner)
            self.recipe.wants.append(requirements.located(want, locate))

    def _placed(self, want: Want) -> Want:
        """A URL may mean this very repository, and a path may mean a download or another repository."""
        source = want.source
        if source is None:
            return want
        if (
            source.kind == "git"
            and self.checkout.whole
            and _repository_name(source.location) in self.own_names
        ):
            directory = self.checkout.root / source.subdirectory
            if is_project(directory):
                return replace(want, source=Source("path", str(directory), editable=True))
        if source.kind != "path":
            return want
        if url := self.downloads.get(posixpath.basename(source.location)):
            return replace(want, source=Source("url", url))
        found = self.find(source.location)
        if found and found.is_dir() and not any(found.iterdir()) and (link := self.checkout.submodule(found)):
            self.clones[found] = Source("git", *link)
        target = found or Path(posixpath.normpath(self.shell.directory / source.location))
        for directory, clone in self.clones.items():
            if target.is_relative_to(directory) and not is_project(target):
                within = target.relative_to(directory).as_posix().removeprefix(".")
                name = want.name or _repository_name(clone.location)
                return replace(want, name=name, source=replace(clone, subdirectory=within))
        return want if found else replace(want, source=replace(source, location=str(target)))

    def _reading(self, path: Path) -> None:
        if (name := self.checkout.relative(path)) not in self.recipe.files:
            self.recipe.files.append(name)

    def _new_environment(self, place: Place) -> None:
        if self.recipe.installs:
            self.recipes.append(
                Recipe(self.recipe.start, list(dict.fromkeys([self.recipe.start, place.file])))
            )

    def _command(self, command: Command) -> None:
        place = command.place
        program = re.sub(r"^(python|pip)[\d.]*$", r"\1", command.program)
        match [program, *command.words[1:]]:
            case ["cd" | "pushd", *rest]:
                self.change_directory(rest[-1] if rest else "")
            case ["popd", *_]:
                self.change_directory("-")
            case ["python", "-m", "venv", *_] | ["virtualenv", *_] | ["uv", "venv", *_]:
                self._new_environment(place)
                if version := re.search(r"(?:python|-p)[ =]?(3\.\d+)", " ".join(command.words)):
                    self.recipe.python = version[1]
            case ["python", "-m", "pip" | "uv" as tool, *rest] | ["uv", "pip" as tool, *rest]:
                self._command(replace(command, words=(tool, *rest)))
            case ["pip", *rest]:
                self._pip(_Arguments.of("pip", rest), place)
            case ["uv", "add", *rest]:
                self._pip_install(_Arguments.of("pip", rest), place, self.recipe.next_step())
            case ["uv", "sync", *rest] | ["poetry" | "pdm", "install", *rest]:
                self._sync(_Arguments.of("pip", rest), place)
            case ["python", "setup.py", *rest] if {"install", "develop"} & set(rest):
                self._pip_install(_Arguments(["."], []), place, self.recipe.next_step())
            case ["conda" | "mamba" | "micromamba", *rest]:
                self._conda(_Arguments.of("conda", rest), place)
            case ["apt" | "apt-get", *rest]:
                self._apt(_Arguments.of("apt", rest), place)
            case ["git", "apply", *_] | ["patch", *_]:
                self._patch(place)
            case ["git", *rest]:
                self._git(_Arguments.of("git", rest), place)
            case ["wget" | "curl", *rest] if urls := [w for w in rest if re.fullmatch(r"http\S+\.whl", w)]:
                self.downloads |= {posixpath.basename(url): url for url in urls}
            case ["cp", *_, origin, target] if re.search("(site|dist)-packages/", target):
                self._copy(origin, target, place)
            case ["bash" | "sh", "-c" | "-lc", text, *_]:
                self.script(text, place.file, place.line, keep_directory=True)
            case ["source" | ".", path, *_] if re.search(r"activate$|conda\.sh$|rc$", path):
                pass
            case ["bash" | "sh" | "zsh" | "source" | ".", *rest] if any(word[:1] != "-" for word in rest):
                path, *arguments = [word for word in rest if not word.startswith("-")]
                self._follow(path, arguments, place, sourced=program in ("source", "."))
            case [name, *arguments] if name.endswith(".sh"):
                self._follow(command.words[0], arguments, place, sourced=False)
            case [name, *_] if not _WITHOUT_EFFECT.fullmatch(name):
                self.recipe.drop(place, "it is not an install command that rlbake can read")

    def _follow(self, written: str, arguments: Sequence[str], place: Place, sourced: bool) -> None:
        path = self.find(written)
        if path is None and self.shell.directory.exists():
            # Instructions often leave out the directory that the script is in.
            named = self.checkout.matching(rf"(.*/)?{re.escape(posixpath.basename(written))}")
            path = self.checkout.root / named[0] if len(named) == 1 else None
        if path is None or not path.is_file():
            self.recipe.drop(place, "that script is not in the repository")
        elif not INSTALL_COMMAND.search(read(path)) and not re.search("install|setup|env", path.name):
            self.recipe.drop(place, "that script installs nothing")
        elif path not in self.open_scripts:
            self.script_file(path, arguments, sourced)

    def _pip(self, arguments: _Arguments, place: Place) -> None:
        action, names = arguments.plain[:1], arguments.plain[1:]
        step = self.recipe.next_step()
        if action == ["install"]:
            self._pip_install(replace(arguments, plain=names), place, step)
        elif action == ["sync"]:
            self._pip_install(_Arguments([], [("-r", name) for name in names]), place, step)
        elif action == ["uninstall"]:
            self.add((Want(canonicalize_name(name), place) for name in names), step=step, role="uninstall")
        elif action == ["config"]:
            self.recipe.drop(place, "index addresses belong in your own uv settings")

    def _pip_install(self, arguments: _Arguments, place: Place, step: int) -> None:
        manner: dict[str, Any] = {
            "step": step,
            "upgrade": bool(arguments.values("-U", "--upgrade")),
            "no_deps": bool(arguments.values("--no-deps", "--no-dependencies")),
        }
        if arguments.values(*_INDEX_OPTIONS):
            self.recipe.drop(place, "its index option is left out: addresses belong in your own uv settings")
        for option, written in arguments.options:
            if re.fullmatch(r"-[rc]|--(requirement|constraint)s?", option):
                role: dict[str, Any] = {"role": "constraint"} if option.lstrip("-").startswith("c") else {}
                path = self.find(written)
                if path is None or not path.is_file():
                    self.recipe.drop(place, "the file that it names is not in the repository")
                elif path.name == "pyproject.toml":
                    self.project(path.parent, place, **manner)
                else:
                    self.requirements_file(path, place, **manner, **role)
        if groups := tuple(arguments.values("--group")):
            self.project(self.shell.directory, place, groups=groups, **manner)
        editable = [
            word if re.match(r"\.|.*/", word) else f"./{word}"
            for word in arguments.values("-e", "--editable")
        ]
        for word in [*arguments.plain, *editable]:
            if want := self._parsed(word, place):
                extras = (*want.extras, *arguments.values("--extra")) if want.source else want.extras
                self.add([replace(want, extras=extras)], **manner)

    def _parsed(self, word: str, place: Place) -> Want | None:
        word = word.rstrip(",")
        if word.endswith(".whl") and re.search(f"[*{UNKNOWN}]", word):
            # The start of a wheel's name still says what is wanted.
            if wheel := re.match(r"(\w+)-(\d[\w.]*\w)[-+%]", posixpath.basename(word)):
                self.recipe.drop(
                    place, f"the wheel's full name is not known, so {wheel[1]} {wheel[2]} stands for it"
                )
                return Want(canonicalize_name(wheel[1]), place, f"=={wheel[2]}", guessed=True)
        elif UNKNOWN in word and (found := self.find(word.partition("[")[0])):
            word = str(found) + "".join(word.partition("[")[1:])
        elif unversioned := re.fullmatch(rf"([\w.\[\],-]+)[=<>~]=.*{UNKNOWN}.*", word):
            self.recipe.drop(
                place, f"the version of {unversioned[1]} is not known without running the script"
            )
            word = unversioned[1]
        if UNKNOWN in word or "*" in word.partition("=")[0]:
            self.recipe.drop(place, "part of it is not known without running the script")
            return None
        want = requirements.parse(word, place)
        if want is None:
            self.recipe.drop(place, f"'{word}' is not a requirement")
        return want

    def _sync(self, arguments: _Arguments, place: Place) -> None:
        extras = tuple(arguments.values("--extra", "-E", "--extras"))
        groups = tuple(arguments.values("--group", "--with"))
        if arguments.values("--all-extras"):
            extras = ("*",)
        step = self.recipe.next_step()
        self.project(self.shell.directory, place, use_lock=True, extras=extras, groups=groups, step=step)

    def _conda(self, arguments: _Arguments, place: Place) -> None:
        action, *specs = arguments.plain[arguments.plain[:1] == ["env"] :] or [""]
        if action not in ("create", "install", "update"):
            return
        if action == "create":
            self._new_environment(place)
        files = arguments.values("-f", "--file")
        if arguments.plain[0] == "env" and not files:
            files = ["environment.yml"]
        for written in files:
            path = self.find(written)
            if path is None or not path.is_file():
                self.recipe.drop(place, "the file that it names is not in the repository")
            elif path.suffix in (".yml", ".yaml"):
                self.conda_file(path, self.checkout.relative(path))
            else:
                self.requirements_file(path, place, step=self.recipe.next_step())
        step = self.recipe.next_step()
        for spec in specs:
            self.add(conda.wants(spec.replace(UNKNOWN, "*"), place, self.recipe), step=step)

    def _apt(self, arguments: _Arguments, place: Place) -> None:
        for word in arguments.plain[1:] if arguments.plain[:1] == ["install"] else ():
            name = word.partition("=")[0]
            if re.fullmatch(knowledge.NEEDLESS_SYSTEM, name):
                self.recipe.drop(replace(place, text=f"apt install {name}"), "the image has no use for it")
            elif re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name):
                self.recipe.system[name] = replace(place, text=f"apt install {name}")
            else:
                self.recipe.drop(place, "part of it is not a Debian package's name")

    def _git(self, arguments: _Arguments, place: Place) -> None:
        match arguments.plain:
            case ["clone", url, *target]:
                url = re.sub(r"^git@([^:/]+):", r"https://\1/", url)
                name = _repository_name(url)
                directory = target[0] if target else posixpath.basename(url.rstrip("/")).removesuffix(".git")
                # Instructions begin by cloning their own repository, which the user may have renamed.
                is_first = not (self.clones or self.recipe.wants) and place.file.lower().endswith(".md")
                if self.checkout.whole and (
                    name in self.own_names or (is_first and name not in knowledge.well_known())
                ):
                    self.own_names |= {name, canonicalize_name(directory)}
                    self.own_clone = directory
                elif UNKNOWN not in url + directory:
                    revision = next(iter(arguments.values("-b", "--branch")), "")
                    self.clones[self.shell.directory / directory] = Source("git", url, revision)
            case ["checkout" | "switch" | "reset", *_, revision] if self.shell.directory in self.clones:
                clone = self.clones[self.shell.directory]
                self.clones[self.shell.directory] = replace(clone, revision=revision.removeprefix("tags/"))
            case ["checkout" | "switch" | "reset", *_]:
                self.recipe.drop(place, "the checkout is adopted as it is")

    def _patch(self, place: Place) -> None:
        # The diff often comes by a redirection, which is no word of the command.
        path = self.checkout.root / place.file
        rest = read(path).split("\n")[place.line - 1 :] if place.file and path.is_file() else [place.text]
        names = re.findall(r"[\w.+-]+\.(?:patch|diff)\b", f"{place.text} {rest[0] if rest else ''}")
        found = self.checkout.matching(rf"(.*/)?{re.escape(names[0])}") if names else []
        if found:
            self.recipe.patch_files.append(self.checkout.root / found[0])
        else:
            self.recipe.drop(place, "the patch that it applies is not in the repository")

    def _copy(self, origin: str, target: str, place: Place) -> None:
        path, inside = self.find(origin), target.rpartition("-packages/")[2]
        if path and path.is_file() and path.suffix == ".py" and UNKNOWN not in inside:
            self.recipe.replaced[inside if inside.endswith(".py") else posixpath.join(inside, path.name)] = (
                path
            )
        else:
            self.recipe.drop(place, "it changes an installed package in a way that rlbake cannot read")


def _repository_name(url: str) -> str:
    return canonicalize_name(posixpath.basename(url.rstrip("/")).removesuffix(".git"))


def uv_lock(path: Path) -> dict[str, str]:
    """Its versions from the index. Where it has several, for different Pythons or extras, the newest."""
    entries = [entry for entry in read_toml(path).get("package", ()) if "registry" in entry.get("source", {})]
    entries.sort(key=lambda entry: Version(entry["version"]))
    return {canonicalize_name(entry["name"]): Version(entry["version"]).public for entry in entries}
