"""A program on PATH that starts the wrong Python, or a module that has gone."""

import re

from rlbake.doctor import errors, fixes, names
from rlbake.doctor.case import Case, Cause, error
from rlbake.doctor.evidence import Failure, Weight

_FIRST_ON_PATH = """export PATH="$(python -c 'import sys; print(sys.prefix)')/bin:$PATH\""""
_TORCHRUN = re.compile(r"torch/distributed/run\.py|bin/torchrun\b|\) of binary: ")
# The system's Python, or that of conda's base.
_OUTSIDE_ENVIRONMENTS = re.compile(
    r"of binary: (?:/usr|/opt/conda|\S*/(?:(?:mini|ana)conda|miniforge|mambaforge)\d?)/bin/python"
)
_STARTS_A_PROGRAM = re.compile(r"from [\w.]+ import \w+$")


def torchrun_of_another_python(case: Case, failure: Failure) -> Cause | None:
    """The input states one Python or shows an active environment, and its paths show another Python."""
    pythons = case.evidence.host.get("python", {})
    in_paths = {python for python, weight in pythons.items() if weight == Weight.HINT}
    differs = bool(in_paths and case.stated_python) and case.stated_python not in in_paths
    is_the_systems = case.evidence.activated and _OUTSIDE_ENVIRONMENTS.search(case.text)
    if not ((differs or is_the_systems) and _TORCHRUN.search(case.context)):
        return None
    message = "The torchrun on PATH belongs to another Python than your environment, and starts that one"
    advice = (
        "Put your environment's programs first on PATH, or write `python -m torch.distributed.run`. "
        "Either needs torch in that environment."
    )
    return Cause("message", error("host", message, advice), failure, commands=(_FIRST_ON_PATH,))


def _module_not_started(failure: Failure) -> str | None:
    """The module that is missing, if a launcher's own import failed."""
    frame, found = failure.frames[-1] if failure.frames else None, errors.NO_MODULE.search(failure.headline)
    if frame is None or frame.path or found is None or not frame.directories:
        return None
    directory, file = frame.place[-2:]
    is_a_script = directory == "bin" and not file.endswith(".py") and _STARTS_A_PROGRAM.match(frame.text)
    return found[1] if is_a_script or directory.lower().endswith(".exe") else None


def program_without_its_package(case: Case, failure: Failure) -> Cause | None:
    module = _module_not_started(failure)
    if module is None or not names.is_a_whole_package(module):
        return None
    package = case.package_of(module)
    is_a_checkout = any(mention.source for mention in case.evidence.mentions.get(package, ()))
    # The listing is then of another environment, and its package needs no mending.
    if package in case.inventory.known and not is_a_checkout:
        return None
    # The module is named only if it is a known one, since it may be private.
    requirement = names.requirement_for(module) if case.is_on_the_index(package) else None
    message = (
        f"The program's launcher starts a Python that has no {module if requirement else 'such package'}. "
        "Its checkout has moved, or the launcher is left from another install"
    )
    advice = (
        "Install the project again. For a checkout, run the command with -e in its top directory. "
        "If the error stays, delete the launcher that the traceback names, and run `hash -r`."
    )
    commands = ["python -m pip install -e ."]
    if requirement and not is_a_checkout:
        commands.insert(0, f"python -m {fixes.command([requirement])}")
    return Cause("message", error("install", message, advice), failure, commands=tuple(commands))


def lost_checkout(failure: Failure) -> Cause | None:
    """The launchers that `setup.py develop` writes look their project up in its checkout's metadata."""
    is_lost = failure.type.endswith(("StopIteration", "PackageNotFoundError"))
    own = [frame for frame in failure.frames if not frame.is_pythons_own and "importlib" not in frame.path]
    if not (is_lost and own and own[-1].function == "importlib_load_entry_point"):
        return None
    message = "The program's launcher is left from an editable install whose checkout has moved or changed"
    advice = "Install the project again. Run this in the checkout's top directory."
    return Cause(
        "message", error("install", message, advice), failure, commands=("python -m pip install -e .",)
    )


def stale_program(failure: Failure) -> Cause | None:
    """pip writes a launcher for each program. It stays as it is when the checkout behind it changes."""
    if _module_not_started(failure) is None:
        return None
    message = (
        "The program's launcher is left from an earlier install, and the module that it starts has moved"
    )
    advice = "Install the project again. For a checkout, run this in its top directory."
    command = "pip install --force-reinstall --no-deps -e ."
    return Cause("message", error("install", message, advice), failure, commands=(command,))
