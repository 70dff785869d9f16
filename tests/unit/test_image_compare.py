import gzip
import tarfile
from dataclasses import replace

import pytest
import zstandard
from support.made_images import FOLDER, Entry, make_image, make_layer

from rlbake.base.errors import MachineError
from rlbake.oci.compare import differences, first_difference
from rlbake.oci.model import digest_of


@pytest.fixture
def image(tmp_path):
    return lambda *layers, **config: make_image(tmp_path, *layers, **config)


def summary(found):
    return [(difference.path, difference.what) for difference in found]


@pytest.mark.parametrize(
    ("left", "right", "what"),
    [
        (b"one", b"two", "contents"),
        (Entry(mode=0o644), Entry(mode=0o755), "mode"),
        (Entry(mode=0o755), Entry(mode=0o4755), "mode"),
        (Entry(uid=0), Entry(uid=1), "owner"),
        (Entry(tarfile.SYMTYPE, link="a"), Entry(tarfile.SYMTYPE, link="b"), "link"),
        (b"", FOLDER, "kind"),
    ],
)
def test_each_kind_of_change_is_named(image, left, right, what):
    assert summary(differences(image({"d/f": left}), image({"d/f": right}))) == [("/d/f", what)]


def test_a_path_on_one_side_only_is_named_unless_it_is_exempt(image):
    left, right = image({"a": b"", "x/INSTALLER": b"uv"}), image({"b": b"", "x/INSTALLER": b"other"})
    found = differences(left, right, exempt=["/*/INSTALLER"])
    assert [(it.path, it.left, it.right) for it in found] == [
        ("/a", "file", "absent"),
        ("/b", "absent", "file"),
    ]


def test_how_the_layers_are_cut_does_not_matter(image):
    layered = image(
        {"gone/deep/f": b"", "emptied/f": b"", "was-folder/f": b"", "./kept": b"old"},
        {".wh.gone": b"", "emptied/new": b"", "emptied/.wh..wh..opq": b"", "was-folder": b"", "kept": b"new"},
        {"first": Entry(data=b"x", mtime=5), "second": Entry(tarfile.LNKTYPE, link="first")},
    )
    flat = image(
        {
            "emptied": FOLDER,
            "emptied/new": b"",
            "was-folder": b"",
            "kept": b"new",
            "first": b"x",
            "second": b"x",
        }
    )
    assert differences(layered, flat) == []


def test_the_configuration_is_compared_by_meaning(image):
    left = image({"f": b""}, Env=["A=1", "B=2", "C="], Cmd=["bash"], Labels={"l": "1"}, Volumes=None)
    right = image({"f": b""}, Env=["B=3", "A=1"], Cmd=["sh"], Labels={"l": "2"}, ArgsEscaped=True)
    assert [it.what for it in differences(left, right)] == ["Cmd", "Env B", "Env C", "Label l"]


def test_the_first_layer_and_file_that_differ_are_found_without_reading_equal_layers(image):
    left = image({"a": b""}, {"p.dist-info/RECORD": b"1", "p/m.py": b"1"}, {"z": b"1"})
    right = image({"a": b""}, {"p.dist-info/RECORD": b"2", "p/m.py": b"2"}, {"z": b"2"})
    left.layers[0].path.unlink()

    found = first_difference(left, right)

    assert (found.index, found.difference.path, found.difference.what) == (1, "/p/m.py", "contents")
    assert first_difference(left, left) is None


def test_an_added_layer_a_time_and_a_setting_each_count(image):
    plain = image({"a": b""})
    added = first_difference(plain, image({"a": b""}, {"d": FOLDER, "d/new": b""}))
    assert (added.index, added.difference.path) == (1, "/d/new")
    assert first_difference(plain, image({"a": Entry(mtime=1)})).difference.what == "time"
    setting = first_difference(plain, image({"a": b""}, User="nobody"))
    assert (setting.index, setting.difference.what) == (None, "User")


def test_another_compression_is_the_same_image_but_a_false_diff_id_is_not(image, tmp_path):
    layer = make_layer(tmp_path, {"f": b"true"})
    packed = zstandard.compress(gzip.decompress(layer.path.read_bytes()))
    (tmp_path / "zstd").write_bytes(packed)
    recompressed = replace(layer, digest=digest_of(packed), path=tmp_path / "zstd")
    forged = replace(make_layer(tmp_path, {"f": b"false"}), diff_id=layer.diff_id)

    assert first_difference(image(layer), image(recompressed)) is None
    assert first_difference(image(layer), image(forged)).difference.path == "/f"


def test_a_layer_that_is_cut_short_is_one_error(image):
    broken = image({"f": bytes(range(256)) * 999})
    path = broken.layers[0].path
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(MachineError, match="cannot be read"):
        differences(broken, broken)
