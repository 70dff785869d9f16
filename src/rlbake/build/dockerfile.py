"""The Dockerfile builder: BuildKit builds in the engine, and the image is read back into the store."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rlbake.build.context import Ingredients, add_workspace_files, write_context
from rlbake.engine import Engine
from rlbake.model.plan import Plan
from rlbake.oci.image import Image
from rlbake.store import Store
from rlbake.workspace import Workspace

# As multiples of the context's size. The engine holds its copy of the context, the installed
# files, and those once more while it saves them; the store gets them compressed.
_ENGINE_ROOM = 5.5
_STORE_ROOM = 1.2


@contextlib.contextmanager
def _in_engine(engine: Engine, base: Image | None) -> Iterator[dict[str, str]]:
    """The build arguments that name `base`, which the engine then holds and need not pull."""
    if base is None:
        yield {}
        return
    tag = f"localhost/rlbake-base:{uuid.uuid4().hex[:12]}"
    engine.load(base, [tag])
    try:
        yield {"BASE": tag}
    finally:
        engine.untag(tag)


def _build(store: Store, engine: Engine, folder: Path, base: Image | None, keep_as: str | None) -> Image:
    # Under a name of its own, so that no name of the user's moves unless that was asked for.
    tag = f"localhost/rlbake-building:{uuid.uuid4().hex[:12]}"
    try:
        with _in_engine(engine, base) as arguments:
            engine.build(folder, tag, arguments)
        image = engine.export(tag, store, base.layers if base else ())
        if keep_as:
            engine.tag(tag, keep_as)
        return image
    finally:
        engine.untag(tag)


def build(
    workspace: Workspace,
    store: Store,
    engine: Engine,
    plan: Plan,
    ingredients: Ingredients,
    *,
    keep: bool = False,
) -> Image:
    """Build the plan's whole Dockerfile. With `keep`, the image also stays in the engine, as `plan.tag`."""
    engine.require_buildkit()
    # After a first build BuildKit has most of it cached, and there is no asking how much.
    # An image that has the archive itself as a layer is the direct builder's.
    earlier = engine.inspect(plan.tag)
    if earlier is None or ingredients.archives["python"].diff_id in earlier.diff_ids:
        purpose = f"build {plan.tag} with BuildKit"
        engine.require_room(int(ingredients.size * _ENGINE_ROOM), purpose)
        store.require_room(int(ingredients.size * _STORE_ROOM), purpose)
    with store.scratch() as scratch:
        # BuildKit knows a context by its folder's name, and is then sent only what has changed.
        folder = scratch / f"rlbake-{plan.lock.variant}"
        write_context(workspace, plan, replace(ingredients, base=None), folder)
        return _build(store, engine, folder, ingredients.base, plan.tag if keep else None)


def add_steps(
    workspace: Workspace, store: Store, engine: Engine, plan: Plan, image: Image, *, keep: bool = False
) -> Image:
    """Run the variant's `steps` on top of `image`, whose layers stay as they are."""
    engine.require_buildkit()
    with store.scratch() as scratch:
        folder = scratch / f"rlbake-{plan.lock.variant}-steps"
        folder.mkdir()
        add_workspace_files(workspace, folder)
        lines = ["ARG BASE=scratch", "FROM ${BASE}", *map(str.strip, plan.lock.steps), ""]
        (folder / "Dockerfile").write_text("\n".join(lines), encoding="utf-8")
        return _build(store, engine, folder, image, plan.tag if keep else None)
