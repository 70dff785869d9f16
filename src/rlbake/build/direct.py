"""The direct builder: a plan becomes an OCI image, with no engine and nothing unpacked."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlbake.base.errors import InputError, VerdictError
from rlbake.build.layers import LayerMaker, Listener, Made, layer_files
from rlbake.model.plan import COMMAND, SYSTEM_PATH, WORKDIR, Plan
from rlbake.oci.image import GZIP_LAYER, PLATFORM, Image, Layer, canonical
from rlbake.packages import wheels
from rlbake.store import Store

if TYPE_CHECKING:
    from rlbake.build.wheel_layer import Owned


@dataclass(frozen=True)
class Conflict:
    """Two packages that install the same paths."""

    winner: str
    loser: str
    paths: tuple[str, ...]
    identical: bool


@dataclass(frozen=True)
class Assembled:
    image: Image
    conflicts: tuple[Conflict, ...]
    written: frozenset[str]
    """The digests of the layers that were not in the cache."""


def conflicts(layers: "Iterable[Owned]") -> tuple[Conflict, ...]:
    owners: dict[str, tuple[str, int]] = {}
    shared: dict[tuple[str, str], dict[str, bool]] = {}
    for name, files in (item for owned in layers for item in owned.items()):
        for path, checksum in files.items():
            earlier, theirs = owners.get(path, (name, 0))
            # Each part of a namespace package brings the same empty __init__.py.
            if earlier != name and (checksum or theirs):
                shared.setdefault((name, earlier), {})[f"/{path}"] = checksum == theirs
            owners[path] = name, checksum
    return tuple(Conflict(*pair, tuple(sorted(paths)), all(paths.values())) for pair, paths in shared.items())


def refuse_overwrites(plan: Plan, found: Iterable[Conflict]) -> None:
    """An add-on's layer is last, so its files would silently replace those of a locked package."""
    # Locks from before these two fields existed must go on building what they built.
    careful = {addon.name for addon in plan.addons if addon.leave_out or addon.fallback}
    for conflict in found:
        if conflict.winner in careful and not conflict.identical:
            path = conflict.paths[0].partition("/site-packages/")[2] or conflict.paths[0]
            raise VerdictError(
                f"The add-on {conflict.winner} would overwrite {len(conflict.paths)} of the files of "
                f"{conflict.loser}, such as {path}.",
                f"List them in `leave-out` under [addons.{conflict.winner}], "
                f"or build `--without {conflict.winner}`.",
            )


def base_image(plan: Plan, store: Store) -> Image | None:
    if base := plan.lock.base_image:
        from rlbake.oci.registry.blobs import fetch_image

        return fetch_image(f"{base.reference.partition('@')[0]}@{base.digest}", store)
    return None


def environment(plan: Plan, base: dict[str, Any]) -> dict[str, str]:
    """The image's variables, on top of those in a base image's configuration."""
    inherited = dict(pair.partition("=")[::2] for pair in base.get("config", {}).get("Env") or ())
    if not plan.lock.base_image:
        return plan.env
    inherited.setdefault("PATH", SYSTEM_PATH)
    joined = {
        name: f"{ours}:{inherited[name]}" for name, ours in plan.search_paths().items() if inherited.get(name)
    }
    return inherited | plan.env | joined


def _config(plan: Plan, made: Sequence[Made], base: dict[str, Any]) -> bytes:
    created = f"{plan.lock.as_of}T00:00:00Z"
    settings = base.get("config") or {}
    settings = {name: value for name, value in settings.items() if value} | {
        "Env": [f"{name}={value}" for name, value in environment(plan, base).items()],
        "Labels": (settings.get("Labels") or {}) | plan.labels,
        "Cmd": list(COMMAND),
        "WorkingDir": WORKDIR,
    }
    if base:
        settings["User"] = "root"
    below = base.get("rootfs", {}).get("diff_ids", [])
    history = [{"created": created, "created_by": f"rlbake: {layer.layer.name}"} for layer in made]
    return canonical(
        PLATFORM
        | {
            "created": created,
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": [*below, *(layer.layer.diff_id for layer in made)]},
            "history": [*(base.get("history") or [{"created": created}] * len(below)), *history],
        }
    )


def _as_oci(layer: Layer) -> Layer:
    # Docker's name for the same bytes, which strict readers refuse inside an OCI manifest.
    return replace(layer, media_type=GZIP_LAYER) if layer.media_type.endswith("diff.tar.gzip") else layer


def assemble(
    plan: Plan,
    store: Store,
    *,
    workspace: Path = Path(),
    builder: wheels.Builder | None = None,
    listener: Listener | None = None,
) -> Assembled:
    """The image of `plan`, without the variant's extra Dockerfile steps."""
    base = base_image(plan, store)
    below = list(map(_as_oci, base.layers)) if base else []
    outer = listener or Listener()
    listener = replace(outer, on_layers=lambda layers: outer.on_layers([*below, *layers]))
    maker = LayerMaker(plan.lock, store, workspace, builder)
    try:
        made = maker.make(plan.layers, listener)
    except InputError:
        if not store.heal(file.sha256 for layer in plan.layers for file in layer_files(plan.lock, layer)):
            raise
        made = maker.make(plan.layers, listener)
    config = _config(plan, made, json.loads(base.config) if base else {})
    image = Image.of(config, [*below, *(layer.layer for layer in made)])
    shared = conflicts(layer.owned for layer in made)
    refuse_overwrites(plan, shared)
    return Assembled(
        image,
        shared,
        frozenset(layer.layer.digest for layer in made if not layer.reused),
    )
