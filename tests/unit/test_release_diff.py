from dataclasses import replace

from support.releases import BROKEN_IMPORT, shipped_lock, wheel, with_package

from rlbake.ci import diff
from rlbake.ci.diff import Change
from rlbake.store import Store

VLLM = shipped_lock("vllm")


def test_a_lock_does_not_differ_from_itself(tmp_path):
    assert diff.changes(VLLM, VLLM) == []
    pull = diff.download(VLLM, VLLM, Store(tmp_path))
    assert (pull.size, pull.size_in_order, pull.layers) == (0, 0, ())


def test_moved_added_rebuilt_and_dropped_things_are_each_listed():
    before = with_package(VLLM, wheel("same-version", "1.0", size=1))
    after = with_package(with_package(VLLM, wheel("transformers", "9.0")), wheel("added", "2.0"))
    after = with_package(after, wheel("same-version", "1.0", size=2)).model_copy(update={"patches": ()})
    found = {change.name: change for change in diff.changes(before, after)}
    assert found.pop("transformers") == Change("python", "transformers", "4.57.1", "9.0")
    assert found.pop("added") == Change("python", "added", None, "2.0")
    rebuilt = found.pop("same-version")
    assert rebuilt.before != rebuilt.after and rebuilt.after.startswith("1.0 (")
    assert {(change.kind, change.after) for change in found.values()} == {("patch", None)}


def test_only_changed_layers_are_pulled_unless_the_store_needs_them_in_order(tmp_path):
    top = diff.download(VLLM, with_package(VLLM, wheel("transformers", "9.0", 10**7)), Store(tmp_path))
    assert (top.layers, top.size, top.exact) == (("transformers", "lock"), 11_000_000, False)
    low = diff.download(VLLM, with_package(VLLM, wheel("nvidia-cublas-cu12", "99", 10**8)), Store(tmp_path))
    assert low.layers == ("nvidia-cublas-cu12", "cuda-links", "lock")
    assert low.size == 110_000_000 and low.size_in_order > 0.8 * low.total


def test_a_finding_is_gained_when_new_or_graver_but_not_when_it_only_moved():
    moved, milder = replace(BROKEN_IMPORT, where="a.py:9"), replace(BROKEN_IMPORT, severity="warning")
    assert diff.only_in([moved], [BROKEN_IMPORT]) == []
    assert diff.only_in([BROKEN_IMPORT], [milder]) == [BROKEN_IMPORT]


def test_the_markdown_has_the_size_the_findings_and_the_table(tmp_path):
    after = with_package(VLLM, wheel("transformers", "9.0", 10**7))
    pull = diff.download(VLLM, after, Store(tmp_path))
    text = diff.Diff("a", "b", diff.changes(VLLM, after), pull, [BROKEN_IMPORT], []).markdown()
    assert "To pull: about 11.0 MB of " in text
    assert "Findings gained: 1\n- error: verl uses `vllm.lora.Model`" in text
    assert "| python | transformers | 4.57.1 | 9.0   |" in text
