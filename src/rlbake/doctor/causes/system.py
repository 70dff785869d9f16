"""Something that the system lacks: a shared library, a program, a variable, or a part of Python itself."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from rlbake.doctor import errors, fixes, other_systems
from rlbake.doctor.case import Case, Cause, error
from rlbake.doctor.evidence import Failure

_DATA = tomllib.loads((Path(__file__).parents[1] / "data/system.toml").read_text(encoding="utf-8"))
_LIBRARY = re.compile(r"\b(lib[\w+.-]{1,60}?)\.so[\d.]*: cannot open shared object(?! file: perm)", re.I)
_PROGRAM = re.compile(
    r"no such file or directory: '(?:/[\w./-]{0,200}/bin/)?([\w+-]{2,20})'|\b([\w+-]{2,20}): not found$", re.I
)
# The words of bash, zsh, cmd and PowerShell. The escapes are their words in Chinese,
# and what is left of cmd's when its GBK is read as UTF-8.
_NO_COMMAND = re.compile(
    r"(?<![\w-])(?!zsh:)([\w+-]{2,30}): command not found|command not found: ([\w+-]{2,30})"
    r"|'([\w+-]{2,30})' (?:is not recognized as|\u4e0d\u662f\u5185\u90e8|\u06b2)"
    r"|\u65e0\u6cd5\u5c06\W([\w+-]{2,30})\W\u9879\u8bc6\u522b"
    r"|(?<![\w-])([\w+-]{2,30}): ?\u672a\u627e\u5230\u547d\u4ee4",
    re.I | re.ASCII,
)
_NO_INTERPRETER = re.compile(
    r"/bin/([\w-]{2,30}): "
    r"(?:\S{1,400}/python[\d.]*: bad interpreter: no such|cannot execute: required file not found)",
    re.I,
)
_OF_A_CHECKOUT = re.compile(r"pip3? install (?:-\S+ )*(?:-e|--editable) |\beditable\b", re.I)
# The escapes are Chinese for: migrate, pack, copy (twice), move, command.
_MOVED = re.compile(
    r"\b(?:moved|copied|renamed|migrat\w+)\b[^.\n]{0,60}\b(?:v?env|conda|machine|server|director|folder)"
    r"|\bconda.pack\b|\u8fc1\u79fb|\u6253\u5305|(?:\u62f7\u8d1d|\u590d\u5236|\u79fb\u52a8)(?!.{0,12}\u547d\u4ee4)",
    re.I | re.ASCII,
)
_OF_WINDOWS = re.compile(other_systems.WINDOWS_SHELL, re.I)
_NO_HEADER = re.compile(r"fatal error: ([\w/.-]{1,200}): no such file", re.I)
_OLD_CMAKE = re.compile(r"\bCMake (\d+\.\d+)[\d.]* or higher is required")
_NOT_WRITABLE = re.compile(r"(?:permission denied|read-only file system): '?(/[^\s']{1,400})", re.I)
# Other variables that errors suggest only print more, or turn a check off.
_VARIABLE = re.compile(
    r"(?:requires? setting|must set|need to set|please (?:set|use)) (?:the |an )?"
    r"(?:env(?:ironment)? var(?:iable)? )?(?:before running [a-z ]{1,40}: )?[`'\"]?"
    r"((?:CUDA|CUBLAS|NCCL|VLLM|SGLANG|NVTE|RAY|HF|UNSLOTH|FORCE)_(?!\w*(?:DEBUG|LAUNCH_BLOCKING|ALLOW|IGNORE))"
    r"[A-Z0-9_]{2,50})[`'\"]?(?:=| to )[`'\"]{0,2}(\d{1,4}|true|false|spawn|:\d{1,4}:\d)\b",
    re.I,
)
_ON_PATH = """export PATH="$PATH:$(python3 -c 'import sys; print(sys.prefix)')/bin:$HOME/.local/bin\""""


def explain(case: Case, failure: Failure) -> Cause | None:
    text = errors.statement(failure)
    if cause := _newer_python(case, failure) or _older_python(case, failure):
        return cause
    if (found := _LIBRARY.search(text)) and (cause := _library(case, failure, found[1])):
        return cause
    if (found := _NOT_WRITABLE.search(text)) and (cause := _cache(failure, found[1])):
        return cause
    if found := _OLD_CMAKE.search(failure.text):
        finding = error("host", f"The build needs CMake {found[1]} or later", "Install a newer one with pip.")
        return Cause("message", finding, failure, commands=(fixes.pip_install([f"cmake>={found[1]}"]),))
    if found := _NO_COMMAND.search(failure.message):
        return _program(case, failure, next(filter(None, found.groups()))) or _unknown_program(failure)
    if (found := _NO_INTERPRETER.search(failure.message)) and found[1] in (*_DATA["scripts"], "pip", "pip3"):
        return _without_its_python(failure, found[1])
    if found := _PROGRAM.search(failure.message):
        return _program(case, failure, found[1] or found[2])
    if found := errors.NO_MODULE.search(failure.headline):
        return _standard_module(failure, found[1])
    if (found := _VARIABLE.search(text)) and found[1].isupper():
        advice = "Set it before the run starts. With Ray, set it on every node before `ray start`."
        finding = error("config", f"These settings need the variable {found[1]}", advice)
        return Cause("message", finding, failure, commands=(f"export {found[1]}={found[2]}",))
    return None


