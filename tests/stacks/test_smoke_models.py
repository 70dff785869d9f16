"""The real engines serve each tiny model, and one that is made from another family's settings."""

import pytest

QWEN_VL = ["tiny-qwen2.5-vl", "tiny-qwen3-vl-tied", "tiny-qwen3-vl-moe"]


def steps_of(rlbake, variant, *arguments):
    finished = rlbake("smoke", variant, "--device", "cpu", "--json", *arguments).succeeded()
    return {step["name"]: step for step in finished.json["steps"]}


@pytest.mark.parametrize(
    ("variant", "models"),
    [
        ("vllm", QWEN_VL),
        ("sglang", QWEN_VL),
        ("vllm-cu130", [*QWEN_VL, "tiny-qwen3.5"]),
        ("sglang-cu130", QWEN_VL),
    ],
)
def test_the_other_tiny_models_agree(rlbake, engine, variant, models):
    metrics = steps_of(rlbake, variant, "--only", "serve-others")["serve-others"]["metrics"]
    assert {name.partition("/")[0] for name in metrics} == set(models)


def test_a_few_layers_of_a_hub_model_are_served_and_synced(rlbake, engine):
    model = "tiny:HuggingFaceTB/SmolVLM-256M-Instruct"
    assert steps_of(rlbake, "vllm-cu130", "--model", model, "--only", "sync")["sync"]["status"] == "passed"
