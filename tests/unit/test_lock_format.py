import json
import re

import pytest

from rlbake.base.errors import InputError
from rlbake.model import digest
from rlbake.model.lock import Lock, Patch
from rlbake.model.plan import LAYER_FORMAT
from rlbake.resolve import lockfile
from rlbake.workspace import SHIPPED, Workspace

WORKSPACE = Workspace(SHIPPED)


@pytest.mark.parametrize("name", WORKSPACE.names())
def test_a_shipped_lock_is_fresh_canonical_and_names_only_explicit_sources(name):
    text = WORKSPACE.lock_path(name).read_text()
    lock = Lock.loads(text, name)
    assert lockfile.drift(WORKSPACE, WORKSPACE.variant(name)) == []
    assert lock.dumps() == text
    explicit = {addon.prebuilt.url for addon in lock.addons if addon.prebuilt}
    prose = lock.model_copy(update={"patches": (), "overrides": ()}).dumps()
    assert set(re.findall(r'\w+://[^"]+', prose)) == explicit


@pytest.mark.parametrize("name", WORKSPACE.names())
def test_a_recorded_digest_belongs_to_the_lock_beside_it(name):
    folder = WORKSPACE.lock_path(name).parent
    expected = digest.expected(folder, WORKSPACE.lock(name))
    assert (expected is not None) == (folder / digest.FILENAME).exists()
    assert expected is None or expected.layer_format == LAYER_FORMAT


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda data: data.update(format=2), "has format 2"),
        (lambda data: data.pop("format"), "'format'"),
        (lambda data: data["packages"][0].update(sha256="../../etc"), r"packages\.0\.sha256"),
        (lambda data: data["packages"][0].update(filename="../a.whl"), r"packages\.0\.filename"),
    ],
)
def test_a_lock_that_cannot_be_trusted_is_refused(change, expected):
    data = json.loads(WORKSPACE.lock_path("tiny").read_text())
    change(data)
    with pytest.raises(InputError, match=expected):
        Lock.loads(json.dumps(data), "lock.json")


@pytest.mark.parametrize("text", ["", "[]", "<<<<<<< HEAD\n{}"])
def test_text_that_is_no_lock_is_refused_with_a_way_out(text):
    with pytest.raises(InputError, match="not a valid lock") as raised:
        Lock.loads(text, "lock.json")
    assert "rlbake lock" in raised.value.hint


@pytest.mark.parametrize(
    "edit",
    [
        {"steps": ("RUN true",)},
        {"env": {"A": "1"}},
        {"python": "3.11.0"},
        {"system": None},
        {"packages": ()},
        {"patches": (Patch(package="tqdm", name="p", reason="r", diff="+++"),)},
    ],
)
def test_a_lock_that_was_edited_is_stale_though_its_inputs_match(edit):
    assert WORKSPACE.staleness(WORKSPACE.variant("tiny"), WORKSPACE.lock("tiny").model_copy(update=edit))
