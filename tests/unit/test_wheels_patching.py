"""Reading patch files, and applying them to a wheel."""

import difflib
import subprocess
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from installer.sources import WheelFile
from support.locking import contents
from support.packages import make_wheel, write_tree

from rlbake.base.errors import InputError, VerdictError
from rlbake.base.files import read_text
from rlbake.model.lock import Package, Patch
from rlbake.packages import patches as patching
from rlbake.packages import patchfile, repack
from rlbake.workspace import SHIPPED

HEADER = "Reason: It is wrong.\nVersions: >=1,<2\n\n"
TOOL = Package(name="tool", version="1.0", filename="tool-1.0-py3-none-any.whl", sha256="0" * 64)
LINES = "".join(f"line {number}\n" for number in range(1, 21))


def diff(old, new, path="tool/core.py", context=3):
    """What `diff -u` prints."""
    sides = (text.splitlines(keepends=True) for text in (old, new))
    lines = difflib.unified_diff(*sides, f"a/{path}", f"b/{path}", n=context)
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def patched(folder, files, *diffs, **wheel):
    original = make_wheel(folder, "tool", files=files, **wheel)
    patches = [Patch(package="tool", name=f"fix{n}", reason="x", diff=text) for n, text in enumerate(diffs)]
    result = folder / "patched" / original.name
    result.parent.mkdir(exist_ok=True)
    repack.replace(original, result, patching.changes(original, TOOL, patches))
    with WheelFile.open(result) as source:
        source.validate_record()
    return result


