import csv
import hashlib
import importlib.util
import io
import marshal
import os
import subprocess
import sys
import zipfile
from unittest import mock

import installer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from installer.destinations import SchemeDictionaryDestination
from installer.records import RecordEntry
from installer.sources import WheelFile
from support.layers import SITE, contents, members, wheel_layer
from support.packages import make_wheel

from rlbake.base.errors import InputError
from rlbake.build.direct import conflicts

word = st.text("abcXYZ019_ é名🙂", min_size=1, max_size=60).map(lambda text: f"n{text}n")
places = ["", *(f"a-1.0.data/{scheme}/" for scheme in ("purelib", "platlib", "scripts", "data", "headers"))]
member = st.tuples(
    st.sampled_from(places),
    st.lists(word, min_size=1, max_size=3).map("/".join),
    st.sampled_from([0, 1, 511, 512, 2047, 2048, 70_000]),
    st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2]),
    st.booleans(),
)


def installed_by_installer(wheel, root):
    venv = root / "opt/venv"
    schemes = {"purelib": root / SITE, "platlib": root / SITE, "scripts": venv / "bin", "data": venv}
    schemes["headers"] = venv / "include/site/python3.12/a"
    destination = SchemeDictionaryDestination(
        {name: str(path) for name, path in schemes.items()}, "/opt/venv/bin/python", "posix"
    )
    with WheelFile.open(wheel) as source:
        installer.install(source, destination, {"INSTALLER": b"rlbake\n"})
    return {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}


def record_rows(data):
    return sorted((os.path.normpath(path), *rest) for path, *rest in csv.reader(data.decode().splitlines()))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(drawn=st.lists(member, max_size=6), zip64=st.booleans())
def test_a_layer_holds_what_installer_installs(tmp_path_factory, drawn, zip64):
    folder = tmp_path_factory.mktemp("wheel")
    files, methods, executable = {}, {}, set()
    for number, (place, path, size, method, runs) in enumerate(drawn):
        name = f"{place}{path}.{number}"
        files[name] = hashlib.shake_128(name.encode()).hexdigest(size).encode()[:size]
        methods[name] = method
        executable |= {name} if runs or "/scripts/" in place else set()
    plain = make_wheel(folder / "plain", "a", files=files, executable=executable)
    wheel = folder / plain.name
    # Past this limit zipfile writes zip64 records, which otherwise take gigabytes to get.
    limit = mock.patch.object(zipfile, "ZIP64_LIMIT", -1 if zip64 else zipfile.ZIP64_LIMIT)
    with zipfile.ZipFile(plain) as source, limit, zipfile.ZipFile(wheel, "w") as target:
        for info in source.infolist():
            data = source.read(info)
            target.writestr(info, data, methods.get(info.filename, zipfile.ZIP_DEFLATED))
    assert (b"PK\x06\x06" in wheel.read_bytes()) == zip64

    ours = {name: found for name, found in members(wheel_layer(wheel)[0]).items() if found[0].isfile()}
    theirs = installed_by_installer(wheel, folder / "root")

    assert ours.keys() == theirs.keys()
    for name, (info, data) in ours.items():
        assert bool(info.mode & 0o100) == bool(theirs[name].stat().st_mode & 0o100), name
        if name.endswith("/RECORD"):
            assert record_rows(data) == record_rows(theirs[name].read_bytes())
        else:
            assert data == theirs[name].read_bytes(), name


def test_scripts_get_the_images_python_and_run(tmp_path):
    files = {
        "a/__init__.py": "class Tool:\n    def main():\n        return 7\n",
        "a-1.0.data/scripts/old": "#!python -u\nprint(1)\n",
        "a-1.0.data/scripts/shell": "#!/bin/sh\n",
    }
    found = members(
        wheel_layer(make_wheel(tmp_path, "a", files=files, scripts={"new": "a:Tool.main [x]"}))[0]
    )
    scripts = {name: found[f"opt/venv/bin/{name}"] for name in ("old", "shell", "new")}
    assert {info.mode for info, _ in scripts.values()} == {0o755}
    assert scripts["old"][1] == b"#!/opt/venv/bin/python\nprint(1)\n"
    assert scripts["shell"][1] == b"#!/bin/sh\n"
    assert scripts["new"][1].startswith(b"#!/opt/venv/bin/python\n")
    (tmp_path / "a.py").write_text(files["a/__init__.py"])
    assert subprocess.run([sys.executable, "-c", scripts["new"][1]], cwd=tmp_path).returncode == 7


