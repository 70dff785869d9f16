"""Publishing small images to a real registry: what is sent, what is attached, and what a failure leaves."""

import json
import random
import subprocess

import pytest
from support.registry import PASSWORD, running_registry
from support.registry_front import Reply, Request, in_front_of
from support.releases import candidate_of, report_of, shipped_lock

from rlbake.base.errors import InputError, MachineError, VerdictError
from rlbake.net import retry
from rlbake.oci.image import Image
from rlbake.oci.model import OCI_INDEX
from rlbake.oci.registry import Repository
from rlbake.publish import evidence, pull
from rlbake.publish.locate import locate, repository_of
from rlbake.publish.pipeline import Admission, publish
from rlbake.publish.record import Override
from rlbake.publish.signing import Cosign
from rlbake.store import Store
from rlbake.workspace import Workspace

pytestmark = pytest.mark.slow


def trimmed(name):
    lock = shipped_lock(name)
    packages = tuple(package for package in lock.packages if package.name in lock.main_versions())
    return lock.model_copy(update={"packages": packages, "system": None, "toolchain": ()})


VLLM, SGLANG = trimmed("vllm"), trimmed("sglang")
MOVING = "cu128-torch2.8-vllm0.11-fa2"
SHARED = {"torch": random.Random(0).randbytes(200_000)}


@pytest.fixture(scope="module")
def registry(program, tmp_path_factory):
    with running_registry(program("docker-registry"), tmp_path_factory.mktemp("registry")) as running:
        yield running


class Team:
    """One test's own corner of the registry."""

    def __init__(self, host, folder):
        self.address, self.folder = f"{host}/team{random.getrandbits(32)}", folder

    def publish(self, candidate, override=None, cosign=None, device="cpu", status="passed"):
        admission = Admission([report_of(candidate.image, candidate.lock, status, device)], "cpu", override)
        with Repository.open(repository_of(self.address, candidate.lock.variant)) as repository:
            names = {"vllm", "sglang", "tiny"} - {candidate.lock.variant}
            siblings = [repository.sibling(repository_of(self.address, name).repository) for name in names]
            return [each.action for each in publish(repository, candidate, admission, siblings, cosign)[1]]

    def locate(self, text="vllm", without=()):
        return locate(Workspace(self.folder), self.address, text, without)

    def summary(self, text="vllm", cosign=None):
        with self.locate(text) as published:
            return pull.summarise(published, cosign)

    def tags(self):
        with Repository.open(repository_of(self.address, "vllm")) as repository:
            return {
                tag: repository.manifest(tag)[0].digest for tag in repository.tags() if "sha256" not in tag
            }


@pytest.fixture
def team(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", registry.env["DOCKER_CONFIG"])
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0)
    return Team(registry.host, tmp_path)


@pytest.fixture
def old(tmp_path):
    return candidate_of(tmp_path, VLLM, SHARED, {"engine": b"old"})


@pytest.fixture
def new(tmp_path):
    return candidate_of(tmp_path, VLLM, SHARED, {"engine": b"new"})


def fixed(candidate):
    return f"{MOVING}-{candidate.image.config_digest[7:19]}"


def test_only_layers_that_the_registry_lacks_are_uploaded(team, old, new, tmp_path):
    assert team.publish(old) == ["uploaded"] * 3
    assert team.publish(old) == ["present"] * 3
    assert team.publish(new) == ["present", "uploaded", "present"]
    sglang = candidate_of(tmp_path, SGLANG, SHARED, {"engine": b"other"})
    assert team.publish(sglang) == ["mounted", "uploaded", "uploaded"]


def test_the_moving_tag_moves_and_a_fixed_tag_stays(team, old, new):
    team.publish(old)
    team.publish(new)
    assert team.tags() == {
        MOVING: new.image.digest,
        fixed(old): old.image.digest,
        fixed(new): new.image.digest,
    }
    assert team.summary("cu128+torch2.8+vllm0.11").published.remote.digest == new.image.digest
    for selector in (f":{fixed(old)}", f"@{old.image.digest}"):
        assert team.summary(f"vllm{selector}").published.remote.digest == old.image.digest


def test_a_fixed_tag_that_names_other_bytes_is_not_taken_over(team, registry, old):
    foreign = Image(old.image.manifest + b"\n", old.image.config, old.image.layers)
    registry.push(foreign, f"{team.address.partition('/')[2]}/vllm:{fixed(old)}")
    with pytest.raises(VerdictError, match="that tag never moves"):
        team.publish(old)
    assert team.tags() == {fixed(old): foreign.digest}
    assert "NOT KNOWN: it has no release record" in str(team.summary(f"vllm:{fixed(old)}"))