TEXTS = st.builds(
    lambda lines, ended: "\n".join(lines) + "\n" * ended,
    st.lists(st.sampled_from(["a", "b", "", " ", "-- x", "++ y", "@@", "\\", "é"]), max_size=14),
    st.booleans(),
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(old=TEXTS, new=TEXTS, context=st.sampled_from([0, 1, 3]))
def test_any_diff_of_two_texts_turns_the_one_into_the_other(tmp_path_factory, old, new, context):
    if old != new:
        folder = tmp_path_factory.getbasetemp() / "any-diff"
        wheel = patched(folder, {"tool/core.py": old}, diff(old, new, context=context))
        assert contents(wheel)["tool/core.py"].decode() == new


def test_a_hunk_may_have_moved_if_its_lines_stand_in_one_place_only(tmp_path):
    change = diff(LINES, LINES.replace("line 10\n", "ten\n"))
    wheel = patched(tmp_path, {"tool/core.py": "added\n" + LINES}, change)
    assert contents(wheel)["tool/core.py"].decode() == "added\n" + LINES.replace("line 10\n", "ten\n")
    with pytest.raises(VerdictError, match="fits 2 other places"):
        patched(tmp_path, {"tool/core.py": "added\n" + LINES * 2}, change)


def test_one_changed_line_of_context_fails_the_patch_by_name(tmp_path):
    change = diff(LINES, LINES.replace("line 10\n", "ten\n"))
    with pytest.raises(VerdictError) as raised:
        patched(tmp_path, {"tool/core.py": LINES.replace("line 7\n", "line 7 \n")}, change)
    assert raised.value.message == (
        "The patch tool/fix0 does not apply to tool 1.0: tool/core.py: "
        "hunk 1 expects 'line 7\\n' at line 7, which reads 'line 7 \\n'."
    )


def test_patches_apply_in_order_and_not_twice(tmp_path):
    first, second = diff("a\n", "b\n"), diff("b\n", "c\n")
    assert contents(patched(tmp_path, {"tool/core.py": "a\n"}, first, second))["tool/core.py"] == b"c\n"
    with pytest.raises(VerdictError, match="tool/fix1"):
        patched(tmp_path, {"tool/core.py": "a\n"}, first, first)


ADD = "diff --git a/tool/new.py b/tool/new.py\nnew file mode 100644\n"
ADD += "--- /dev/null\n+++ b/tool/new.py\n@@ -0,0 +1 @@\n+x\n"
ADD_EMPTY = "diff --git a/tool/empty.py b/tool/empty.py\nnew file mode 100644\nindex 0000000..e69de29\n"
REMOVE = "--- a/tool/old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-gone\n"


def test_files_can_be_added_and_removed(tmp_path):
    files = contents(patched(tmp_path, {"tool/old.py": "gone\n"}, ADD_EMPTY + ADD, REMOVE))
    assert {name: data for name, data in files.items() if name.startswith("tool/")} == {
        "tool/empty.py": b"",
        "tool/new.py": b"x\n",
    }


@pytest.mark.parametrize(
    ("files", "change", "complaint"),
    [
        ({"tool/new.py": ""}, ADD, "already has it"),
        ({"tool/other.py": ""}, REMOVE, "no such file"),
        ({"tool/old.py": "gone\nand more\n"}, REMOVE, "holds more"),
    ],
)
def test_an_addition_or_removal_must_fit_too(tmp_path, files, change, complaint):
    with pytest.raises(VerdictError, match=complaint):
        patched(tmp_path, files, change)


@pytest.mark.parametrize("zone", ["UTC0", "PST8"])
def test_what_diff_prints_for_two_folders_applies(tmp_path, program, zone):
    old = {"tool/core.py": LINES, "tool/old.py": "gone\n", "tool/emptied.py": "x\n"}
    new = {"tool/core.py": LINES.replace("line 3\n", ""), "tool/sub/new.py": "new\n", "tool/emptied.py": ""}
    write_tree(tmp_path / "a", old)
    write_tree(tmp_path / "b", new)
    command = [program("diff"), "-ruN", "a", "b"]
    printed = subprocess.run(command, cwd=tmp_path, env={"TZ": zone}, capture_output=True, text=True).stdout
    files = contents(patched(tmp_path, old, patchfile.parse(HEADER + printed, "p").diff))
    assert {name: data.decode() for name, data in files.items() if name.startswith("tool/")} == new


def test_a_file_keeps_its_place_mode_and_line_ends(tmp_path):
    member = "tool-1.0.data/purelib/tool/core.py"
    wheel = patched(tmp_path, {member: b"# \xff\r\na\r\n"}, diff("a\n", "b\n"), executable=[member])
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read(member) == b"# \xff\r\nb\r\n"
        assert archive.getinfo(member).external_attr >> 16 == 0o100755


def test_untouched_members_are_not_compressed_again(tmp_path):
    wheel = patched(tmp_path, {"tool/core.py": "a\n", "tool/big.so": LINES * 500}, diff("a\n", "b\n"))
    with zipfile.ZipFile(tmp_path / wheel.name) as before, zipfile.ZipFile(wheel) as after:
        old, new = before.getinfo("tool/big.so"), after.getinfo("tool/big.so")
        assert (new.compress_type, new.compress_size) == (zipfile.ZIP_DEFLATED, old.compress_size)
        assert after.getinfo("tool/core.py").compress_type == zipfile.ZIP_STORED


def test_a_header_may_run_over_several_lines():
    patch = patchfile.parse("reason: One\n  two.\nVersions: ==1.*\nUpstream: somewhere\n\n" + REMOVE, "p")
    assert (patch.reason, patch.upstream, patch.diff) == ("One two.", "somewhere", REMOVE)
    assert [patch.fits(version) for version in ("1.0rc1", "1.2+cu128", "2.0")] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (REMOVE, "gives no Reason"),
        ("Reason: x\n\n" + REMOVE, "gives no Versions"),
        ("Reason: x\nVersion: ==1\n\n" + REMOVE, r"p:2: .* Did you mean 'versions'"),
        ("Reason: x\nVersions: 1 to 2\n\n" + REMOVE, "not a version range"),
        (HEADER, "no unified diff"),
        (HEADER + REMOVE.replace("@@ -1 ", "@@ -1,5 "), "malformed"),
        (HEADER + diff("a\n", "b\n", "../outside.py"), "not a path inside"),
        (HEADER + diff("a\n", "b\n").replace("b/tool", "/etc/tool"), "not a path inside"),
        (
            HEADER + "diff --git a/tool/a.py b/tool/b.py\nrename from tool/a.py\nrename to tool/b.py\n",
            "rename",
        ),
    ],
)
def test_a_patch_file_that_is_wrong_is_bad_input(text, complaint):
    with pytest.raises(InputError, match=complaint):
        patchfile.parse(text, "p")


def test_every_shipped_patch_is_well_formed():
    paths = sorted(SHIPPED.glob("patches/*/*.patch"))
    assert paths
    for path in paths:
        assert patchfile.edits(patchfile.parse(read_text(path), path.name).diff, path.name)


def test_a_space_at_the_end_of_a_file_header_is_not_part_of_the_path():
    (edit,) = patchfile.edits("--- a/lib/x.py \n+++ b/lib/x.py \n@@ -1 +1 @@\n-a\n+b\n", "fix.patch")
    assert edit.path == "lib/x.py"
