"""Loads an image in stages, so that the engine unpacks one layer while the next is being made or sent.

An engine takes only whole images, and copies all of an archive to its disk before it unpacks any of it. But
it reuses layers that it already has. So each stage is a nameless image of the first few layers, in an archive
that holds only the new ones. The last stage is the image itself, and the others are then removed.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Self

from rlbake.base.errors import MachineError
from rlbake.base.tally import Tally
from rlbake.engine import image_stream, saved
from rlbake.engine.failures import FREE_ROOM
from rlbake.engine.image_stream import DamagedLayerError, Loaded, unpacked_size, without
from rlbake.oci.image import PLATFORM, Image, Layer, canonical

if TYPE_CHECKING:
    from rlbake.engine.client import Engine

STAGE_LABEL = "dev.rlbake.stage"
# Unpacked bytes. A stage costs the engine about a tenth of a second.
STAGE_SIZE = 200_000_000


def _stage_image(layers: Sequence[Layer]) -> Image:
    config = {
        "config": {"Labels": {STAGE_LABEL: "true"}},
        "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]},
        # Podman takes an image whose history begins another's for its parent, and would refuse to remove it.
        "history": [{"created_by": f"rlbake: one of the first {len(layers)} layers"}] * len(layers),
    }
    return Image.of(canonical(PLATFORM | config), layers)


class Loader:
    """Loads one image: `begin` while its layers are being made, if you like, and then `finish`.

    If the block fails, the stages are removed. After Ctrl-C they stay, and the next load goes on from them.
    """

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        about = engine.about
        # ISA-L inflates three times faster than the engines do. But the containerd store keeps the blobs that
        # it is given, whose digests must be the image's, and over a network the smaller form is the faster.
        self._inflate = not about.containerd_store and about.address.startswith("unix://")
        self._layers: list[Layer] = []
        self._staged = 0
        """How many of the layers the stages cover."""
        self._stages: list[Future[None]] = []
        self._sent: list[Layer] = []
        self._tally = Tally()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._tally.cancel()
        if kind is None or issubclass(kind, Exception):
            wait(self._stages)
            with contextlib.suppress(MachineError):  # What is left, `docker image prune` removes.
                self._remove_stages()

    def begin(self, layers: Sequence[Layer]) -> None:
        """Start to load the image's first layers, and return at once. Call it again as more become ready."""
        for layer in layers[len(self._layers) :]:
            self._layers.append(layer)
            if unpacked_size(lacking := self._lacking(self._layers)) >= STAGE_SIZE:
                self._start(_stage_image(self._layers), lacking)

    def finish(self, image: Image, tags: Sequence[str]) -> Loaded:
        """Send the rest of the image, and give it these names."""
        assert self._layers == list(image.layers[: len(self._layers)])
        if not self._is_whole(image):
            # The engine also needs room for a copy of what it is sent, two stages at a time.
            lacking = self._lacking(image.layers)
            largest = sorted(lacking, key=lambda layer: layer.size)[-2:]
            self._engine.require_room(unpacked_size([*lacking, *largest]), "load the image")
            self.begin(image.layers[:-1])
            self._send_last(image)
        self._layers = list(image.layers)
        self._remember(image)
        for tag in tags:
            self._engine.tag(self._id(image), tag)
        return Loaded(len(self._sent), sum(layer.size for layer in self._sent))

    @functools.cached_property
    def _blobs(self) -> set[str]:
        """Those in the containerd store, which takes an image that lacks one and says nothing."""
        ids = self._engine.image_ids() if self._engine.about.containerd_store else []
        return {blob for known in filter(None, map(saved.recall_manifest, ids)) for blob in known["layers"]}

    @functools.cached_property
    def _chains(self) -> list[Sequence[str]]:
        """The layers of each image in any other store."""
        ids = [] if self._engine.about.containerd_store else self._engine.image_ids()
        return [info.diff_ids for info in map(self._engine.inspect, ids) if info]

    def _id(self, image: Image) -> str:
        return image.digest if self._engine.about.containerd_store else image.config_digest

    def _is_whole(self, image: Image) -> bool:
        # An interrupted load leaves the containerd store a nameless image that is not unpacked.
        found = self._engine.inspect(self._id(image))
        return found is not None and (bool(found.tags) or not self._engine.about.containerd_store)

    def _lacking(self, layers: Sequence[Layer]) -> list[Layer]:
        held = image_stream.shared_prefix([layer.diff_id for layer in layers], self._chains)
        return without(layers[max(held, self._staged) :], self._blobs)

    def _send_last(self, image: Image) -> None:
        everything = without(image.layers, ())
        self._start(image, lacking := self._lacking(image.layers))
        try:
            self._follow()
        except MachineError as error:
            if isinstance(error, DamagedLayerError) or error.hint == FREE_ROOM or lacking == everything:
                raise
            # An engine may insist on a whole archive, or a layer may have been pruned just now.
            self._stages, self._sent, self._tally = [], [], Tally()
            self._start(image, everything)
            self._follow()

    def _follow(self) -> None:
        size = sum(layer.size for layer in self._sent)
        try:
            self._tally.follow(self._stages, f"Loading into {self._engine.about.name}", size)
        except Exception:
            wait(self._stages)
            raise

    def _start(self, image: Image, layers: Sequence[Layer]) -> None:
        earlier, stage = self._stages[-2:], Future[None]()
        self._stages.append(stage)
        self._sent += layers
        self._staged = len(image.layers)

        def run() -> None:
            try:
                self._send(image, layers, earlier)
                stage.set_result(None)
            except BaseException as error:
                stage.set_exception(error)

        # Not a pool, whose threads would make Ctrl-C wait until the engine had unpacked a whole layer.
        threading.Thread(target=run, daemon=True).start()

    def _send(self, image: Image, layers: Sequence[Layer], earlier: Sequence[Future[None]]) -> None:
        def archive() -> Iterator[bytes]:
            yield from image_stream.archive(image, layers, self._tally.add, inflate=self._inflate)
            # The engine starts to unpack when the archive ends. By then it must have the layers below.
            for stage in earlier:
                stage.result()
            self._tally.add(0)
            yield image_stream.END

        for stage in earlier[:-1]:
            stage.result()  # One stage is sent while the one before it is unpacked, and no more than that.
        self._engine.require_room(2 * unpacked_size(layers), "load the image")
        self._engine.receive(archive())
        self._remember(image)

    def _remember(self, image: Image) -> None:
        if self._engine.about.containerd_store:
            layers = [layer.digest for layer in image.layers]
            saved.remember_manifest(image.digest, {"config": image.config_digest, "layers": layers})

    def _remove_stages(self) -> None:
        """Those of this image, whichever load made them."""
        ours = tuple(layer.diff_id for layer in self._layers)
        for stage in filter(None, map(self._engine.inspect, self._engine.image_ids(STAGE_LABEL))):
            if stage.diff_ids == ours[: len(stage.diff_ids)]:
                self._engine.untag(stage.id)
