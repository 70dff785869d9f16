import pytest
from support.releases import candidate_of, report_of, shipped_lock

from rlbake.base.errors import InputError
from rlbake.ci import catalogue, catalogue_pages
from rlbake.ci.catalogue import Catalogue
from rlbake.model import digest
from rlbake.model.plan import LAYER_FORMAT
from rlbake.publish.record import SmokeRun
from rlbake.smoke.report import StepResult
from rlbake.workspace import SHIPPED, Workspace

LOCK = shipped_lock("vllm")


@pytest.fixture
def builds(tmp_path):
    return [candidate_of(tmp_path, LOCK, {"file": content}).image for content in (b"old", b"new")]


@pytest.fixture
def entry_for(tmp_path):
    def make(image, *reports, last=None):
        (folder := tmp_path / "lockfiles/vllm").mkdir(parents=True, exist_ok=True)
        (folder / "lock.json").write_text(LOCK.dumps())
        recorded = digest.Expected(
            layer_format=LAYER_FORMAT,
            lock=digest.lock_digest(LOCK),
            digest=image.digest,
            config_digest=image.config_digest,
            size=5_200_000_000,
        )
        (folder / digest.FILENAME).write_text(recorded.dumps())
        return catalogue.from_lock(Workspace(tmp_path), LOCK, reports, last)

    return make


def cells(entry):
    row = catalogue_pages.table(Catalogue(variants=(entry,))).splitlines()[-1]
    return [cell.strip() for cell in row.strip("|").split("|")]


def test_a_cpu_pass_never_reads_as_a_gpu_pass_nor_the_image_as_published(entry_for, builds):
    entry = entry_for(builds[0], report_of(builds[0], LOCK))
    assert cells(entry)[2:] == ["525+", "5.2 GB", "passed", "not run"]
    page = catalogue_pages.page(Catalogue(variants=(entry,)))
    assert "None of these images is published" in page
    assert "passed on a CPU with tiny-qwen3-vl, 2026-03-02: 2 steps passed, 1 not run." in page
    assert "Passed: serve, sync. Not run: nccl." in page
    assert builds[0].digest in page


def training(status):
    steps = {"sync": "passed", "trainer-config": "passed", "trainer": status}
    return tuple(StepResult(name=name, status=status, reason="") for name, status in steps.items())


def test_only_a_run_whose_trainer_passed_reads_as_trained(entry_for, builds):
    trained = report_of(builds[0], LOCK, trainer="verl", steps=training("passed"))
    assert cells(entry_for(builds[0], trained))[4] == "trained"
    untrained = report_of(builds[0], LOCK, trainer="verl", steps=training("not-run"))
    assert cells(entry_for(builds[0], untrained))[4] == "not run"


def test_a_recorded_pass_that_never_ran_its_trainer_reads_as_incomplete(entry_for, builds):
    run = SmokeRun.of(report_of(builds[0], LOCK, steps=training("not-run")))
    entry = entry_for(builds[0], last=entry_for(builds[0]).model_copy(update={"smoke": (run,)}))
    assert cells(entry)[4] == "incomplete"
    assert "the trainer itself was not run" in catalogue_pages.page(Catalogue(variants=(entry,)))


def test_a_newer_failure_shows(entry_for, builds):
    reports = report_of(builds[0], LOCK, "failed", hours=1), report_of(builds[0], LOCK)
    assert cells(entry_for(builds[0], *reports))[4] == "**failed**"


def test_results_survive_on_a_machine_that_has_no_reports(entry_for, builds):
    first = entry_for(builds[0], report_of(builds[0], LOCK, device="cuda"))
    assert entry_for(builds[0], last=first) == first


def test_a_pass_does_not_carry_over_to_a_new_digest(entry_for, builds):
    entry = entry_for(builds[1], last=entry_for(builds[0], report_of(builds[0], LOCK)))
    assert entry.smoke == ()
    assert cells(entry)[4] == "passed on another build"
    assert entry_for(builds[1], last=entry) == entry
    assert entry_for(builds[1], report_of(builds[1], LOCK), last=entry).smoke_on_other_builds == ()


@pytest.mark.parametrize(
    ("transformers", "shown"), [("4.57.1", "passed on another build"), ("5.0", "not run")]
)
def test_another_build_is_mentioned_only_if_it_had_these_versions(entry_for, builds, transformers, shown):
    older = LOCK.model_copy(update={"description": "before"})
    report = report_of(builds[0], older, packages={"transformers": transformers})
    assert cells(entry_for(builds[1], report))[4] == shown


def test_a_failure_of_the_same_lock_with_add_ons_or_from_inside_is_not_hidden(entry_for, builds):
    for image in (builds[1], None):
        entry = entry_for(builds[0], report_of(builds[0], LOCK), report_of(image, LOCK, "failed", hours=1))
        assert cells(entry)[4] == "**failed** on another build"


def test_only_the_text_between_the_markers_is_replaced(entry_for, builds):
    listed = Catalogue(variants=(entry_for(builds[0]),))
    readme = f"before\n{catalogue_pages.START}\nold\n{catalogue_pages.END}\nafter\n"
    assert catalogue_pages.with_table(readme, listed) == readme.replace("old", catalogue_pages.table(listed))
    assert catalogue_pages.with_table("no markers", listed) == "no markers"


def test_a_damaged_catalogue_is_not_written_over(tmp_path):
    (tmp_path / "catalogue.json").write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match="is not a catalogue"):
        Catalogue.read(tmp_path / "catalogue.json")


@pytest.mark.parametrize("name", Workspace(SHIPPED).names())
def test_each_shipped_lock_has_its_digest_recorded_beside_it(name):
    expected = digest.expected(SHIPPED / "lockfiles" / name, shipped_lock(name))
    assert expected and expected.layer_format == LAYER_FORMAT, f"run `rlbake build {name} --record`"