def test_record_is_true_even_if_the_wheels_own_is_not(tmp_path):
    wheel = make_wheel(tmp_path, "a", scripts={"tool": "a:main"})
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("a/unlisted.txt", "surprise")
    files = contents(wheel_layer(wheel)[0])
    rows = list(csv.reader(files[f"{SITE}/a-1.0.dist-info/RECORD"].decode().splitlines()))
    assert {"a/unlisted.txt", "../../../bin/tool"} <= {row[0] for row in rows}
    for row in rows:
        path = f"opt/venv/{row[0][9:]}" if row[0].startswith("../") else f"{SITE}/{row[0]}"
        assert RecordEntry.from_elements(*row).validate_stream(io.BytesIO(files[path]))


def test_bytecode_is_checked_by_hash_and_names_the_path_in_the_image(tmp_path):
    files = {"a/good.py": "x = 1\n", "a/old.py": "print 'two'\n", "a/__pycache__/stale.cpython-312.pyc": "?"}
    layer = contents(wheel_layer(make_wheel(tmp_path, "a", files=files))[0])
    assert [name for name in layer if name.endswith(".pyc")] == [f"{SITE}/a/__pycache__/good.cpython-312.pyc"]
    pyc = layer[f"{SITE}/a/__pycache__/good.cpython-312.pyc"]
    assert pyc[:16] == importlib.util.MAGIC_NUMBER + b"\3\0\0\0" + importlib.util.source_hash(b"x = 1\n")
    assert marshal.loads(pyc[16:]).co_filename == f"/{SITE}/a/good.py"


def test_bytecode_does_not_depend_on_what_was_compiled_before(tmp_path):
    # Compiling the first file interns strings that the second holds as constants, some in a repeated set.
    twice = "".join(f"def {name}(x):\n    return x in {{'wordone', 'wordtwo'}}\n" for name in "fg")
    subject = {"z.py": "x = 'é', '{', 'word'\n" + twice}
    earlier = {"a.py": "é = word = wordone = wordtwo = 1\n"}
    alone, after = (
        contents(wheel_layer(make_wheel(tmp_path / str(len(files)), "a", files=files))[0])
        for files in (subject, earlier | subject)
    )
    assert alone[f"{SITE}/__pycache__/z.cpython-312.pyc"] == after[f"{SITE}/__pycache__/z.cpython-312.pyc"]


def test_of_two_owners_of_a_path_the_later_wins_and_both_are_named(tmp_path):
    first = make_wheel(tmp_path, "a", files={"cv2/x.py": "who = 'a'", "ns/__init__.py": "", "own.txt": "a"})
    second = make_wheel(tmp_path, "b", files={"cv2/x.py": "who = 'b'", "ns/__init__.py": ""})
    blob, owned = wheel_layer(first, second)
    files = contents(blob)
    assert (files[f"{SITE}/cv2/x.py"], files[f"{SITE}/own.txt"]) == (b"who = 'b'", b"a")
    assert "b" in marshal.loads(files[f"{SITE}/cv2/__pycache__/x.cpython-312.pyc"][16:]).co_consts
    (conflict,) = conflicts([owned])
    assert (conflict.winner, conflict.loser, conflict.paths) == ("b", "a", (f"/{SITE}/cv2/x.py",))


@pytest.mark.parametrize(
    "name", ["../escape", "/etc/passwd", "a/../../b", "a-1.0.data/data/../../etc/x", "a/.wh.torch"]
)
def test_a_member_that_would_land_outside_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="outside"):
        wheel_layer(make_wheel(tmp_path, "a", files={name: "x"}))


def test_a_script_name_that_would_land_outside_is_refused(tmp_path):
    with pytest.raises(InputError, match="outside"):
        wheel_layer(make_wheel(tmp_path, "a", scripts={"../../../usr/bin/sh": "a:main"}))


def test_a_file_that_is_no_zip_is_named(tmp_path):
    (wheel := tmp_path / "a-1.0-py3-none-any.whl").write_text("<html>Please log in</html>")
    with pytest.raises(InputError, match=r"a-1\.0-py3-none-any\.whl is not a sound wheel"):
        wheel_layer(wheel)
