"""The CycloneDX bill of materials of an image. The lock is complete, so nothing is scanned or guessed."""

import re
import uuid
from collections.abc import Iterator, Sequence

from cyclonedx.model import AttachedText, HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType, Diff, Patch, PatchClassification, Pedigree
from cyclonedx.output.json import JsonV1Dot6
from debian.debian_support import Version
from packageurl import PackageURL

from rlbake.model.lock import CondaFile, DebianFile, File, Lock, Package, System

# Scanners file Debian's advisories under the release's number.
_DEBIAN_RELEASES = {"bookworm": "12"}


def _source_package(file: DebianFile) -> str:
    """Debian files its advisories under the source package, which names the directory in the pool."""
    return file.directory.rpartition("/")[2]


def _properties(file: File) -> list[Property]:
    if isinstance(file, CondaFile):
        return [Property(name="rlbake:prefix", value=f"/opt/{file.prefix}")]
    if not isinstance(file, DebianFile):
        return []
    # Trivy reads the source package from these alone. A rebuild adds +bN to the source's version.
    version = Version(re.sub(r"\+b\d+$", "", file.version))
    source = {
        "SrcName": _source_package(file),
        "SrcEpoch": version.epoch,
        "SrcVersion": version.upstream_version,
        "SrcRelease": version.debian_revision,
    }
    return [Property(name=f"aquasecurity:trivy:{key}", value=value) for key, value in source.items() if value]


def _python_purl(package: Package) -> PackageURL:
    if package.git:
        origin = {"vcs_url": f"git+{package.git}@{package.commit}"}
    elif package.url:
        origin = {"download_url": package.url}
    else:
        origin = {"file_name": package.filename}
    return PackageURL("pypi", None, package.name, package.version, origin)


def _conda_purl(file: CondaFile) -> PackageURL:
    build = file.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
    qualifiers = {"build": build, "channel": "conda-forge", "subdir": file.subdir}
    return PackageURL("conda", None, file.name, file.version, qualifiers)


def _debian_purl(file: DebianFile, system: System) -> PackageURL:
    qualifiers = {
        "arch": file.filename.removesuffix(".deb").rpartition("_")[2],
        "distro": f"debian-{_DEBIAN_RELEASES.get(system.suite, system.suite)}",
    }
    if (source := _source_package(file)) != file.name:
        qualifiers["upstream"] = source
    return PackageURL("deb", "debian", file.name, file.version, qualifiers)


def package_urls(lock: Lock, addons: Sequence[Package]) -> Iterator[tuple[File, PackageURL]]:
    """Every locked file that is installed in the image. `addons` are the files that its add-ons came from."""
    if system := lock.system:
        yield from ((file, _debian_purl(file, system)) for file in system.packages)
    yield from ((file, _conda_purl(file)) for file in lock.toolchain)
    yield from ((package, _python_purl(package)) for package in (*lock.packages, *addons))


def _sha256(value: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=value.removeprefix("sha256:"))]


def _pedigree(lock: Lock, name: str) -> Pedigree | None:
    patches = [patch for patch in lock.patches if patch.package == name]
    if not patches:
        return None
    diffs = (Diff(text=AttachedText(content=patch.diff, content_type="text/x-diff")) for patch in patches)
    return Pedigree(
        patches=[Patch(type=PatchClassification.UNOFFICIAL, diff=diff) for diff in diffs],
        notes="\n".join(f"{patch.name}: {patch.reason}" for patch in patches),
    )


def _components(lock: Lock, addons: Sequence[Package]) -> Iterator[Component]:
    if lock.system:
        release = _DEBIAN_RELEASES.get(lock.system.suite, lock.system.suite)
        yield Component(name="debian", version=release, type=ComponentType.OPERATING_SYSTEM, bom_ref="debian")
    if base := lock.base_image:
        yield Component(
            name=base.reference, type=ComponentType.CONTAINER, hashes=_sha256(base.digest), bom_ref="base"
        )
    for file, purl in package_urls(lock, addons):
        # One conda package can be installed under both prefixes.
        prefix = f"/opt/{file.prefix}" if isinstance(file, CondaFile) else ""
        yield Component(
            name=file.name,
            version=file.version,
            purl=purl,
            bom_ref=f"{purl.type}:{file.name}{prefix}",
            hashes=_sha256(file.sha256),
            pedigree=_pedigree(lock, file.name) if isinstance(file, Package) else None,
            properties=_properties(file),
        )


def bill_of_materials(lock: Lock, addons: Sequence[Package], digest: str) -> bytes:
    """CycloneDX 1.6 JSON for the image with this manifest digest. One image always gives the same bytes."""
    image = Component(
        name=lock.variant,
        version=digest,
        description=lock.description or None,
        type=ComponentType.CONTAINER,
        purl=PackageURL("oci", None, lock.variant, digest),
        hashes=_sha256(digest),
        bom_ref="image",
    )
    bom = Bom(serial_number=uuid.uuid5(uuid.NAMESPACE_URL, digest), components=_components(lock, addons))
    bom.metadata.component = image
    bom.metadata.timestamp = None  # type: ignore[assignment]
    bom.metadata.tools.components.add(
        Component(name="rlbake", type=ComponentType.APPLICATION, bom_ref="tool")
    )
    if lock.steps:
        caveat = "What the variant's own Dockerfile steps install is not listed."
        bom.metadata.properties.add(Property(name="rlbake:incomplete", value=caveat))
    bom.register_dependency(image, bom.components)
    return JsonV1Dot6(bom).output_as_string().encode()
