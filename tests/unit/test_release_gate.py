import json

import pytest
from support.releases import BROKEN_IMPORT, candidate_of, report_of, shipped_lock

from rlbake.base.errors import InputError, VerdictError
from rlbake.publish import gate
from rlbake.publish.pipeline import admit
from rlbake.smoke import report as smoke
from rlbake.smoke.identity import contents_on_disk
from rlbake.smoke.report import StepResult
from rlbake.store import Store

LOCK = shipped_lock("tiny")
FILES = {"opt/venv/a.py": b"one"}


@pytest.fixture
def candidate(tmp_path):
    return candidate_of(tmp_path, LOCK, FILES)


@pytest.fixture
def judge(tmp_path):
    def run(candidate, *stored, given=(), require="cpu", reason=None):
        for number, report in enumerate(stored):
            (folder := tmp_path / f"cache/smoke/tiny/{number}").mkdir(parents=True, exist_ok=True)
            (folder / "report.json").write_text(report.dumps())
        files = {tmp_path / f"{number}.json": report for number, report in enumerate(given)}
        return admit(candidate, Store(tmp_path / "cache"), files, require, reason)

    return run


def test_a_pass_on_this_digest_admits(judge, candidate):
    report = report_of(candidate.image, LOCK)
    admission = judge(candidate, report)
    assert (admission.reports, admission.override) == ([report], None)


def test_a_pass_on_another_image_of_the_same_lock_does_not(judge, candidate, tmp_path):
    other = candidate_of(tmp_path, LOCK, {"opt/venv/a.py": b"two"})
    with pytest.raises(VerdictError, match="never been run on this image") as caught:
        judge(candidate, report_of(other.image, LOCK))
    assert "rlbake smoke tiny" in caught.value.hint


def first_releases_report(candidate, **statuses):
    """It says that it is complete, and has no `trainer` field."""
    steps = {"serve": "passed", "sync": "passed", "trainer-config": "passed", "trainer": "passed"} | statuses
    fields = report_of(candidate.image, LOCK).model_dump(mode="json", exclude={"trainer"})
    fields["packages"] = {"verl": "0.6.1", "vllm": "0.11.0"}
    fields["steps"] = [{"name": name, "status": status, "reason": ""} for name, status in steps.items()]
    return smoke.loads(json.dumps(fields), "report.json")


@pytest.mark.parametrize("step", ["trainer", "sync"])
def test_an_old_report_that_shows_no_training_opens_and_does_not_admit(judge, candidate, capsys, step):
    report = first_releases_report(candidate, **{step: "not-run"})
    assert report.complete
    with pytest.raises(VerdictError, match="never been run"):
        judge(candidate, given=[report])
    assert f"steps that did not pass: {step})" in capsys.readouterr().err


def test_an_old_report_whose_trainer_passed_admits(judge, candidate):
    assert judge(candidate, given=[first_releases_report(candidate)]).override is None


def test_an_old_report_that_shows_no_training_does_not_clear_a_failure(candidate):
    failure = report_of(candidate.image, LOCK, "failed", hours=-1)
    assert gate.deciding([failure, first_releases_report(candidate, trainer="not-run")]) == [failure]


def test_a_partial_run_does_not(judge, candidate):
    with pytest.raises(VerdictError, match="never been run"):
        judge(candidate, report_of(candidate.image, LOCK, complete=False))


@pytest.mark.parametrize(
    ("failure", "admitted"),
    [
        ({"hours": -1}, True),
        ({"hours": 0}, False),
        ({"hours": 1}, False),
        ({"hours": -1, "device": "cuda"}, False),
        ({"hours": -1, "model": "tiny-qwen2.5-vl"}, False),
    ],
)
def test_only_a_later_pass_on_the_same_device_and_model_clears_a_failure(judge, candidate, failure, admitted):
    reports = report_of(candidate.image, LOCK, "failed", **failure), report_of(candidate.image, LOCK)
    if admitted:
        assert judge(candidate, *reports).reports == [reports[1]]
    else:
        with pytest.raises(VerdictError, match="FAILED at sync"):
            judge(candidate, *reports)


def test_a_partial_run_can_fail_an_image_until_its_steps_pass(judge, candidate):
    whole = report_of(candidate.image, LOCK)
    failed = report_of(candidate.image, LOCK, "failed", "cuda", hours=1, complete=False, model="org/big")
    with pytest.raises(VerdictError, match="FAILED at sync") as caught:
        judge(candidate, whole, failed)
    assert "rlbake smoke tiny --device cuda --model org/big" in caught.value.hint
    repaired = report_of(candidate.image, LOCK, "passed", "cuda", hours=2, complete=False, model="org/big")
    assert judge(candidate, whole, failed, repaired).reports == [whole]


