"""A Debian system that lies on top of another: when a lock gets one, and the layer of what differs."""

import datetime
import io
import tarfile

import pytest
from support.made_images import make_image
from support.releases import shipped_lock

from rlbake.build.layers import LayerMaker, layer_key
from rlbake.model.lock import DebianFile, Lock, System
from rlbake.model.plan import make_plan
from rlbake.oci.compare import differences, listing
from rlbake.resolve.debian import on_top_of
from rlbake.store import Store

VLLM = shipped_lock("vllm")
DAY = datetime.date(2026, 1, 1)


def tar(members):
    """A value is a file's bytes, a directory's mode, or the target of a hard link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for path, value in members.items():
            info, data = tarfile.TarInfo(path), b""
            if isinstance(value, int):
                info.type, info.mode = tarfile.DIRTYPE, value
            elif isinstance(value, str):
                info.type, info.linkname = tarfile.LNKTYPE, value
            else:
                info.size, data = len(value), value
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def deb(store, name, version, members):
    control = {"control": f"Package: {name}\nVersion: {version}\n".encode()}
    archive = b"!<arch>\n"
    for part, data in {"control.tar": tar(control), "data.tar": tar(members)}.items():
        archive += f"{part:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data
    sha256 = store.add_bytes(archive)
    return DebianFile(name=name, version=version, filename=f"{name}.deb", sha256=sha256, directory="pool")


def layers(store, old, new):
    """The two layers of the stacked system, and the one layer of the same system."""
    below = System(suite="bookworm", date=DAY, packages=old)
    system = System(suite="bookworm", date=DAY, security=True, packages=new, below=below)
    plan = make_plan(VLLM.model_copy(update={"system": system}))
    planned = [*(layer for layer in plan.layers if layer.system), plan.archives[0]]
    return [made.layer for made in LayerMaker(plan.lock, store).make(planned)]


def test_the_two_layers_hold_the_same_files_as_one_and_repeat_none_that_stayed(tmp_path):
    store = Store(tmp_path)
    base = deb(store, "base", "1", {"srv/private": 0o700, "usr/bin/large": b"stays"})
    old = {
        "usr/bin/perl": b"1",
        "usr/bin/perl5": "usr/bin/perl",
        "usr/lib/a.so.1": b"1",
        "usr/lib/gone/x": b"",
    }
    new = {"usr/bin/perl": b"2", "usr/bin/perl5": "usr/bin/perl", "usr/lib/a.so.2": b"2"}
    added = deb(store, "added", "1", {"srv/private/key": b"new"})
    below, changes, whole = layers(
        store, (base, deb(store, "perl", "1", old)), (base, added, deb(store, "perl", "2", new))
    )
    assert differences(make_image(tmp_path, below, changes), make_image(tmp_path, whole)) == []
    assert differences(make_image(tmp_path, below), make_image(tmp_path, whole)) != []
    assert "/usr/bin/large" not in listing(changes)


def test_a_new_hard_link_to_a_file_that_stayed_still_reaches_it(tmp_path):
    store = Store(tmp_path)
    old, new = {"usr/bin/a": b"same"}, {"usr/bin/a": b"same", "usr/bin/b": "usr/bin/a"}
    changes = layers(store, (deb(store, "a", "1", old),), (deb(store, "a", "2", new),))[1]
    link = listing(changes)["/usr/bin/b"]
    assert (link.link, link.mode) == ("/usr/bin/a", "0777")


def with_first(**changes):
    first, *others = VLLM.system.packages
    packages = (first.model_copy(update={"sha256": "0" * 64, **changes}), *others)
    return VLLM.system.model_copy(update={"security": True, "packages": packages})


def test_with_security_fixes_an_image_begins_with_its_parents_layers():
    lock = VLLM.model_copy(update={"system": on_top_of(with_first(archive="debian-security"), VLLM.system)})
    ours, theirs = ([layer_key(each, layer) for layer in make_plan(each).layers] for each in (lock, VLLM))
    shared = [layer.kind for layer in make_plan(VLLM).layers].index("cuda-links")
    assert ours[:shared] == theirs[:shared]
    assert make_plan(lock).layers[shared].kind == "system-changes"
    assert set(VLLM.system.packages) < set(Lock.loads(lock.dumps(), "the lock").files())


def test_a_grandchild_has_the_same_system_below_it_as_its_parent():
    parent = on_top_of(with_first(archive="debian-security"), VLLM.system)
    assert on_top_of(parent.model_copy(update={"requested": ("vim",)}), parent).below == VLLM.system


@pytest.mark.parametrize(
    "system",
    [VLLM.system, with_first(archive="debian"), with_first(name="other")],
    ids=["the same", "a later point release", "a package is left out"],
)
def test_any_other_system_is_one_layer(system):
    assert on_top_of(system, VLLM.system) == system
