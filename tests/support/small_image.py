"""A workspace whose one variant, `small`, is `tiny` without its compilers, git, apt, pip and uv."""

from pathlib import Path

from support.packages import write_tree

from rlbake.workspace import SHIPPED, Workspace
from rlbake.workspace.inputs import copied

# A shell and its usual tools. perl-base is here for its hard links.
DEBIAN = """
base-files base-passwd bash coreutils dash debianutils grep libacl1 libattr1 libc-bin libc6 libcrypt1
libgcc-s1 libgmp10 libnss-unknown libpcre2-8-0 libselinux1 libtinfo6 perl-base sed
""".split()  # noqa: SIM905
VARIANT = 'python = "3.12"\nas-of = 2026-01-01\nrequirements = ["jinja2"]\n'


def write_small(folder: Path) -> Path:
    """The lock is cut from that of `tiny`. apt would add all that Debian calls essential."""
    workspace = Workspace(write_tree(folder, {"variants/small.toml": VARIANT}))
    tiny, variant = Workspace(SHIPPED).lock("tiny"), workspace.variant("small")
    debs = tuple(file for file in tiny.system.packages if file.name in DEBIAN)
    changes = copied(variant) | {
        "inputs": workspace.inputs(variant),
        "packages": (tiny.package("jinja2"), tiny.package("markupsafe")),
        "system": tiny.system.model_copy(update={"requested": (), "packages": debs}),
    }
    return write_tree(folder, {"lockfiles/small/lock.json": tiny.model_copy(update=changes).dumps()})
