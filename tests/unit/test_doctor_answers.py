"""Answers that need no wheel: known faults, what an error says by itself, and the nearest variant."""

# Pasted lines are as long as they come.
# ruff: noqa: E501

import pytest

from rlbake.check import Finding
from rlbake.doctor import errors, match, nearest, suspects
from rlbake.doctor.case import Case
from rlbake.doctor.inventory import settle
from rlbake.doctor.paste import read_text
from rlbake.store import Store
from rlbake.workspace import SHIPPED, Workspace

STACK = "RuntimeError: stack expects each tensor to be equal size, but got [9, 3, 28, 28] at entry 0 and [2, 3, 28, 28] at entry 1"


def test_a_known_fault_is_the_cause_and_the_exit_code_says_so(rlbake):
    done = rlbake("doctor", "--json", input=f"transformers==4.52.1\n{STACK}")
    assert done.returncode == 1
    assert done.json["packages"] == {"transformers": "4.52.1"}
    assert done.json["findings"][0]["known"] == "transformers-video-frame-counts"
    assert "4.52.4" in done.json["cause"]["fix"]


def test_a_symptom_with_no_version_is_only_likely(rlbake):
    first, *rest = rlbake("doctor", "-", input=STACK).stdout.splitlines()
    assert first.startswith("Likely cause: transformers 4.52.0")
    assert "which the input does not show" in " ".join(map(str.strip, rest))


def test_a_version_that_rules_a_fault_out_leaves_the_cause_unknown(rlbake):
    done = rlbake("doctor", "-", "--json", input=f"transformers==4.52.4\n{STACK}")
    assert (done.returncode, done.json["status"], done.json["cause"]) == (1, "unknown", None)


@pytest.mark.parametrize("crash", ["Segmentation fault (core dumped)", "Killed"])
def test_a_crash_with_no_exception_is_a_failure_and_not_worth_a_search(crash):
    (failure,) = read_text(f"verl==0.6.1\n{crash}").failures
    assert not errors.may_be_a_mismatch(failure)


def test_a_module_is_traced_to_its_package_under_the_name_that_is_listed():
    error = "ImportError: /e/site-packages/sgl_kernel/ops.so: undefined symbol: _ZN3c105Err"
    evidence = read_text(f"sglang-kernel==0.4.0\n{error}")
    inventory = settle(evidence)
    assert suspects.pointed_at(evidence.failures, inventory.known)[0] == "sglang-kernel"


@pytest.mark.parametrize("text", ["", "I use verl", "\x00\x01 ]x{ 17"])
def test_text_with_nothing_to_recognise_says_what_to_paste(rlbake, text):
    done = rlbake("doctor", "-", input=text)
    assert done.returncode == 2
    assert "pip freeze" in done.stderr


@pytest.mark.parametrize(
    "text", ["verl crashed, please help", "uv calls my requirements unsatisfiable", "The reward stays flat"]
)
def test_a_failure_in_words_alone_is_not_known_and_says_what_to_send(rlbake, text):
    done = rlbake("doctor", "-", "--json", input=text)
    assert (done.returncode, done.json["status"]) == (1, "unknown")
    assert "pip freeze" in " ".join(done.json["next"])


SYMBOL = "_ZN5torch3jit17parseSchemaOrNameERKSsb"
MISSING = "ImportError: cannot import name 'get_port' from 'engine.utils'"


@pytest.mark.parametrize(
    ("raises", "symbol", "pasted"),
    [
        (MISSING, "engine.utils.get_port", MISSING.upper()),
        (
            MISSING,
            "engine.utils.get_port",
            "ImportError: cannot import name 'get_p\nort' from 'engine.utils'",
        ),
        (
            MISSING,
            "engine.utils.get_port",
            "cannot import name \u2018get_port\u2019 from \u2018engine.utils\u2019",
        ),
        (
            f"ImportError: undefined symbol: {SYMBOL}",
            SYMBOL,
            f"[Bug] ops.so: undefined symbol: {SYMBOL[:28]}...",
        ),
    ],
)
def test_a_symptom_is_recognised_however_it_was_mangled(raises, symbol, pasted):
    (failure,) = read_text(pasted).failures
    assert match.shows(failure, "", raises, symbol)
    assert not match.shows(failure, "", raises.replace("utils", "net").replace("jit", "nn"), "other")


def test_the_first_failure_of_a_chain_wins_over_its_wrapper():
    def finding(symptom):
        return Finding("error", "behaviour", "a", "b", symptom, "", "", symptom=symptom)

    failures = read_text("KeyError: inner\n\nRuntimeError: outer").failures
    assert match.best([finding("outer"), finding("inner")], failures).finding.symbol == "inner"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("verl 0.5.0, vllm 0.10.0", "vllm"),
        ("verl 0.5.0, sglang 0.4.9", "sglang"),
        ("verl 0.5.0, vllm 0.10.0, sglang 0.4.9, actor_rollout_ref.rollout.name=sglang", "sglang"),
        ("rLLM on verl 0.5.0", "rllm"),
        ("verl 0.9.0, vllm 0.23.0, torch 2.11.0, driver 570", "vllm"),
        ("numpy==2.0.0", None),
        ("openrlhf 0.8.0, sglang 0.4.9", None),
        ("verl 0.5.0, vllm 0.10.0, InternVL3-8B", None),
    ],
)
def test_the_nearest_variant_keeps_the_engine_the_trainer_the_model_and_the_driver(text, name, tmp_path):
    chosen = nearest.choose(Case(read_text(text), Store(tmp_path), Workspace(SHIPPED)), None)
    assert (chosen and chosen.name) == name


@pytest.mark.parametrize(
    ("symbol", "where", "optional"),
    [
        ("transformers.AutoModelForVision2Seq", "verl/utils/model.py:36", False),
        ("transformers.models.qwen3_vl", "verl/models/transformers/monkey_patch.py:348", False),
        ("transformers.models.glm4v", "verl/models/transformers/monkey_patch.py:375", True),
        ("vllm.utils.gone", "verl/workers/megatron_workers.py:9", True),
    ],
)
def test_a_finding_in_code_that_this_run_does_not_use_is_optional(symbol, where, optional):
    finding = Finding("error", "missing-name", "verl", "b", symbol, "", "", where)
    assert suspects.is_optional(finding, ["qwen3_vl"], Workspace(SHIPPED).families()) is optional


@pytest.mark.parametrize(
    ("place", "vllm", "is_named"),
    [
        ("/home/a/paper", "0.6.3", False),
        ("/home/a/paper", "0.10.0", True),
        ("/lib/site-packages", "0.6.3", True),
    ],
)
def test_no_variant_is_named_for_a_checkout_that_runs_a_much_older_engine(place, vllm, is_named, tmp_path):
    text = (
        f'Traceback (most recent call last):\n  File "{place}/verl/trainer/main_ppo.py", line 1, in <module>\n'
        f"    import x\nImportError: no\nvllm=={vllm}\n"
    )
    assert bool(nearest.choose(Case(read_text(text), Store(tmp_path), Workspace(SHIPPED)), None)) == is_named