def test_a_partial_pass_does_not_clear_a_whole_failure(judge, candidate):
    reports = (
        report_of(candidate.image, LOCK, "failed"),
        report_of(candidate.image, LOCK, hours=1, complete=False),
    )
    with pytest.raises(VerdictError, match="FAILED at sync"):
        judge(candidate, *reports)


def test_a_checkouts_failure_is_not_the_images(judge, candidate):
    failed = report_of(candidate.image, LOCK, "failed", hours=1, complete=False)
    failed = failed.model_copy(
        update={"steps": (*failed.steps, StepResult(name="editable", status="passed", reason=""))}
    )
    assert judge(candidate, report_of(candidate.image, LOCK), failed).override is None


def test_the_failure_of_a_users_script_is_not_the_images(judge, candidate):
    scripts = report_of(candidate.image, LOCK, "failed", hours=1, complete=False, script="run.sh")
    assert judge(candidate, report_of(candidate.image, LOCK), scripts).override is None


def test_a_cpu_pass_does_not_meet_require_cuda(judge, candidate):
    cpu, cuda = (report_of(candidate.image, LOCK, device=device) for device in ("cpu", "cuda"))
    with pytest.raises(VerdictError, match="only on a CPU") as caught:
        judge(candidate, cpu, require="cuda")
    assert "--device cuda" in caught.value.hint
    assert judge(candidate, cpu, given=[cuda], require="cuda").reports == [cpu, cuda]


def test_an_error_of_the_check_refuses_even_after_a_pass(judge, tmp_path):
    candidate = candidate_of(tmp_path, LOCK, FILES, findings=[BROKEN_IMPORT])
    with pytest.raises(VerdictError, match=r"The check fails: verl against vllm, vllm\.lora\.Model"):
        judge(candidate, report_of(candidate.image, LOCK))


@pytest.mark.parametrize(("content", "admitted"), [(b"one", True), (b"edited", False)])
def test_a_report_from_inside_counts_only_if_the_files_were_this_images(
    judge, candidate, tmp_path, content, admitted
):
    for path, data in {"opt/venv/a.py": content, "opt/rlbake/lock.json": LOCK.dumps().encode()}.items():
        (tmp_path / "root" / path).parent.mkdir(parents=True)
        (tmp_path / "root" / path).write_bytes(data)
    report = report_of(None, LOCK, mode="here")
    subject = report.image.model_copy(update={"contents": contents_on_disk(tmp_path / "root")})
    report = report.model_copy(update={"image": subject})
    if admitted:
        assert judge(candidate, given=[report]).reports == [report]
    else:
        with pytest.raises(VerdictError, match=r"0\.json is of another image"):
            judge(candidate, given=[report])


def test_an_override_records_what_it_overrode_and_nothing_if_there_was_nothing(judge, candidate):
    override = judge(candidate, reason="The GPU pool is down").override
    assert override.reason == "The GPU pool is down"
    assert override.objections == ("The whole smoke job has never been run on this image.",)
    assert judge(candidate, report_of(candidate.image, LOCK), reason="Just in case").override is None


def test_a_folder_of_reports_is_searched_and_an_empty_one_refused(tmp_path, candidate):
    (tmp_path / "a/b").mkdir(parents=True)
    with pytest.raises(InputError, match=r"holds no report\.json"):
        gate.load_reports([tmp_path / "a"])
    (tmp_path / "a/b/report.json").write_text((report := report_of(candidate.image, LOCK)).dumps())
    assert list(gate.load_reports([tmp_path / "a"]).values()) == [report]


@pytest.mark.parametrize(("step", "dtype"), [("rounds", "float32"), ("sync", "bfloat16")])
def test_a_plain_pass_does_not_clear_a_failure_that_it_did_not_repeat(judge, candidate, step, dtype):
    def partial(status, hours):
        steps = (StepResult(name=step, status=status, reason=""),)
        return report_of(candidate.image, LOCK, status, hours=hours, complete=False, steps=steps, dtype=dtype)

    runs = (partial("failed", 0), report_of(candidate.image, LOCK, hours=1))
    with pytest.raises(VerdictError) as caught:
        judge(candidate, *runs)
    assert f"--dtype {dtype} --only {step}" in caught.value.hint
    assert judge(candidate, *runs, partial("passed", 2)).reports == [runs[1]]
