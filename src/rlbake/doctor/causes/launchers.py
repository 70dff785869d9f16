"""A program on PATH that starts the wrong Python, or a module that has gone."""

import re

from rlbake.doctor import errors
from rlbake.doctor.case import Case, Cause, error
from rlbake.doctor.evidence import Failure, Weight

_FIRST_ON_PATH = """export PATH="$(python -c 'import sys; print(sys.prefix)')/bin:$PATH\""""
_TORCHRUN = re.compile(r"torch/distributed/run\.py|bin/torchrun\b|\) of binary: ")
_STARTS_A_PROGRAM = re.compile(r"from [\w.]+ import \w*main$")


def torchrun_of_another_python(case: Case, failure: Failure) -> Cause | None:
    """The input states one Python or shows an active environment, and its paths show another Python."""
    pythons = case.evidence.host.get("python", {})
    in_paths = {python for python, weight in pythons.items() if weight == Weight.HINT}
    differs = bool(in_paths and case.stated_python) and case.stated_python not in in_paths
    is_the_systems = case.evidence.activated and "of binary: /usr/bin/python" in case.text
    if not ((differs or is_the_systems) and _TORCHRUN.search(case.context)):
        return None
    message = "The torchrun on PATH belongs to another Python than your environment, and starts that one"
    advice = (
        "Put your environment's programs first on PATH, or write `python -m torch.distributed.run`. "
        "Either needs torch in that environment."
    )
    return Cause("message", error("host", message, advice), failure, commands=(_FIRST_ON_PATH,))


def stale_program(failure: Failure) -> Cause | None:
    """pip writes a launcher for each program. It stays as it is when the checkout behind it changes."""
    frame = failure.frames[-1] if failure.frames else None
    if frame is None or frame.path or not errors.NO_MODULE.search(failure.headline):
        return None
    directory = "".join(frame.directories[-1:])
    if not (
        directory.lower().endswith(".exe") or (directory == "bin" and _STARTS_A_PROGRAM.match(frame.text))
    ):
        return None
    message = (
        "The program's launcher is left from an earlier install, and the module that it starts has moved"
    )
    advice = "Install the project again. For a checkout, run this in its top directory."
    command = "pip install --force-reinstall --no-deps -e ."
    return Cause("message", error("install", message, advice), failure, commands=(command,))
