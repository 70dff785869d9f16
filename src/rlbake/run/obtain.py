"""Gets the image that `rlbake run` is to start into the engine: pulled now, pulled before, or built."""

from collections.abc import Callable
from dataclasses import dataclass

from rlbake.base.errors import InputError
from rlbake.base.progress import say
from rlbake.build.pipeline import BuildOptions, build
from rlbake.engine import Engine
from rlbake.model.digest import lock_digest
from rlbake.model.plan import make_plan
from rlbake.oci.registry import NotPublished
from rlbake.publish import pull
from rlbake.publish.labels import Stack
from rlbake.publish.locate import has_own_lock, locate, split_name
from rlbake.publish.signing import Cosign
from rlbake.store import Store
from rlbake.workspace import Workspace


@dataclass(frozen=True)
class Source:
    """Each method returns the image's name in the engine."""

    workspace: Workspace
    store: Store
    engine: Engine
    without: tuple[str, ...]
    require_driver: Callable[[Stack], object]
    """Called before gigabytes are fetched."""

    def published(self, variant: str, registry: str, key: str | None, *, insist: bool) -> str:
        """Unless told to `insist`, someone who edits the variant gets their own lock, published or not."""
        name, selector = split_name(self.workspace, variant)
        may_build = not insist and not selector and name in self.workspace.own_names()
        try:
            with locate(self.workspace, registry, variant, self.without) as published:
                if not (may_build and has_own_lock(self.workspace, name, other_than=published.stack.lock)):
                    self.require_driver(published.stack)
                    summary = pull.summarise(published, Cosign.find(key) if key else None)
                    say(str(summary))
                    return pull.load(summary, self.store, self.engine)
        except NotPublished as error:
            if not may_build:
                raise
            say(error.message)
        say(f"Running the workspace's own {name}. For the published one, give --registry.")
        return self.local(variant)

    def local(self, variant: str) -> str:
        name, selector = split_name(self.workspace, variant)
        if selector:
            raise InputError(
                f"'{variant}' names a published image, and no registry is given.",
                "Give --registry, or set RLBAKE_REGISTRY.",
            )
        if pulled := self._pulled(name):
            say(f"Running {pulled}, as last pulled.")
            return pulled
        self.require_driver(
            Stack.from_labels(make_plan(self.workspace.lock(name), self.without).labels, name)
        )
        return build(
            self.workspace, self.store, name, BuildOptions(load=True, without=self.without)
        ).fixed_tag

    def _pulled(self, name: str) -> str | None:
        pulled = pull.last_pulled(name, self.store)
        found = self.engine.inspect(pulled) if pulled else None
        if not pulled or not found:
            return None
        stack = Stack.from_labels(found.labels, pulled)
        # Someone who edits the variant means their own lock.
        if name in self.workspace.own_names() and stack.lock != lock_digest(self.workspace.lock(name)):
            return None
        return pulled if set(self.without) <= set(stack.without) else None
