import json
from collections import Counter

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from support.releases import NOON, shipped_lock

from rlbake.base.errors import InputError
from rlbake.publish import provenance
from rlbake.publish.record import Release
from rlbake.publish.sbom import bill_of_materials

LOCK = shipped_lock("vllm")
ADDONS = [LOCK.addons[0].prebuilt]
DIGEST = "sha256:" + "ab" * 32


@pytest.fixture(scope="module")
def sbom():
    return bill_of_materials(LOCK, ADDONS, DIGEST)


def test_the_sbom_is_valid_cyclonedx_and_always_the_same(sbom):
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom.decode()) is None
    assert sbom == bill_of_materials(LOCK, ADDONS, DIGEST)
    assert "timestamp" not in json.loads(sbom)["metadata"]


def test_the_sbom_lists_every_locked_file_by_hash(sbom):
    packages = [component for component in json.loads(sbom)["components"] if "purl" in component]
    assert Counter(component["purl"].split("/")[0] for component in packages) == {
        "pkg:deb": len(LOCK.system.packages),
        "pkg:conda": len(LOCK.toolchain),
        "pkg:pypi": len(LOCK.packages) + 1,
    }
    files = (*LOCK.system.packages, *LOCK.toolchain, *LOCK.packages, *ADDONS)
    assert {component["hashes"][0]["content"] for component in packages} == {file.sha256 for file in files}


def test_the_sbom_names_debian_and_its_source_packages_as_scanners_look_them_up(sbom):
    components = {c["bom-ref"]: c for c in json.loads(sbom)["components"]}
    assert components["debian"]["version"] == "12"
    libc = components["deb:libc6"]
    properties = {row["name"].removeprefix("aquasecurity:trivy:"): row["value"] for row in libc["properties"]}
    assert "distro=debian-12" in libc["purl"]
    assert (properties["SrcName"], properties["SrcVersion"]) == ("glibc", "2.36")


def test_the_sbom_carries_each_patch_with_its_reason(sbom):
    patch = LOCK.patches[0]
    pedigree = next(c["pedigree"] for c in json.loads(sbom)["components"] if c["name"] == patch.package)
    assert patch.diff in [each["diff"]["text"]["content"] for each in pedigree["patches"]]
    assert patch.reason in pedigree["notes"]


def test_provenance_names_the_image_and_every_file_that_went_into_it():
    statement = json.loads(provenance.statement(LOCK, [], "example.com/vllm", DIGEST, {"USER": "someone"}))
    assert statement["subject"] == [{"name": "example.com/vllm", "digest": {"sha256": "ab" * 32}}]
    listed = {
        entry["digest"]["sha256"]
        for entry in statement["predicate"]["buildDefinition"]["resolvedDependencies"]
    }
    assert listed > {file.sha256 for file in LOCK.files()}
    assert statement["predicate"]["runDetails"]["builder"]["id"] == "urn:rlbake:builder:local"


def test_provenance_in_github_actions_names_the_workflow_run_and_commit():
    values = {"SERVER_URL": "https://git.example", "REPOSITORY": "a/b", "WORKFLOW_REF": "a/b/release.yml@v1"}
    values |= {"RUN_ID": "7", "RUN_ATTEMPT": "2", "REF": "refs/tags/v1", "SHA": "c0ffee"}
    environment = {f"GITHUB_{name}": value for name, value in values.items()}
    predicate = json.loads(provenance.statement(LOCK, [], "example.com/vllm", DIGEST, environment))[
        "predicate"
    ]
    assert predicate["runDetails"]["builder"]["id"] == "https://git.example/a/b/release.yml@v1"
    assert predicate["runDetails"]["metadata"]["invocationId"].endswith("/a/b/actions/runs/7/attempts/2")
    assert predicate["buildDefinition"]["resolvedDependencies"][0]["digest"] == {"gitCommit": "c0ffee"}


RECORD = {"format": 1, "digest": DIGEST, "config_digest": DIGEST, "published": NOON.isoformat()}
RECORD |= {"require": "cpu", "check": "passed", "smoke": [], "evidence": {"check.json": DIGEST}}


def test_a_record_may_gain_fields():
    assert Release.loads(json.dumps(RECORD | {"new": 1}).encode(), "image").check == "passed"


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"format": 2}, "reads up to 1"),
        ({"evidence": {"../check.json": DIGEST}}, "is not readable"),
        ({"evidence": {"check.json": "../tags/list"}}, "is not readable"),
    ],
)
def test_a_newer_or_malformed_record_is_refused(change, says):
    with pytest.raises(InputError, match=says):
        Release.loads(json.dumps(RECORD | change).encode(), "image")
