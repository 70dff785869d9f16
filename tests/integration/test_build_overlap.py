"""A build's stages overlap, and a second `run` repeats none of them."""

import threading
from dataclasses import replace

import pytest
from support.releases import shipped_lock

from rlbake.build import last_built
from rlbake.build.last_built import LastBuilt
from rlbake.build.layers import LayerMaker, Listener
from rlbake.model.plan import LayerPlan
from rlbake.net import fetch
from rlbake.store import Store


@pytest.mark.slow
def test_a_layer_is_handed_on_while_a_higher_one_is_still_downloading(tiny, cache, tmp_path, monkeypatch):
    lock, warm, events, handed_on = shipped_lock("tiny"), Store(cache), [], threading.Event()
    planned = [LayerPlan("wheels", name, (lock.package(name),)) for name in ("markupsafe", "tqdm")]

    def download(store, file, *_):
        if file.name == "tqdm":
            assert handed_on.wait(120)
        store.add_bytes(warm.path(file.sha256).read_bytes())

    def on_layers(layers):
        events.append([layer.name for layer in layers])
        handed_on.set()

    fetch.fetch(warm, [*lock.toolchain, *lock.packages])
    monkeypatch.setattr(fetch, "_fetch_one", download)
    LayerMaker(lock, Store(tmp_path)).make(planned, Listener(on_layers=on_layers))

    assert events == [["markupsafe"], ["markupsafe", "tqdm"]]


def test_the_last_build_is_recalled_only_for_its_own_lock_and_add_ons(tmp_path):
    store, lock, built = Store(tmp_path), shipped_lock("vllm"), LastBuilt("tag", "{}", checked=True)
    last_built.remember(store, lock, (), built)

    assert last_built.recall(store, lock, ()) == built
    assert last_built.recall(store, lock, ["flash-attn"]) is None
    assert last_built.recall(store, lock.model_copy(update={"description": "Edited"}), ()) is None


def test_a_build_without_the_check_keeps_its_verdict_only_for_the_same_image(tmp_path):
    store, lock, built = Store(tmp_path), shipped_lock("vllm"), LastBuilt("tag", "{}", checked=True)
    last_built.remember(store, lock, (), built)

    last_built.remember(store, lock, (), replace(built, checked=False))
    assert last_built.recall(store, lock, ()).checked
    last_built.remember(store, lock, (), LastBuilt("other", "[]", checked=False))
    assert not last_built.recall(store, lock, ()).checked
