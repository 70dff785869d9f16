import datetime

from rlbake.smoke.report import Report, StepResult, Subject


def step(name="serve", status="passed", reason="fine", **fields) -> StepResult:
    return StepResult(name=name, status=status, reason=reason, **fields)


def made_report(*steps: StepResult, **fields) -> Report:
    steps = steps or (step(),)
    defaults = {
        "format": 1,
        "variant": "vllm",
        "status": "failed" if any(each.status == "failed" for each in steps) else "passed",
        "complete": True,
        "mode": "container",
        "device": "cpu",
        "dtype": "float32",
        "model": "tiny-qwen3-vl",
        "image": Subject(reference="rlbake/vllm:test", digest="sha256:" + "a" * 64),
        "started": datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC),
        "seconds": 5,
        "steps": steps,
    }
    return Report(**defaults | fields)
