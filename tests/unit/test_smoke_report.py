import datetime
import json
import os
from xml.etree import ElementTree

import pytest
from support.made_images import make_image
from support.smoke_reports import made_report, step

from rlbake.base.errors import InputError
from rlbake.smoke import identity, output, report
from rlbake.smoke.job.steps import STEPS
from rlbake.smoke.job.supervisor import MARK
from rlbake.smoke.options import Options
from rlbake.smoke.report import Subject
from rlbake.smoke.runner import Events, is_complete
from rlbake.store import Store


def test_a_report_with_a_nan_metric_is_strict_json_and_reads_back():
    written = made_report(step(status="failed", metrics={"gap": float("nan"), "control": 2.5}))
    text = written.dumps()
    assert json.loads(text, parse_constant=pytest.fail)["steps"][0]["metrics"] == {
        "gap": None,
        "control": 2.5,
    }
    assert report.loads(text, "report") == written


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda data: data | {"format": 2}, "reads up to 1"),
        (lambda data: data | {"device": "tpu"}, "'device'"),
        (lambda data: data | {"steps": []}, "do not bear that out"),
        (
            lambda data: data | {"steps": [*data["steps"], step(status="failed").model_dump()]},
            "bear that out",
        ),
        (lambda data: [data], "not a smoke report"),
    ],
)
def test_an_unsound_report_is_refused(edit, complaint):
    with pytest.raises(InputError, match=complaint):
        report.loads(json.dumps(edit(json.loads(made_report().dumps()))), "report")


def test_stored_reports_come_newest_first_and_a_damaged_one_is_passed_over(tmp_path):
    store = Store(tmp_path)
    days = [datetime.datetime(2026, 1, day, tzinfo=datetime.UTC) for day in (2, 3, 1)]
    for day in days:
        text = made_report(started=day).dumps()
        (report.new_folder(store, "vllm", day) / report.FILE).write_text(text[:99] if day.day == 1 else text)
    assert [found.started.day for found in report.stored(store)] == [3, 2]


def test_a_cpu_pass_says_in_every_form_that_it_is_one(tmp_path):
    passed = made_report()
    assert "PASSED on the CPU" in output.text(passed, tmp_path)
    assert "Nothing ran on a GPU" in output.text(passed, tmp_path)
    assert ElementTree.fromstring(output.junit(passed)).find(".//testcase").get("classname").endswith(".cpu")
    on_gpu = output.verdict(made_report(device="cuda", gpus=("NVIDIA H100", "NVIDIA H100")))
    assert "2 x NVIDIA H100" in on_gpu
    assert "CPU" not in on_gpu


def test_junit_gives_each_outcome_and_survives_control_characters():
    steps = (step("a"), step("b", "failed", "\x1b[31m<boom>\x00"), step("c", "not-run", "needs a GPU"))
    suite = ElementTree.fromstring(output.junit(made_report(*steps)))[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("3", "1", "1")
    assert "<boom>" in suite.find("testcase[@name='b']/failure").get("message")
    assert suite.find("testcase[@name='c']/skipped").get("message") == "needs a GPU"
    assert suite.find("properties/property[@name='digest']").get("value") == "sha256:" + "a" * 64


def test_a_job_that_dies_fails_the_step_that_it_was_in_and_accounts_for_the_rest():
    events = Events()
    events.take(MARK + json.dumps({"event": "step", "name": STEPS[0].name, "status": "passed", "reason": ""}))
    events.take(MARK + json.dumps({"event": "start", "name": STEPS[1].name}))
    events.close("ran out of memory")
    assert [events.results[each.name].status for each in STEPS[:3]] == ["passed", "failed", "not-run"]
    assert events.results[STEPS[1].name].reason == "the job ran out of memory"
    assert len(events.results) == len(STEPS)


@pytest.mark.parametrize(
    ("options", "packages", "not_run", "complete"),
    [
        (Options("cpu"), {"vllm": "0.11.0"}, "probe-driver", True),
        (Options("cpu"), {}, "serve", True),
        (Options("cpu"), {"vllm": "0.11.0"}, "serve-video", True),
        (Options("cpu", dtype="bfloat16"), {}, None, False),
        (Options("cpu"), {"vllm": "0.15.0"}, "serve", False),
        (Options("cuda"), {}, "probe-driver", False),
        (Options("cpu", only=("sync",)), {}, None, False),
    ],
)
def test_a_run_that_leaves_out_what_matters_is_not_complete(options, packages, not_run, complete):
    results = {each.name: step(each.name, "not-run" if each.name == not_run else "passed") for each in STEPS}
    assert is_complete(options, Events(packages=packages, results=results)) is complete


def test_serving_a_model_of_no_declared_family_is_not_complete():
    events = Events(packages={"vllm": "0.11.0"}, results={each.name: step(each.name) for each in STEPS})
    assert is_complete(Options("cpu"), events, of_declared_family=True)
    assert not is_complete(Options("cpu"), events, of_declared_family=False)


FILES = {"opt/rlbake/lock.json": b"{}", "opt/venv/lib/a.py": b"new", "etc/hosts": b"image's"}


@pytest.fixture
def root(tmp_path):
    for name, data in FILES.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True)
        (tmp_path / "root" / name).write_bytes(data)
    return tmp_path / "root"


def describes_image(root) -> bool:
    image = make_image(root.parent, {"opt/venv/lib/a.py": b"replaced by the next layer"}, FILES)
    inside = made_report(mode="here", image=Subject(contents=identity.contents_on_disk(root)))
    return identity.describes(inside, image, Store(root.parent / "cache"))


def test_a_report_from_inside_describes_the_image_despite_what_a_runtime_adds(root):
    (root / "etc/hosts").write_text("the container's")
    (root / "opt/venv/lib/__pycache__").mkdir()
    (root / "opt/venv/lib/__pycache__/a.pyc").write_text("")
    assert describes_image(root)


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: (folder / "a.py").write_text("edited"),
        lambda folder: (folder / "a.py").unlink(),
        lambda folder: (folder / "flash_attn.py").write_text(""),
        lambda folder: os.symlink("/elsewhere", folder / "package"),
    ],
)
def test_a_report_from_a_changed_container_does_not(root, change):
    change(root / "opt/venv/lib")
    assert not describes_image(root)


def test_other_reports_match_by_digest_or_not_at_all(tmp_path):
    image, store = make_image(tmp_path, FILES), Store(tmp_path / "cache")
    assert identity.describes(made_report(image=Subject(digest=image.config_digest)), image, store)
    assert not identity.describes(made_report(), image, store)
    assert not identity.describes(made_report(mode="here", image=Subject()), image, store)