def missing_header(case: Case) -> Cause | None:
    """A compiler's error is one line of a long log, whose last error only says that the build failed."""
    # A build also probes for optional headers, and goes on without them.
    for found in list(_NO_HEADER.finditer(case.text))[-1:]:
        if package := _DATA["headers"].get(found[1]):
            message = f"A build needs the header {found[1]}, which the system lacks"
            return _to_install(case.failure_at(found.start()), message, package)
    return None


def _to_install(failure: Failure, message: str, package: str) -> Cause:
    advice = f"Install it. On Debian and Ubuntu, its package is {package}."
    command = f"apt-get update && apt-get install -y {package}"
    return Cause("message", error("host", message, advice), failure, commands=(command,))


def _cache(failure: Failure, path: str) -> Cause | None:
    variable = next((name for part, name in _DATA["caches"].items() if part in path), None)
    if variable is None:
        return None
    message = "A cache directory is read-only, or belongs to another user"
    finding = error("host", message, "Move it to a directory of your own. With Ray, do so on every node.")
    return Cause(
        "message", finding, failure, commands=(f"export {variable}=/tmp/$(id -u)/{variable.lower()}",)
    )


def _program(case: Case, failure: Failure, program: str) -> Cause | None:
    on_windows = case.evidence.on_windows or _OF_WINDOWS.search(failure.message)
    if on_windows and program in (*_DATA["programs"], *_DATA["other-programs"]):
        advice = "Activate the environment that has it, or install it. A script for Linux needs WSL."
        return Cause("message", error("host", f"The program {program} is not on PATH", advice), failure)
    if package := _DATA["programs"].get(program):
        return _to_install(failure, f"The program {program} is not on PATH", package)
    if known := _DATA["other-programs"].get(program):
        finding = error("host", f"The program {program} is not on PATH", known["advice"])
        return Cause("message", finding, failure, commands=tuple(known.get("run", ())))
    if package := _DATA["scripts"].get(program):
        advice = (
            f"It comes with {package}. Activate the environment that has it. Otherwise this installs it if "
            "need be, and puts the places where pip leaves programs on PATH."
        )
        commands = [f"python3 -m {fixes.pip_install([package])} && {_ON_PATH}"]
        if on_windows:
            advice = (
                f"It comes with {package}. Activate the environment that has it, or install it. If pip "
                "lists it already, the second command writes the program again."
            )
            name = package.partition("[")[0]
            pin = f"{name}=={stated}" if (stated := case.release_of(name)) else name
            moves = ([package], ["--force-reinstall", "--no-deps", pin])
            commands = [" ".join(["python -m pip install", *move]) for move in moves]
        elif _is_from_a_checkout(case, package):
            message = (
                f"The program {program} comes from a checkout of {package}. That install was lost when the "
                "checkout or the environment moved, or it went into a Python that is not on PATH"
            )
            advice = (
                "Activate the environment, and run the first command in the checkout's top directory. "
                "The second installs the release instead."
            )
            commands.insert(0, f"python3 -m pip install -e . && {_ON_PATH}")
            return Cause("message", error("install", message, advice), failure, commands=tuple(commands))
        if package in _DATA["run-from-a-checkout"]:
            advice += " If you work in a checkout of it, run `pip install -e .` there instead."
        message = f"The program {program} is not on PATH, or is not installed in this environment"
        return Cause("message", error("host", message, advice), failure, (), tuple(commands))
    return None


def _is_from_a_checkout(case: Case, package: str) -> bool:
    """Words may be about another project, and a development version may be a nightly wheel."""
    is_usual = package in _DATA["run-from-a-checkout"]
    if mentions := [m for m in case.evidence.mentions.get(package, ()) if m.version or m.source]:
        return any(m.source.editable if m.source else is_usual and "dev" in str(m.version) for m in mentions)
    said = case.evidence.unnamed or _OF_A_CHECKOUT.search(case.text) or _MOVED.search(case.text)
    return is_usual and bool(said)


def _without_its_python(failure: Failure, program: str) -> Cause:
    message = f"The first line of the program {program} names a Python that has been moved or deleted"
    advice = (
        "This points it at the Python in its own directory. The environment's other programs have the same "
        "line, so after a move it is safer to make the environment again."
    )
    rewrite = 'sed -i "1s|^#.*python.*|#"\'!\'"${p%/*}/python|" "$p"'
    command = f'p=$(command -v {program}) && ls "${{p%/*}}/python" && {rewrite}'
    return Cause("message", error("install", message, advice), failure, commands=(command,))


