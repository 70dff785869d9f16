"""Which model the smoke job takes, and how it makes a tiny one from any model's settings."""

import pytest

from rlbake.base.errors import InputError
from rlbake.smoke import hub, options
from rlbake.smoke.job import recipes
from rlbake.smoke.job.shrinking import shallow
from rlbake.workspace import SHIPPED, Workspace, shipped_families

FAMILIES = shipped_families()


@pytest.mark.parametrize(
    ("declared", "default"),
    [
        (["qwen2.5-vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5"], "tiny-qwen3-vl"),
        (["qwen3_5"], "tiny-qwen3.5"),
        (["idefics3"], "tiny:HuggingFaceTB/SmolVLM-256M-Instruct"),
        ([], "tiny-qwen2.5-vl"),
    ],
)
def test_the_default_model_is_of_a_declared_family(declared, default):
    assert FAMILIES.default_models(declared)[0] == default


def test_only_a_model_that_is_to_be_shrunk_needs_no_weights(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gemma3"}')
    name = f"tiny:{tmp_path}"
    assert hub.model_type(name, hub.model_folder(name, FAMILIES), FAMILIES) == "gemma3"
    assert hub.public_name(name) == f"tiny:{tmp_path.name}"
    with pytest.raises(InputError, match="safetensors"):
        hub.model_folder(str(tmp_path), FAMILIES)


@pytest.mark.parametrize("text", ["", "[]", "{}"])
def test_settings_without_a_model_type_are_refused(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match="model_type"):
        hub.model_type("mine", tmp_path, FAMILIES)


def test_a_shallow_model_keeps_its_widths_and_each_kind_of_layer():
    kinds = ["sliding", "sliding", "full"] * 4
    written = {"text_config": {"hidden_size": 64}, "vision_config": {"depth": 27}}
    complete = {
        "text_config": {"hidden_size": 64, "num_hidden_layers": 12, "layer_types": kinds},
        "vision_config": {"depth": 27, "deepstack_visual_indexes": [8, 16]},
    }
    assert shallow(written, complete) == {
        "text_config": {"hidden_size": 64, "num_hidden_layers": 3, "layer_types": kinds[:3]},
        "vision_config": {"depth": 3, "deepstack_visual_indexes": [1, 2]},
    }


def test_settings_that_a_file_has_at_its_top_are_changed_there():
    complete = {"text_config": {"num_hidden_layers": 28}}
    assert shallow({"num_hidden_layers": 28}, complete) == {"num_hidden_layers": 2}


@pytest.mark.parametrize(("variant", "backend"), [("sglang", "fa3"), ("sglang-cu130", "flashinfer")])
def test_on_a_gpu_sglang_serves_with_the_one_attention_back_end_that_verl_asks_for(variant, backend):
    versions = Workspace(SHIPPED).stored_lock(variant).versions()
    serve = recipes.select(options.recipes(), versions, "cuda").serve
    assert [word for word in serve if word.startswith("--attention")] == [f"--attention-backend={backend}"]
