import json
import os

import pytest
from support.layouts import read_layout
from support.made_images import make_image

from rlbake.base.errors import InputError, redact
from rlbake.net import http
from rlbake.oci.image import write_layout
from rlbake.store import Store


def test_a_cache_in_a_folder_of_other_things_leaves_them_alone(tmp_path, monkeypatch):
    (precious := tmp_path / "scratch/experiment/result").parent.mkdir(parents=True)
    precious.touch()
    monkeypatch.setenv("RLBAKE_CACHE", str(tmp_path))
    Store.default().sweep()
    assert (precious.exists(), Store.default().root) == (True, tmp_path / "rlbake")


def test_an_empty_folder_becomes_the_cache_and_stays_it(tmp_path, monkeypatch):
    monkeypatch.setenv("RLBAKE_CACHE", str(tmp_path))
    Store.default().add_bytes(b"x")
    assert Store.default().root == tmp_path


def test_a_password_that_breaks_an_address_is_not_repeated():
    with pytest.raises(InputError, match="not a valid address") as raised:
        http.adopt_credentials("http://bob:s3cret/Xy@mirror.test/debian")
    assert "s3cret" not in raised.value.message


@pytest.mark.parametrize("text", ["oci://host:5000/repo@sha256:abc", f"https://host:8443/r.git@{'a' * 40}"])
def test_a_digest_or_commit_after_a_port_is_not_taken_for_a_password(text):
    assert redact(text) == text


def test_an_ipv6_range_in_no_proxy_does_not_stop_downloads(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "localhost,fd00::/8,10.0.0.0/8")
    with http._client.__wrapped__() as client:
        assert not client.is_closed
    assert os.environ["NO_PROXY"] == "localhost,fd00::/8,10.0.0.0/8"


def test_a_usage_error_is_json_when_json_was_asked_for(rlbake):
    done = rlbake("build", "--json")
    assert (done.returncode, done.json["error"]["exit_code"]) == (2, 2)


def test_one_bad_file_does_not_hide_the_other_variants(rlbake, tmp_path):
    (tmp_path / "variants").mkdir()
    (tmp_path / "variants/bad.toml").write_text("pyton = 1")
    done = rlbake("list", "--json", cwd=tmp_path)
    states = {row["name"]: row["lock"] for row in done.json["variants"]}
    assert (done.returncode, states["bad"], states["tiny"]) == (2, "unreadable", "fresh")
    assert "Did you mean 'python'?" in done.stderr


def test_a_layout_keeps_other_images_under_names_of_their_own(tmp_path):
    images = [make_image(tmp_path, {"file": text}) for text in (b"a", b"b", b"c")]
    for image, name in zip(images, "aba", strict=True):
        write_layout(image, tmp_path / "oci", f"rlbake/{name}:py3.12")
    entries = json.loads((tmp_path / "oci/index.json").read_text())["manifests"]
    assert [entry["digest"] for entry in entries] == [images[2].digest, images[1].digest]
    assert len({entry["annotations"]["org.opencontainers.image.ref.name"] for entry in entries}) == 2
    assert read_layout(tmp_path / "oci").digest == images[2].digest
