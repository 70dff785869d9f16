"""Causes that doctor works out from the input alone, with an index that has no package."""

# Pasted lines are as long as they come.
# ruff: noqa: E501

import os
import subprocess
import venv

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
def test_an_entrys_context_sees_the_path_of_a_file_that_is_in_no_package(
    doctor, tmp_path, layout, file, known
):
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
        ("(rl) mika@gpu1:~$ torchrun train.py", FAILED("/home/mika/miniconda3/bin/python"), True),
        ("(rl) mika@gpu1:~$ torchrun train.py", FAILED("/home/mika/miniconda3/envs/rl/bin/python"), False),
        ("(base) mika@gpu1:~$ torchrun train.py", FAILED("/usr/bin/python3"), False),
        ("(rl) mika@gpu1:~$ docker run image torchrun train.py", FAILED("/usr/bin/python3"), False),
        ("mika@gpu1:~$ torchrun train.py", FAILED("/usr/bin/python3"), False),
    ],
)  # fmt: skip
def test_one_line_can_show_that_torchrun_belongs_to_another_python(doctor, above, below, is_another):
    cause = doctor(f"{above}\nModuleNotFoundError: No module named 'peft'\n{below}").cause
    assert cause.commands[0].startswith("export PATH=" if is_another else "pip install peft")


def test_a_command_that_the_reporter_ran_is_not_taken_for_the_errors_advice(doctor):
    error = "ModuleNotFoundError: No module named 'tiles.gpu'"
    assert doctor(f"{error}\nMy first step was pip install sglang in a new environment.").cause is None


NO_KERNEL = "ImportError: cannot import name 'fused_gate' from 'sgl_kernel'"
IN_SGLANG = ("sglang/srt/layers/gate.py", 3, "from sgl_kernel import fused_gate")
NO_HOOK = "AttributeError: type object 'CompiledKernel' has no attribute 'on_start'"


@pytest.mark.parametrize(
    ("text", "command"),
    [
        (pastes.traceback(NO_KERNEL, IN_SGLANG), "pip install 'sglang[all]'"),
        (f"sglang==0.4.6\n{NO_KERNEL}\n{pastes.traceback('', IN_SGLANG)}", "pip install 'sglang[all]==0.4.6'"),
        (pastes.traceback(NO_HOOK, ("torch/_inductor/launch.py", 3, "binary.on_start")), "pip install torch"),
        (pastes.traceback(NO_KERNEL, IN_SGLANG, ("peft/gate.py", 3, IN_SGLANG[2])), None),
        (pastes.traceback("ValueError: sgl_kernel was given an empty batch", IN_SGLANG), None),
        (f"sgl-kernel==0.1.0\n{pastes.traceback(NO_KERNEL, IN_SGLANG)}", None),
        (NO_KERNEL, None),
        (pastes.traceback("ImportError: /e/site-packages/sgl_kernel/ops.so: cannot read file data", IN_SGLANG), None),
    ],
)  # fmt: skip
def test_a_program_that_misses_a_name_in_its_companion_gets_the_declared_one_back(doctor, text, command):
    cause = doctor(text).cause
    assert (cause and cause.commands) == (command and (command,))


@pytest.mark.parametrize(
    ("above", "wanted"),
    [("sglang==0.4.3", "'sglang[all]==0.4.3'"), ("I start sglang.", "'sglang[all]'"), ("", "sgl-kernel")],
)
def test_sglangs_kernels_are_installed_through_sglang_for_those_who_use_it(doctor, above, wanted):
    cause = doctor(f"{above}\nModuleNotFoundError: No module named 'sgl_kernel'").cause
    assert cause.commands == (f"pip install {wanted}",)


def test_a_module_that_sglang_misses_may_be_one_of_many(doctor):
    text = pastes.traceback(
        "ModuleNotFoundError: No module named 'zmq'", ("sglang/srt/io.py", 1, "import zmq")
    )
    assert doctor(text).cause.commands == ("pip install pyzmq", "pip install 'sglang[all]'")


def test_a_companion_of_torch_that_sglang_misses_may_be_one_of_many_too(doctor):
    text = pastes.traceback("ModuleNotFoundError: No module named 'torchvision'", ("sglang/srt/io.py", 1, ""))
    assert doctor(text).cause.commands[1:] == ("pip install 'sglang[all]'",)


def test_a_listed_package_can_be_installed_into_the_python_that_failed(doctor):
    cause = doctor("peft==0.15.2\nModuleNotFoundError: No module named 'peft'").cause
    assert cause.commands == ("python -m pip show peft", "python -m pip install peft==0.15.2")


def test_the_fix_for_a_checkout_that_hides_its_own_editable_install_works(doctor, tmp_path):
    (tmp_path / "peft/src/peft").mkdir(parents=True)
    (tmp_path / "peft/src/peft/__init__.py").write_text("Adapter = 1")
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env/lib").glob("*/site-packages")
    # As with an editable install, this finder is asked only after the directories on the path.
    (site / "hook.pth").write_text("import hook")
    (site / "hook.py").write_text(
        "import sys, importlib.machinery as m\nclass Finder:\n    def find_spec(name, *_):\n"
        f"        return m.PathFinder.find_spec(name, [{str(tmp_path / 'peft/src')!r}])\nsys.meta_path.append(Finder)\n"
    )

    def imported_after(fix):
        script, path = (
            f"{fix}\npython -c 'from peft import Adapter'",
            f"{tmp_path}/env/bin{os.pathsep}{os.defpath}",
        )
        return subprocess.run(
            ["sh", "-c", script], cwd=tmp_path, env={"PATH": path}, capture_output=True, text=True
        )

    (fix,) = doctor(imported_after("").stderr).cause.commands
    assert imported_after(fix).returncode == 0


