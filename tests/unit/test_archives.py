import io
import json
import tarfile

import pytest

from rlbake.base.errors import InputError
from rlbake.packages.archives import conda_entries

PLACEHOLDER = "/build/" + "placehold_" * 8


def conda_package(path, files, links=None, facts=None):
    listing = [{"_path": name} | (facts or {}).get(name, {}) for name in (*files, *(links or {}))]
    with tarfile.open(path, "w:bz2") as tar:
        for name, target in (links or {}).items():
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, target
            tar.addfile(info)
        for name, data in {**files, "info/paths.json": json.dumps({"paths": listing}).encode()}.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return {entry.path: entry.data for entry in conda_entries(path, "/opt/x", path.name)}


def test_a_prefix_is_rewritten_and_a_binary_keeps_its_offsets(tmp_path):
    binary = f"head\0{PLACEHOLDER}/a:{PLACEHOLDER}/b\0tail".encode()
    found = conda_package(
        tmp_path / "a.tar.bz2",
        {"bin/script": f"#!{PLACEHOLDER}/bin/python\n".encode(), "lib/a.so": binary},
        facts={
            "bin/script": {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"},
            "lib/a.so": {"prefix_placeholder": PLACEHOLDER, "file_mode": "binary"},
        },
    )
    assert found.keys() == {"bin/script", "lib/a.so"}
    assert found["bin/script"] == b"#!/opt/x/bin/python\n"
    assert found["lib/a.so"].startswith(b"head\0/opt/x/a:/opt/x/b\0")
    assert found["lib/a.so"].index(b"tail") == binary.index(b"tail")


@pytest.mark.parametrize(
    ("files", "links"), [({"../out": b""}, {}), ({"/etc/out": b""}, {}), ({"lib/out": b""}, {"lib": "/etc"})]
)
def test_a_member_that_would_land_outside_is_refused(tmp_path, files, links):
    with pytest.raises(InputError, match=r"outside|through a link"):
        conda_package(tmp_path / "a.tar.bz2", files, links)
