"""SLSA provenance (v1, in an in-toto statement): what an image was made from, and by whom."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from rlbake.model.digest import lock_digest
from rlbake.model.lock import IN_IMAGE, Lock, Package, with_build_requirements
from rlbake.oci.image import canonical
from rlbake.publish.sbom import package_urls

BUILD_TYPE = "urn:rlbake:build-type:lock:v1"


def _run_details(environment: Mapping[str, str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Who built it, and the commit that it was built at. Nothing about a private machine is recorded."""
    builder: dict[str, Any] = {"id": "urn:rlbake:builder:local", "version": {"rlbake": version("rlbake")}}
    names = ("SERVER_URL", "REPOSITORY", "WORKFLOW_REF", "RUN_ID", "RUN_ATTEMPT", "REF", "SHA")
    server, repository, workflow, run, attempt, ref, commit = values = [
        environment.get(f"GITHUB_{name}", "") for name in names
    ]
    if not all(values):
        return {"builder": builder}, []
    details = {
        "builder": builder | {"id": f"{server}/{workflow}"},
        "metadata": {"invocationId": f"{server}/{repository}/actions/runs/{run}/attempts/{attempt}"},
    }
    return details, [{"uri": f"git+{server}/{repository}@{ref}", "digest": {"gitCommit": commit}}]


def statement(
    lock: Lock, addons: Sequence[Package], name: str, digest: str, environment: Mapping[str, str]
) -> bytes:
    details, dependencies = _run_details(environment)
    lock_sha256 = lock_digest(lock).removeprefix("sha256:")
    dependencies.append({"name": IN_IMAGE, "digest": {"sha256": lock_sha256}})
    if base := lock.base_image:
        dependencies.append({"name": base.reference, "digest": {"sha256": base.digest.partition(":")[2]}})
    installed = {file.sha256: {"uri": purl.to_string()} for file, purl in package_urls(lock, addons)}
    for tool in with_build_requirements((*lock.packages, *addons)):
        installed.setdefault(tool.sha256, {"name": tool.filename})
    dependencies += [entry | {"digest": {"sha256": sha256}} for sha256, entry in installed.items()]
    return canonical(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": name, "digest": {"sha256": digest.partition(":")[2]}}],
            "predicateType": "https://slsa.dev/provenance/v1",
            "predicate": {
                "buildDefinition": {
                    "buildType": BUILD_TYPE,
                    "externalParameters": {
                        "variant": lock.variant,
                        "lock": f"sha256:{lock_sha256}",
                        "addons": [addon.name for addon in addons],
                    },
                    "resolvedDependencies": dependencies,
                },
                "runDetails": details,
            },
        }
    )