def test_evidence_is_attached_once_and_read_back_verified(team, old):
    team.publish(old)
    team.publish(old)
    with team.locate() as published:
        kinds = [entry.artifact_type for entry in published.repository.referrers(old.image.digest)]
        files = evidence.read_evidence(published.repository, pull.summarise(published, None).release)
    assert kinds == [evidence.SBOM, evidence.PROVENANCE, evidence.CHECK, evidence.SMOKE, evidence.RELEASE]
    assert json.loads(files["smoke-1-cpu.json"])["image"]["digest"] == old.image.config_digest
    assert "flash-attn" in [
        component["name"] for component in json.loads(files["sbom.cdx.json"])["components"]
    ]


def test_an_unreadable_record_is_reported_and_blocks_nothing(team, old, capsys):
    team.publish(old)
    with team.locate() as published:
        damaged = evidence.Attachment("release.json", evidence.RELEASE, b"{")
        evidence.attach(published.repository, published.remote.descriptor, damaged)
    team.publish(old, device="cuda")
    assert team.summary().release.smoke[-1].device == "cuda"
    assert "is not readable" in capsys.readouterr().err


def test_a_pull_shows_the_driver_the_device_and_any_override(team, old):
    team.publish(old, Override(reason="The GPU pool is down", objections=("No GPU pass.",)))
    text = str(team.summary())
    for part in (
        "vLLM 0.11.0",
        "525 or later",
        "passed on a CPU",
        "never run on one",
        "The GPU pool is down",
    ):
        assert part in text
    team.publish(old, device="cuda")
    text = str(team.summary())
    assert "passed on 1 x NVIDIA H100 (driver 570.86)" in text
    assert "OVERRIDDEN" not in text and "never run" not in text


def test_publishing_again_with_fewer_reports_hides_no_failure(team, old):
    team.publish(
        old, Override(reason="A known fault", objections=("It failed.",)), device="cuda", status="failed"
    )
    team.publish(old)
    text = str(team.summary())
    assert (
        "FAILED at sync on 1 x NVIDIA H100" in text and "A known fault" in text and "passed on a CPU" in text
    )


def test_a_published_lock_that_is_not_the_workspaces_own_is_pointed_out(team, old, capsys):
    team.publish(old)
    team.summary()
    assert "another lock" not in capsys.readouterr().err
    (team.folder / "variants").mkdir()
    (team.folder / "variants/vllm.toml").write_text('extends = "vllm"')
    team.summary()
    assert f"`rlbake diff vllm:{MOVING} vllm` compares them" in capsys.readouterr().err


def test_a_pull_takes_the_image_without_an_add_on_if_that_is_all_there_is(team, tmp_path, capsys):
    team.publish(candidate_of(tmp_path, VLLM, without=["flash-attn"]))
    assert team.summary().published.stack.without == ("flash-attn",)
    assert "It lacks flash-attn" in capsys.readouterr().err


def test_a_variant_that_is_unknown_here_can_be_pulled_with_its_lock(team, tmp_path):
    lock = VLLM.model_copy(update={"variant": "theirs"})
    with pytest.raises(InputError, match="holds no image that rlbake published"):
        team.summary("theirs")
    team.publish(candidate_of(tmp_path, lock))
    with team.locate("theirs") as published:
        assert published.lock(Store(tmp_path / "cache")) == lock
    team.publish(candidate_of(tmp_path, lock, without=["flash-attn"]))
    with pytest.raises(InputError, match="holds several stacks"):
        team.summary("theirs")


@pytest.mark.parametrize(
    "address", ["team", "team/images", "example.com/team:v1", "", "me:secret@example.com"]
)
def test_what_is_not_a_registry_is_refused(address):
    with pytest.raises(InputError) as caught:
        repository_of(address, "vllm")
    assert "secret" not in caught.value.message


def test_a_failed_publish_never_moves_the_tag(team, registry, old, new, tmp_path, monkeypatch):
    team.publish(old)
    writes = [
        f"digest={new.image.layers[1].digest}",
        f"/manifests/{new.image.digest}",
        f"/manifests/{new.image.digest.replace(':', '-')}",
        f"/manifests/{fixed(new)}",
        f"/manifests/{MOVING}",
    ]
    with in_front_of(registry) as front:
        monkeypatch.setenv("DOCKER_CONFIG", registry.login(tmp_path / "docker", front.host)["DOCKER_CONFIG"])
        team.address = team.address.replace(registry.host, front.host)
        front.intercept = lambda r: (
            Reply(503) if r.method == "PUT" and r.path.endswith(tuple(writes[:1])) else None
        )
        while writes:
            with pytest.raises(MachineError, match="503 Service Unavailable"):
                team.publish(new)
            assert team.tags()[MOVING] == old.image.digest
            assert (fixed(new) in team.tags()) == (len(writes) == 1)
            del writes[0]
        team.publish(new)
        assert team.tags()[MOVING] == new.image.digest


