import gzip
import hashlib
import io
import tarfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.layers import contents, members

from rlbake.build.tar_gzip import MTIME, LayerWriter, header
from rlbake.packages.archives import Entry

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
word = st.text(st.characters(codec="utf-8", exclude_characters="/\0"), min_size=1, max_size=70).filter(
    lambda text: text not in (".", "..")
)
paths = st.lists(word, min_size=1, max_size=4).map("/".join)


def noise(size, seed=b""):
    return hashlib.shake_128(seed).digest(size)


def written(fill):
    writer = LayerWriter(blob := io.BytesIO())
    fill(writer)
    return writer.finish(), blob.getvalue()


@seeded
@given(path=paths, data=st.binary(max_size=1500), mode=st.sampled_from([0o644, 0o755]), target=paths)
def test_tarfile_reads_back_any_name_and_link(path, data, mode, target):
    def fill(writer):
        writer.add(Entry(f"f/{path}", mode=mode, data=data))
        writer.add(Entry.symlink(f"l/{path}", target))

    result, blob = written(fill)
    found = members(blob)
    file, link = found[f"f/{path}"], found[f"l/{path}"][0]
    assert (file[1], file[0].mode, file[0].uid, file[0].mtime) == (data, mode, 0, MTIME)
    assert (link.issym(), link.linkname) == (True, target)
    assert all(found[name.rpartition("/")[0]][0].isdir() for name in found if "/" in name)
    tar = gzip.decompress(blob)
    assert (result.sha256, result.size) == (hashlib.sha256(blob).hexdigest(), len(blob))
    assert (result.tar_sha256, result.tar_size) == (hashlib.sha256(tar).hexdigest(), len(tar))


@pytest.mark.parametrize("length", [*range(85, 105), *range(985, 1000)])
def test_a_pax_record_states_its_own_length_around_each_power_of_ten(length):
    name = "é" + "x" * length
    assert contents(written(lambda writer: writer.add(Entry(name, data=b"1")))[1]) == {name: b"1"}


def test_a_file_past_the_ustar_limit_keeps_its_size():
    with tarfile.open(fileobj=io.BytesIO(header("big", "file", 0o644, 2**34)), mode="r|") as tar:
        assert tar.next().size == 2**34


def test_how_the_data_is_cut_into_chunks_changes_nothing():
    data = noise(3_000_000)

    def digest(step):
        chunks = [data[start : start + step] for start in range(0, len(data), step)]
        return written(lambda writer: writer.add_stream("f", 0o644, len(data), chunks))[0].sha256

    assert digest(1000) == digest(1 << 20) == digest(len(data))


def zipped(data, level=6):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive:
        archive.writestr("f", data)
    return bytearray(buffer.getvalue())


def spliced(raw):
    archive = zipfile.ZipFile(io.BytesIO(raw))
    return written(lambda writer: writer.add_member("f", 0o644, archive, archive.getinfo("f")))


def test_a_zip_member_is_copied_without_being_compressed_again():
    data = b"".join(b"line %d\n" % number for number in range(200_000))
    raw = zipped(data, level=9)
    packed = raw[31 : 31 + zipfile.ZipFile(io.BytesIO(raw)).getinfo("f").compress_size]
    _, blob = spliced(raw)
    assert packed in blob
    assert contents(blob) == {"f": data}


@pytest.mark.parametrize("offset", [40, 5000, 90_000])
def test_a_damaged_zip_member_is_refused(offset):
    raw = zipped(noise(50_000).hex().encode() * 2)
    raw[offset] ^= 0x55
    with pytest.raises(zipfile.BadZipFile):
        spliced(raw)


def test_a_member_that_inflates_a_thousandfold_takes_little_memory():
    raw = zipped(bytes(100_000_000))
    tracemalloc.start()
    result, _ = spliced(raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.tar_size > 100_000_000
    assert peak < 10_000_000


def test_golden_digests():
    """If these change, so does every image's digest: raise LAYER_FORMAT and record the digests again."""
    # A deflate stream of one stored block, so that the input does not depend on this host's zlib.
    archive = zipfile.ZipFile(io.BytesIO(zipped(noise(5000), level=0)))

    def fill(writer):
        writer.add(Entry.directory("tmp", 0o1777))
        writer.add(Entry.text("etc/motd", "".join(f"line {number}\n" for number in range(300_000))))
        writer.add(Entry("usr/bin/tool", mode=0o755, data=noise(70_000).hex().encode()))
        writer.add(Entry("usr/bin/same", "hardlink", 0o755, target="usr/bin/tool"))
        writer.add(Entry.symlink("données/" + "long" * 40, "../" + "far" * 40))
        writer.add(Entry("empty"))
        writer.add_member("opt/member", 0o644, archive, archive.getinfo("f"))

    result, _ = written(fill)
    assert result.tar_sha256 == "e816b62a6c712d8b559cce32750abb204a3ac809a48d66d4d39e24f01e7544ea"
    assert result.sha256 == "bf35e5c1eb20805d4d3270534bd3b08b9068c41fa8e55d2c22b2ff854ea5f57a"
