"""Records the digest that a lock builds, and looks it up for comparison."""

from dataclasses import replace

from rlbake.base.errors import InputError
from rlbake.base.files import write_text
from rlbake.build.pipeline import BuildOptions, Built
from rlbake.model import digest
from rlbake.model.plan import LAYER_FORMAT, portable_plan
from rlbake.workspace import Workspace


def recordable(workspace: Workspace, name: str, options: BuildOptions) -> BuildOptions:
    """`options`, for the one build of the variant that is the same everywhere."""
    lock = workspace.lock(name)
    if lock.steps or options.builder == "dockerfile":
        raise InputError(
            "Only a direct build with no extra 'steps' has a digest that can be recorded.",
            "Leave out --record.",
        )
    if workspace.lock_path(name).parent != workspace.lock_folder(lock.variant):
        raise InputError(f"The lock of '{name}' ships with rlbake and has its record.", "Leave out --record.")
    plan = portable_plan(lock)
    fallback = tuple(plan.by_route("fallback"))
    return replace(options, builder="direct", without=tuple(plan.without), from_source=(), fallback=fallback)


def record(workspace: Workspace, built: Built) -> None:
    expected = digest.Expected(
        layer_format=LAYER_FORMAT,
        lock=digest.lock_digest(built.lock),
        digest=built.image.digest,
        config_digest=built.image.config_digest,
        size=built.image.size,
    )
    write_text(workspace.lock_folder(built.lock.variant) / digest.FILENAME, expected.dumps())


def expected_digest(workspace: Workspace, built: Built) -> str | None:
    """The manifest digest that was recorded for a build such as this one, if any was."""
    if built.builder != "direct" or built.plan.routes != portable_plan(built.lock).routes or built.lock.steps:
        return None
    expected = digest.expected(workspace.lock_path(built.lock.variant).parent, built.lock)
    return expected.digest if expected and expected.layer_format == LAYER_FORMAT else None