@pytest.fixture
def keys(program, tmp_path, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    for name in ("ours", "theirs"):
        command = [program("cosign"), "generate-key-pair", "--output-key-prefix", tmp_path / name]
        subprocess.run(command, check=True, capture_output=True)
    return lambda name: Cosign.find(str(tmp_path / name))


def test_a_signature_is_verified_on_the_image_and_on_its_record(team, old, keys):
    team.publish(old)
    with pytest.raises(VerdictError, match="has no valid signature"):
        team.summary(cosign=keys("ours.pub"))
    team.publish(old, cosign=keys("ours.key"))
    assert team.summary(cosign=keys("ours.pub")).to_json()["signature_verified"]
    with pytest.raises(VerdictError, match="has no valid signature"):
        team.summary(cosign=keys("theirs.pub"))
    team.publish(old, device="cuda")
    # The unsigned record is neither believed nor in the way.
    assert [run.device for run in team.summary(cosign=keys("ours.pub")).release.smoke] == ["cpu"]


def test_no_tag_is_written_if_signing_fails(team, old, keys, monkeypatch, capfd):
    monkeypatch.setenv("COSIGN_PASSWORD", "wrong")
    with pytest.raises(MachineError, match="cosign could not sign"):
        team.publish(old, cosign=keys("ours.key"))
    assert team.tags() == {}
    assert PASSWORD not in "".join(capfd.readouterr())


def test_a_key_given_in_place_of_its_path_is_not_echoed():
    with pytest.raises(InputError) as caught:
        Cosign.find("-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----\nabc123\n")
    assert "abc123" not in caught.value.message


def as_ghcr(front, request):
    if "/referrers/" in request.path:
        return Reply(303, {"Location": f"http://localhost:{front.host.partition(':')[2]}/rate-limited"})
    return Reply(429) if request.path == "/rate-limited" else None


def as_aliyun(front, request):
    kind = "application/vnd.oci.empty.v1+json"
    if request.method == "PUT" and "/manifests/" in request.path and kind.encode() in request.body:
        errors = [{"code": "DENIED", "message": f"unknown manifest class for {kind}"}]
        return Reply(403, body=json.dumps({"errors": errors}).encode())
    return None


def listing_with(change):
    """The referrers API, answered from the fallback tag with `change` applied to its entries."""

    def intercept(front, request):
        if "/referrers/" not in request.path:
            return None
        path = request.path.replace("/referrers/sha256:", "/manifests/sha256-")
        index = front.forward(Request("GET", path, request.headers | {"Accept": OCI_INDEX}, b""))
        if index.status != 200:
            return index
        listed = {"manifests": change(json.loads(index.body)["manifests"])}
        return Reply(200, {"Content-Type": OCI_INDEX}, json.dumps(listed).encode())

    return intercept


def as_gitlab(front, request):
    if request.method != "GET" or "/manifests/sha256-" not in request.path:
        return None
    if (reply := front.forward(request)).status != 404:
        return reply
    return front.forward(Request("GET", request.path.replace("sha256-", "sha256:"), request.headers, b""))


as_old_harbor = listing_with(
    lambda entries: [entry | {"artifactType": "application/vnd.oci.empty.v1+json"} for entry in entries]
)


@pytest.fixture
def front(team, registry, tmp_path, monkeypatch):
    with in_front_of(registry) as running:
        login = registry.login(tmp_path / "docker", running.host)
        monkeypatch.setenv("DOCKER_CONFIG", login["DOCKER_CONFIG"])
        team.address = team.address.replace(registry.host, running.host)
        yield running


@pytest.mark.parametrize(
    "quirk", [as_ghcr, as_aliyun, as_old_harbor, as_gitlab], ids=["ghcr", "aliyun", "harbor", "gitlab"]
)
def test_the_release_record_survives_a_registrys_quirk(team, front, old, quirk):
    front.intercept = lambda request: quirk(front, request)
    team.publish(old)
    assert team.summary().release.digest == old.image.digest


def test_no_tag_is_written_if_the_registry_loses_the_release_record(team, front, old):
    front.intercept = lambda request: listing_with(lambda entries: [])(front, request)
    with pytest.raises(MachineError, match="does not list it"):
        team.publish(old)
    assert team.tags() == {}
