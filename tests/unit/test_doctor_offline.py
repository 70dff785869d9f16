"""Causes that doctor works out from the input alone, with an index that has no package."""

# Pasted lines are as long as they come.
# ruff: noqa: E501

import pytest
from support import pastes

from rlbake.doctor import output
from rlbake.doctor.diagnosis import diagnose
from rlbake.doctor.paste import read_text
from rlbake.net.index import Index
from rlbake.store import Store
from rlbake.workspace import Workspace


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    monkeypatch.setattr(Index, "default", lambda: Index(()))
    return lambda text: diagnose(read_text(text), (), Store(tmp_path / "cache"), Workspace(tmp_path))


ENTRY = """
[[fault]]
id = "our-judge"
kind = "config"
message = "Our judge has no rubric"
symptom = "rubric is empty"
context = "judges/strict.py"
fix = "Give it one."
"""


@pytest.mark.parametrize("layout", ["{frame}\n{error}", "{error}\n{frame}"])
@pytest.mark.parametrize(("file", "known"), [("strict.py", "our-judge"), ("mild.py", None)])
def test_an_entrys_context_sees_the_path_of_a_file_that_is_in_no_package(doctor, tmp_path, layout, file, known):
    (tmp_path / "faults").mkdir()
    (tmp_path / "faults/ours.toml").write_text(ENTRY)
    frame = f'File "/home/mika/secret/judges/{file}", line 4, in score'
    found = doctor(layout.format(frame=frame, error="ValueError: rubric is empty"))
    assert (found.cause and found.cause.finding.known) == known
    assert "secret" not in output.as_text(found)


def test_the_frames_above_a_wrapped_error_are_its_own():
    error = "torch._inductor.exc.InductorError: KeyError: 'grid'"
    (failure,) = read_text(pastes.traceback(error, ("torch/_inductor/graph.py", 7, "meta[key]"))).failures
    assert (failure.type, failure.code) == ("KeyError", "meta[key]")


FAILED = "ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 1) local_rank: 0 (pid: 7) of binary: {}".format


@pytest.mark.parametrize(
    ("above", "below", "is_another"),
    [
        ("python 3.11.9", FAILED("/opt/bin/python3.8"), True),
        ("python 3.8.2", FAILED("/opt/bin/python3.8"), False),
        ("python 3.11.9", 'File "/e/lib/python3.8/site-packages/torch/distributed/run.py", line 9, in run', True),
        ("python 3.11.9", 'File "/e/lib/python3.8/runpy.py", line 9, in run', False),
        ("(rl) mika@gpu1:~$ torchrun train.py", FAILED("/usr/bin/python3"), True),
        ("(rl) mika@gpu1:~$ torchrun train.py", FAILED("/envs/rl/bin/python"), False),
        ("mika@gpu1:~$ torchrun train.py", FAILED("/usr/bin/python3"), False),
    ],
)  # fmt: skip
def test_one_line_can_show_that_torchrun_belongs_to_another_python(doctor, above, below, is_another):
    cause = doctor(f"{above}\nModuleNotFoundError: No module named 'peft'\n{below}").cause
    assert cause.commands[0].startswith("export PATH=" if is_another else "pip install peft")


def test_a_command_that_the_reporter_ran_is_not_taken_for_the_errors_advice(doctor):
    error = "ModuleNotFoundError: No module named 'tiles.gpu'"
    assert doctor(f"{error}\nMy first step was pip install sglang in a new environment.").cause is None
