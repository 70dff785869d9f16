"""Ties a report to an image.

An image cannot hold its own digest, so a job started inside one, or from a SIF or squashfs file, cannot name
it. It records a sum over the files that it is about to test, and the same sum can be taken from the layers.
The lock alone would not do: one lock gives several images, and a container's files can be edited.
"""

from rlbake.oci import compare
from rlbake.oci.image import Image
from rlbake.smoke.job.contents import SCHEME, contents_on_disk, counts, total
from rlbake.smoke.report import Report
from rlbake.store import Store, key_of

__all__ = ["contents_of", "contents_on_disk", "describes"]


def contents_of(image: Image, store: Store) -> str:
    """Reads every layer once; the answer is then kept under the image's digest."""
    key = key_of(SCHEME, image.config_digest)
    if known := store.record("image-contents", key):
        return str(known["contents"])
    tree = compare.file_system(image)
    contents = total(
        {
            path: entry.contents.rpartition(" ")[2] if entry.kind == "file" else f"-> {entry.link}"
            for path, entry in tree.items()
            if counts(path) and entry.kind in ("file", "symbolic link")
        }
    )
    store.remember("image-contents", key, {"contents": contents})
    return contents


def describes(report: Report, image: Image, store: Store) -> bool:
    """Whether the report is of this very image."""
    if report.image.digest:
        return report.image.digest == image.config_digest
    return report.image.contents is not None and report.image.contents == contents_of(image, store)