CIRCULAR = "ImportError: cannot import name 'Tool' from partially initialized module '{}' (most likely due to a circular import) ({})".format


@pytest.mark.parametrize(
    ("text", "renamed"),
    [
        (CIRCULAR("peft", "/home/mika/peft.py"), True),
        ("File \"/home/mika/peft.py\", line 1, in <module>\nModuleNotFoundError: No module named 'peft.utils'; 'peft' is not a package", True),
        (CIRCULAR("peft", "/env/site-packages/peft/__init__.py"), False),
        ('File "/home/mika/adapters/peft.py", line 1, in <module>\n' + CIRCULAR("peft", "/env/site-packages/peft/__init__.py"), False),
        ("File \"/home/mika/adapters/peft.py\", line 1, in <module>\nFile \"/env/site-packages/peft/a.py\", line 1, in <module>\nAttributeError: partially initialized module 'peft' has no attribute 'b'", False),
        (CIRCULAR("six", "/env/site-packages/six.py"), False),
        (CIRCULAR("secret", "/home/mika/secret.py"), False),
    ],
)  # fmt: skip
def test_a_script_that_is_named_like_a_package_is_renamed(doctor, text, renamed):
    cause = doctor(text).cause
    assert [line for line in (cause.commands if cause else ()) if line.startswith("mv")] == (
        ["mv -n peft.py my_peft.py"] if renamed else []
    )


@pytest.mark.parametrize(("value", "written"), [("False", "False"), ("16", "16"), ("16-secret", "VALUE")])
def test_a_key_that_needs_no_plus_is_given_with_its_value(doctor, value, written):
    error = f"Could not append to config. An item is already at 'trainer.warm'.\nOr write '++trainer.warm={value}'"
    assert doctor(error).cause.finding.advice == f"Remove the + and write trainer.warm={written}."


def test_verls_rollout_is_named_after_the_installed_engine(doctor):
    error = "omegaconf.errors.MissingMandatoryValue: Missing mandatory value: actor_rollout_ref.rollout.name"
    advice = doctor(f"sglang==0.5.2\n{error}").cause.finding.advice
    assert advice == "Add actor_rollout_ref.rollout.name=sglang to the command."


@pytest.mark.parametrize(("module", "package"), [("mcp", "mcp"), ("mooncake", "mooncake-transfer-engine")])
def test_an_optional_import_of_a_trainer_names_its_package(doctor, module, package):
    text = pastes.traceback(f"ModuleNotFoundError: No module named '{module}'", ("verl/tools/io.py", 1, ""))
    assert doctor(text).cause.commands == (f"pip install {package}",)


@pytest.mark.parametrize(
    "listing",
    [
        "peft==0.15.2+rocm",
        "Package Version Editable project location\n------- ------- ---\npeft 0.15.2 /home/mika/peft",
    ],
)
def test_a_special_build_is_not_replaced_with_the_release(doctor, listing):
    cause = doctor(f"{listing}\nModuleNotFoundError: No module named 'peft'").cause
    assert cause.commands == ("python -m pip show peft",)


def test_the_library_that_an_undefined_symbol_belongs_to_is_searched_for(doctor, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env/lib").glob("*/site-packages")
    for file, symbol in [("flash_attn_2_cuda.so", "_ZN3c105ErrorC2Ev"), ("a_kernel.so", "_ZN3c104WarnEv")]:
        (site / file).write_text(f"\0{symbol}\0")
    (command,) = doctor("ImportError: undefined symbol: _ZN3c105ErrorC2Ev").cause.commands
    path = f"{tmp_path}/env/bin{os.pathsep}{os.defpath}"
    asked = subprocess.check_output(
        ["sh", "-c", f"rlbake() {{ cat; }}\n{command}"], env={"PATH": path}, text=True
    )
    assert doctor(asked).cause.finding.consumer == "flash-attn"


@pytest.mark.parametrize("build", ["torch==2.6.0+rocm6.2", "torch-npu==2.6.0"])
@pytest.mark.parametrize(
    ("error", "commands"),
    [
        (NO_KERNEL, None),
        ("ModuleNotFoundError: No module named 'sgl_kernel'", ()),
        ("ImportError: /e/site-packages/sgl_kernel/ops.so: undefined symbol: _ZN3c105ErrorC2Ev", ()),
        ("ModuleNotFoundError: No module named 'zmq'", ("pip install pyzmq",)),
    ],
)
def test_sglangs_cuda_packages_are_not_installed_over_builds_for_other_hardware(
    doctor, build, error, commands
):
    cause = doctor(f"{build}\n{pastes.traceback(error, IN_SGLANG)}").cause
    assert (cause and cause.commands) == commands


def test_only_a_symbol_of_torch_is_repeated_in_the_search(doctor):
    found = doctor("ImportError: undefined symbol: _ZN6secret3runEv, then undefined symbol: _ZN3c104WarnEv")
    assert "ZN3c104WarnEv" in found.cause.commands[0]
    assert "secret" not in output.as_text(found)