def _unknown_program(failure: Failure) -> Cause:
    """It is not named, since it may be private."""
    advice = (
        "Activate the environment that has it. If it is a project's own program, run this in that project's "
        "directory. In a script, a space after a backslash also turns the next line into a command."
    )
    finding = error("host", "The shell finds no program of that name on PATH", advice)
    return Cause("message", finding, failure, commands=("pip install -e .",))


def _library(case: Case, failure: Failure, library: str) -> Cause | None:
    if package := _DATA["libraries"].get(library):
        return _to_install(failure, f"The system lacks the library {library}", package)
    if library.startswith("libpython3"):
        message = "An extension links to Python's shared library, which is not on the loader's path"
        where = "python -c 'import sysconfig; print(sysconfig.get_config_var(\"LIBDIR\"))'"
        command = f'export LD_LIBRARY_PATH="$({where})${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
        return Cause("message", error("host", message, "Add its directory."), failure, commands=(command,))
    if library in ("libc10", "libtorch", "libtorch_cpu", "libtorch_python"):
        message = "An extension was imported before torch, whose libraries it needs"
        return Cause("message", error("config", message, "Put `import torch` above that import."), failure)
    if library in ("libtorch_cuda", "libc10_cuda"):
        message = "An extension needs torch's CUDA libraries. This torch is a build without CUDA"
        advice = "Install the torch of the same version from the index, which has CUDA on Linux."
        pin = f"torch=={stated}" if (stated := case.release_of("torch")) else "torch"
        remark = "The same happens if your code imports the extension before it imports torch."
        command = fixes.pip_install(["--force-reinstall", pin])
        return Cause(
            "message", error("install", message, advice, "", "torch"), failure, (remark,), (command,)
        )
    return None


def _standard_module(failure: Failure, missing: str) -> Cause | None:
    module = missing.partition(".")[0]
    if missing == "pip":
        message = "This Python has no pip. Environments that uv makes have none, and nor do isolated builds"
        advice = "Add it. If a package's build raised the error, also install that with --no-build-isolation."
        command = "python -m ensurepip --upgrade --default-pip"
    elif module in _DATA["compiled-modules"]:
        message = f"This Python was compiled without its module {module}"
        advice = (
            f"Use a complete Python, or install {_DATA['compiled-modules'][module]} and compile it again."
        )
        command = "uv venv --seed --managed-python --python 3.12"
    elif last := _DATA["removed-modules"].get(module):
        message = f"{module} was part of Python up to {last}, and this Python is newer"
        advice = f"Upgrade the package that imports it, or make the environment with Python {last}."
        command = f"uv venv --seed --python {last}"
    elif missing in _DATA["not-on-windows"]:
        message = f"Python on Windows has no module {module}, so the package that imports it needs Linux"
        advice = "Make the environment again under WSL. If that package is optional, uninstall it instead."
        command = "wsl --install"
    else:
        return None
    return Cause("message", error("install", message, advice, "", "python", module), failure, (), (command,))


def _is_too_new_to_parse(failure: Failure, python: str | None) -> bool:
    """A published package parses on the Pythons that it was made for."""
    installed = failure.frames and failure.frames[-1].path and not failure.frames[-1].checkout
    is_old = python and Version(python) < Version("3.10")
    return bool(installed and is_old) and failure.type == "SyntaxError" and "print " not in failure.code


def _newer_python(case: Case, failure: Failure) -> Cause | None:
    shown = f"{failure.headline}\n{failure.code}"
    if found := errors.NO_NAME.search(failure.headline):
        shown = f"'{found[2]}' has no attribute '{found[1]}'"
    needed = next((first for first, uses in _DATA["new-in-python"].items() if re.search(uses, shown)), None)
    user, stated = case.named(case.raised_in(failure)), case.stated_python
    if needed and not (stated and Version(stated) >= Version(needed)):
        message = (
            f"{user or 'The code'} uses a feature that came with Python {needed}, and this Python is older"
        )
    elif _is_too_new_to_parse(failure, stated):
        message = f"{user} is written for a newer Python than {stated}"
    else:
        return None
    finding = error("install", message, "Make the environment again with a newer Python.", "", "python")
    return Cause("message", finding, failure, commands=("uv venv --seed --python 3.12",))


def _older_python(case: Case, failure: Failure) -> Cause | None:
    gone = _DATA["gone-from-python"]
    last = next((last for last, uses in gone.items() if re.search(uses, failure.headline)), None)
    if last is None or (case.stated_python and Version(case.stated_python) <= Version(last)):
        return None
    frames = tuple(frame for frame in failure.frames if not frame.is_pythons_own)
    package = case.raised_in(replace(failure, frames=frames))
    message = f"{case.named(package) or 'The code'} relies on something that changed after Python {last}"
    advice = f"Upgrade the package that does, or make the environment with Python {last}."
    upgrade = [fixes.pip_install(["--upgrade", package])] if case.is_on_the_index(package) else []
    finding = error("install", message, advice, package, "python")
    return Cause("message", finding, failure, commands=(*upgrade, f"uv venv --seed --python {last}"))
