"""Loading, naming and reading back. CI runs this file against every kind of engine."""

import os
import time
import uuid
from dataclasses import replace

import pytest
from support.made_images import make_image, make_layer

from rlbake.base.errors import InputError, MachineError
from rlbake.engine import loading
from rlbake.store import Store


@pytest.fixture
def new_tag(engine):
    tags = []

    def make():
        tags.append(f"rlbake-test/images:{uuid.uuid4().hex[:12]}")
        return tags[-1]

    yield make
    for tag in tags:
        engine.untag(tag)


def unique(name):
    return {name: os.urandom(2000)}


def test_a_loaded_image_has_its_names_labels_files_and_identity(engine, new_tag, tmp_path):
    files = unique("first")
    image = make_image(tmp_path, files, unique("second"), Labels={"a": "b"}, Env=["X=1=2"])
    tags = [new_tag(), new_tag()]

    loaded = engine.load(image, tags)

    assert (loaded.layers_sent, loaded.bytes_sent) == (2, image.size)
    info = engine.inspect(tags[1])
    assert (info.labels, info.env["X"]) == ({"a": "b"}, "1=2")
    assert info.diff_ids == tuple(layer.diff_id for layer in image.layers)
    assert [engine.identity(tag) for tag in tags] == [image.config_digest] * 2
    assert engine.read_file(tags[0], "/first") == files["first"]


def test_identity_holds_for_an_image_that_this_cache_never_saw(engine, new_tag, tmp_path, monkeypatch):
    image, tag = make_image(tmp_path, unique("file")), new_tag()
    engine.load(image, [tag])
    monkeypatch.setenv("RLBAKE_CACHE", str(tmp_path / "another cache"))

    assert engine.identity(tag) == image.config_digest


def test_an_image_that_is_there_is_only_tagged(engine, new_tag, tmp_path):
    image, tag = make_image(tmp_path, unique("file")), new_tag()
    engine.load(image, [new_tag()])

    assert engine.load(image, [tag]).layers_sent == 0
    assert engine.identity(tag) == image.config_digest


def test_only_the_layers_past_the_shared_ones_are_sent(engine, new_tag, tmp_path):
    lower, middle, top = unique("lower"), unique("middle"), unique("top")
    tag = new_tag()
    engine.load(make_image(tmp_path, lower, middle, unique("top")), [new_tag()])

    loaded = engine.load(make_image(tmp_path, lower, middle, top), [tag])

    assert loaded.layers_sent == 1
    assert [engine.read_file(tag, path) for path in ("/lower", "/top")] == [lower["lower"], top["top"]]


def test_a_known_layer_above_a_new_one_still_arrives(engine, new_tag, tmp_path):
    top, tag = unique("top"), new_tag()
    engine.load(make_image(tmp_path, unique("lower"), top), [new_tag()])

    engine.load(make_image(tmp_path, unique("lower"), top), [tag])

    assert engine.read_file(tag, "/top") == top["top"]


@pytest.fixture
def stages_of(engine, monkeypatch):
    """Makes each layer a stage of its own, and lists those that the engine holds of an image."""
    monkeypatch.setattr(loading, "STAGE_SIZE", 1)

    def stages(image):
        held = filter(None, map(engine.inspect, engine.image_ids(loading.STAGE_LABEL)))
        return [stage for stage in held if stage.diff_ids[0] == image.layers[0].diff_id]

    return stages


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_layers_are_unpacked_before_the_image_exists_and_each_is_sent_once(
    engine, new_tag, tmp_path, stages_of
):
    files = [unique(f"file{number}") for number in range(4)]
    image, tag = make_image(tmp_path, *files), new_tag()

    with engine.loader() as loader:
        loader.begin(image.layers[:1])
        eventually(lambda: stages_of(image))
        loaded = loader.finish(image, [tag])

    assert (loaded.layers_sent, stages_of(image)) == (4, [])
    assert engine.identity(tag) == image.config_digest
    assert [engine.read_file(tag, f"/file{n}") for n in (0, 2)] == [files[0]["file0"], files[2]["file2"]]


def test_an_interrupted_load_goes_on_where_it_stopped(engine, new_tag, tmp_path, stages_of):
    lower = unique("lower")
    image, tag = make_image(tmp_path, lower, unique("top")), new_tag()
    with pytest.raises(KeyboardInterrupt), engine.loader() as loader:
        loader.begin(image.layers[:1])
        loader._stages[0].result()
        raise KeyboardInterrupt

    assert (engine.load(image, [tag]).layers_sent, stages_of(image)) == (1, [])
    assert engine.read_file(tag, "/lower") == lower["lower"]


def test_a_build_that_fails_leaves_no_stage(engine, tmp_path, stages_of):
    image = make_image(tmp_path, unique("lower"), unique("top"))
    with pytest.raises(InputError), engine.loader() as loader:
        loader.begin(image.layers[:1])
        eventually(lambda: stages_of(image))
        raise InputError("The check fails.")

    assert stages_of(image) == []


def test_a_layer_that_is_pruned_during_the_load_is_sent_after_all(engine, new_tag, tmp_path):
    lower, first, tag = unique("lower"), new_tag(), new_tag()
    engine.load(make_image(tmp_path, lower), [first])

    with engine.loader() as loader:
        image = make_image(tmp_path, lower, unique("top"))
        loader.begin(image.layers[:1])
        engine.untag(first)
        loader.finish(image, [tag])

    assert engine.read_file(tag, "/lower") == lower["lower"]


def test_a_damaged_layer_is_named_and_moves_no_tag(engine, new_tag, tmp_path, stages_of):
    good, tag = make_image(tmp_path, unique("a")), new_tag()
    bad = make_image(tmp_path, unique("b"), unique("c"), unique("d"))
    engine.load(good, [tag])
    bad.layers[0].path.write_bytes(bytes(bad.layers[0].size))

    with pytest.raises(MachineError, match=f"{bad.layers[0].path.name} is damaged"):
        engine.load(bad, [tag])

    assert engine.identity(tag) == good.config_digest


def test_an_image_that_cannot_fit_is_refused_before_it_is_sent(engine, new_tag, tmp_path):
    if engine.free_bytes() is None:
        pytest.skip("the engine's disk cannot be seen from here")
    huge, tag = replace(make_layer(tmp_path, unique("a")), unpacked_size=10**18), new_tag()

    with pytest.raises(MachineError, match="too full to load the image"):
        engine.load(make_image(tmp_path, huge), [tag])

    assert engine.inspect(tag) is None


def test_an_image_is_read_back_whole_and_known_layers_are_reused(engine, new_tag, tmp_path):
    twice, top = unique("twice"), unique("top")
    image, tag = make_image(tmp_path, unique("lower"), twice, twice, top), new_tag()
    engine.load(image, [tag])
    store = Store(tmp_path / "store")

    back = engine.export(tag, store, known=image.layers[:1])

    assert back.config_digest == image.config_digest
    assert back.layers[0] == image.layers[0]
    assert all(store.has(layer.digest.removeprefix("sha256:"), rehash=True) for layer in back.layers[1:])
    engine.untag(tag)
    engine.load(back, [tag])
    assert engine.read_file(tag, "/top") == top["top"]


def test_what_is_missing_is_said_plainly(engine, new_tag, tmp_path):
    tag = new_tag()
    assert engine.inspect(tag) is None
    with pytest.raises(MachineError, match="no such image") as raised:
        engine.identity(tag)
    assert "rlbake build" in raised.value.hint

    engine.load(make_image(tmp_path, unique("a")), [tag])
    with pytest.raises(InputError, match="has no /absent"):
        engine.read_file(tag, "/absent")
